"""The region- and track-based detection criteria (RBDC and TBDC) for a scorer's boxes.

A ground-truth region is detected at IoU ≥ 0.1, and a track when 10% of its regions are. Each
metric is the area under the detection rate, from 0 to 1 false positive regions per frame.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import ceil
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stages.core.schemas import BOX_COLUMNS

_MIN_IOU = 0.1
_MIN_TRACK_FRACTION = 0.1


@dataclass(frozen=True)
class RegionMatches:
    """The highest threshold that detects each region and track of a video, or −inf if none does."""

    region_scores: list[float]
    track_scores: list[float]
    false_positive_scores: NDArray[np.float64]  # of the boxes that match no region
    frame_count: int


def match_regions(
    scores: Mapping[str, Any], frame_size: tuple[int, int], masks: Any | None
) -> RegionMatches:
    """Match one video's boxes to the connected regions of `masks`, which has one mask per frame.

    A score row's box applies to all its frames. Regions that overlap in consecutive frames form a
    track. `frame_size` is (width, height), and `masks` is None for a normal video.
    """
    from scipy import ndimage

    lengths = scores["end_frame"] - scores["start_frame"]
    rows = np.arange(len(lengths)).repeat(lengths)  # the score row of each scored frame
    frames = np.arange(len(rows)) + (scores["end_frame"] - lengths.cumsum())[rows]
    index_by_frame = {int(frame): index for index, frame in enumerate(frames)}
    is_false_positive = np.ones(len(rows), bool)
    boxes = np.stack([scores[name] for name in BOX_COLUMNS], axis=1) / np.tile(frame_size, 2)
    tracks: list[list[float]] = []  # the scores of each track's regions
    previous_tracks: dict[int, list[float]] = {}  # by region id in the previous frame
    previous_regions: Any = None
    for frame, mask in enumerate(() if masks is None else masks):
        regions, current_tracks = ndimage.label(mask, np.ones((3, 3)))[0], {}
        index = index_by_frame.get(frame)
        for region_id, (y, x) in enumerate(ndimage.find_objects(regions), 1):
            true_box = np.array([x.start, y.start, x.stop, y.stop]) / np.tile(mask.shape[::-1], 2)
            score = -np.inf
            if index is not None and _has_min_iou(boxes[rows[index]], true_box):
                score, is_false_positive[index] = scores["score"][rows[index]], False
            previous_ids = previous_regions[regions == region_id] if previous_tracks else [0]
            overlap_areas = np.bincount(previous_ids)[1:]  # 0 is the background
            if overlap_areas.any():
                track = previous_tracks[int(overlap_areas.argmax()) + 1]
            else:
                tracks.append(track := [])
            track.append(score)
            current_tracks[region_id] = track
        previous_tracks, previous_regions = current_tracks, regions
    return RegionMatches(
        [score for track in tracks for score in track],
        [sorted(track)[-ceil(round(_MIN_TRACK_FRACTION * len(track), 9))] for track in tracks],
        scores["score"][rows[is_false_positive]],
        len(rows),
    )


def compute_region_metrics(videos: Sequence[RegionMatches]) -> dict[str, float | None]:
    """Return "rbdc" and "tbdc" over `videos`; None if they have no ground-truth region."""
    false_positives = np.sort(np.concatenate([video.false_positive_scores for video in videos]))
    frame_count = sum(video.frame_count for video in videos)

    def compute_area(scores: list[float]) -> float | None:
        """Each detection contributes 1 − the false positives per frame at its score."""
        rates = (len(false_positives) - np.searchsorted(false_positives, scores)) / frame_count
        return float(((1 - rates) * np.isfinite(scores)).mean()) if scores else None

    return {
        "rbdc": compute_area([score for video in videos for score in video.region_scores]),
        "tbdc": compute_area([score for video in videos for score in video.track_scores]),
    }


def _has_min_iou(a: NDArray[Any], b: NDArray[Any]) -> bool:
    intersection = (np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).clip(0).prod()
    union = (a[2:] - a[:2]).prod() + (b[2:] - b[:2]).prod() - intersection
    return bool(intersection >= _MIN_IOU * union)
