"""Frame-, video- and event-level detection metrics, with uninformed baselines."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stages.core.schemas import compute_logit

# The position baseline is quantized to this many bins per video, which bounds memory.
_POSITION_BIN_COUNT = 512


class RankingInput(NamedTuple):
    """The arguments of `compute_ranking_metrics`."""

    truth: NDArray[np.bool_]
    scores: NDArray[Any]
    weights: NDArray[Any]

    @classmethod
    def concatenate(cls, parts: Sequence["RankingInput"]) -> "RankingInput":
        """Concatenate `parts` field by field."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


@dataclass(frozen=True)
class FrameRuns:
    """A video's scored frames, run-length encoded by score and ground truth."""

    frame_counts: NDArray[np.int64]
    score: NDArray[np.float64]
    is_anomalous: NDArray[np.bool_]
    position: NDArray[np.float64]  # the run's midpoint, as a fraction of the video


def split_into_runs(
    start_frames: NDArray[np.int64],
    end_frames: NDArray[np.int64],
    scores: NDArray[np.float64],
    true_spans: Sequence[tuple[int, int]],
    frame_count: int,
) -> FrameRuns:
    """Return the runs of a video's sorted score rows. Frames that no row covers are omitted."""
    bin_count = min(frame_count, _POSITION_BIN_COUNT)
    bin_edges = np.linspace(0, frame_count, bin_count + 1).round().astype(np.int64)
    span_edges = np.array(true_spans, np.int64).ravel().clip(0, frame_count)
    edges = np.unique(np.concatenate([start_frames, end_frames, span_edges, bin_edges]))
    starts, lengths = edges[:-1], np.diff(edges)
    rows = np.searchsorted(start_frames, starts, side="right") - 1
    is_scored = (rows >= 0) & (starts < end_frames[rows])
    starts, lengths, rows = starts[is_scored], lengths[is_scored], rows[is_scored]
    is_anomalous = np.zeros(len(starts), bool)
    for start, end in true_spans:
        is_anomalous |= (starts >= start) & (starts < end)
    return FrameRuns(lengths, scores[rows], is_anomalous, (starts + lengths / 2) / frame_count)


def compute_frame_metrics(videos: Sequence[FrameRuns]) -> dict[str, Any]:
    """Return micro and macro metrics over frames, without rescaling by video, and baselines."""
    anomalous = [video for video in videos if video.is_anomalous.any()]
    video_aucs = [_compute_pooled_metrics([video])["auc"] for video in anomalous]
    defined_aucs = [auc for auc in video_aucs if auc is not None]
    frame_count = sum(int(video.frame_counts.sum()) for video in videos)
    anomalous_count = sum(int(video.frame_counts[video.is_anomalous].sum()) for video in anomalous)
    anomalous_fraction = anomalous_count / frame_count
    return {
        **_compute_pooled_metrics(videos),
        "auc_anomalous_videos": _compute_pooled_metrics(anomalous)["auc"],
        "macro_auc": float(np.mean(defined_aucs)) if defined_aucs else None,
        "frames": frame_count,
        "anomalous_share": anomalous_fraction,
        "baselines": {
            "constant": {"auc": 0.5, "ap": anomalous_fraction},
            "position": _compute_pooled_metrics(videos, "position"),
        },
    }


def _compute_pooled_metrics(
    videos: Sequence[FrameRuns], score_field: str = "score"
) -> dict[str, float | None]:
    if not videos:
        return {"auc": None, "ap": None}
    inputs = [
        RankingInput(video.is_anomalous, getattr(video, score_field), video.frame_counts)
        for video in videos
    ]
    return compute_ranking_metrics(*RankingInput.concatenate(inputs))


def compute_video_metrics(
    is_anomalous: Sequence[bool], max_scores: Sequence[float], durations_s: Sequence[float]
) -> dict[str, Any]:
    """Return video-level metrics. Duration is a baseline, since a maximum grows with length."""
    truth, anomalous_fraction = np.array(is_anomalous), float(np.mean(is_anomalous))
    return {
        **compute_ranking_metrics(truth, np.array(max_scores)),
        "anomalous_share": anomalous_fraction,
        "baselines": {
            "constant": {"auc": 0.5, "ap": anomalous_fraction},
            "duration": compute_ranking_metrics(truth, np.array(durations_s)),
        },
    }


def compute_ranking_metrics(
    truth: NDArray[np.bool_], scores: NDArray[Any], weights: NDArray[Any] | None = None
) -> dict[str, float | None]:
    """Return ROC AUC and step-wise average precision; None unless both classes are present."""
    from sklearn.metrics import average_precision_score, roc_auc_score

    if truth.all() or not truth.any():
        return {"auc": None, "ap": None}
    return {
        "auc": float(roc_auc_score(truth, scores, sample_weight=weights)),
        "ap": float(average_precision_score(truth, scores, sample_weight=weights)),
    }


def compute_rescaled_metrics(videos: Sequence[FrameRuns]) -> dict[str, float | None]:
    """Return AUC and Δs after min-max scaling each video's logits, as the papers do.

    Δs is the mean anomalous score minus the mean normal score. The scaling gives every normal
    video a score of 1, so these metrics are only for comparison with published results.
    """

    def rescale_scores(scores: NDArray[np.float64]) -> NDArray[np.float64]:
        logits = compute_logit(scores)
        minimum = logits[scores > 0].min(initial=logits.max())  # a score of 0 means an empty mask
        return np.asarray(((logits - minimum) / max(logits.max() - minimum, 1e-12)).clip(0))

    scores = np.concatenate([rescale_scores(video.score) for video in videos])
    truth = np.concatenate([video.is_anomalous for video in videos])
    weights = np.concatenate([video.frame_counts for video in videos])
    normal_mean, anomalous_mean = (
        np.average(scores, weights=weights * mask) for mask in (~truth, truth)
    )
    return {
        "auc": compute_ranking_metrics(truth, scores, weights)["auc"],
        "delta_s": float(anomalous_mean - normal_mean),
    }


@dataclass(frozen=True)
class EventMetricsInput:
    """A video's ground-truth spans and events, in frames. An event may span several videos."""

    frame_count: int
    duration_s: float
    true_spans: Sequence[tuple[int, int]]
    event_segments: Sequence[tuple[str, int, int]]  # event id, start and end in this video


def compute_event_metrics(videos: Sequence[EventMetricsInput]) -> dict[str, float | None]:
    """Return the false alarm rate, event recall and frame coverage.

    An event is a false alarm if it overlaps no true span; a span is recalled if an event does.
    """
    event_ids, true_positive_ids, is_recalled = set(), set(), []
    frame_counts, alarm_counts = np.zeros(2), np.zeros(2)  # each [normal, anomalous]
    normal_duration_s = 0.0
    for video in videos:
        is_anomalous, is_alarm = np.zeros((2, video.frame_count), bool)
        for start, end in video.true_spans:
            is_anomalous[start:end] = True
        for event_id, start, end in video.event_segments:
            is_alarm[start:end] = True
            event_ids.add(event_id)
            if is_anomalous[start:end].any():
                true_positive_ids.add(event_id)
        is_recalled += [is_alarm[start:end].any() for start, end in video.true_spans]
        frame_counts += np.bincount(is_anomalous, minlength=2)
        alarm_counts += np.bincount(is_anomalous[is_alarm], minlength=2)
        normal_duration_s += video.duration_s * (1 - is_anomalous.mean())
    false_alarm_count, normal_hours = len(event_ids - true_positive_ids), normal_duration_s / 3600
    normal_coverage, anomalous_coverage = (alarm_counts / np.maximum(frame_counts, 1)).tolist()
    return {
        "events": len(event_ids),
        "false_alarms": false_alarm_count,
        "false_alarms_per_hour": false_alarm_count / normal_hours if normal_hours else None,
        "event_recall": float(np.mean(is_recalled)),
        "normal_frames_covered": normal_coverage,
        "anomalous_frames_covered": anomalous_coverage,
    }
