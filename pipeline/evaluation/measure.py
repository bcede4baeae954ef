"""One scorer's published scores against a truth or labels file."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.evaluation.score_reader import ScoreColumns, ScorerOutput
from pipeline.labels.ground_truth import GroundTruth, TruthLabel
from pipeline.labels.masks import is_mask_path, read_masks
from pipeline.labels.name_matching import VideoNameMatcher
from pipeline.tables.reader import Row, TableReader, filter_by_values
from pipeline.tables.schemas import get_events_table
from stages.metrics.classification import compute_classification_metrics
from stages.metrics.localization import RegionMatches, compute_region_metrics, match_regions
from stages.metrics.ranking import (
    EventMetricsInput,
    RankingInput,
    compute_event_metrics,
    compute_frame_metrics,
    compute_ranking_metrics,
    compute_rescaled_metrics,
    compute_video_metrics,
    split_into_runs,
)
from stages.text.prompts import get_class_key
from storage.errors import UsageError

FrameSpans = list[tuple[int, int]]
Metrics = dict[str, Any]  # fields of ScorerEvaluation

_MASK_TOLERANCE_FRAMES = 32  # feature extractors drop or pad a short last snippet
_ROUNDING_TOLERANCE_FRAMES = 0.05  # times in a truth file are rounded


@dataclass(frozen=True)
class ScorerMeasurement:
    """A scorer's metrics, and the inputs that its plots need."""

    output: ScorerOutput
    metrics: Metrics
    ranking_input: RankingInput
    true_spans: dict[str, FrameSpans]  # by video


def measure_scorer(
    reader: TableReader, truth: GroundTruth, output: ScorerOutput, masks_path: Path | None
) -> ScorerMeasurement:
    """Compute every metric that `truth` allows: by frame if it has spans, else by video."""
    scores, videos = output.videos, [reader.videos[video] for video in output.videos]
    spans = {v["video"]: _get_true_spans(truth, v, scores[v["video"]]) for v in videos}
    if truth.unit:
        metrics, ranking_inputs = _measure_frames(videos, scores, spans)
    else:
        metrics, ranking_inputs = _measure_videos(videos, scores, truth)
    if metrics["auc"] is None:
        class_name = "anomalous" if metrics["anomalous_share"] else "normal"
        raise UsageError(
            f"all scored footage is {class_name} in {truth.path}: a ranking needs both classes"
        )
    if (path := masks_path or truth.path) and (masks_path or is_mask_path(path)):
        metrics |= _compute_localization_metrics(reader, path, scores, spans, bool(masks_path))
    metrics |= _compute_event_metrics(reader, output.scorer, spans)
    metrics |= _compute_class_metrics(truth, output, dict(zip(scores, ranking_inputs, strict=True)))
    metrics |= {
        "scorer": output.scorer,
        "versions": sorted(output.versions),
        "recipes": len(output.recipes),
        "level": "frame" if truth.unit else "video",
    }
    return ScorerMeasurement(output, metrics, RankingInput.concatenate(ranking_inputs), spans)


def get_boundaries(scores: ScoreColumns, unit: str) -> NDArray[Any]:
    """Return the rows' starts and ends, interleaved, in `unit`: "s" or "frame"."""
    return np.stack([scores[f"start_{unit}"], scores[f"end_{unit}"]], axis=1).ravel()


def _measure_frames(
    videos: list[Row], scores: Mapping[str, ScoreColumns], spans: Mapping[str, FrameSpans]
) -> tuple[Metrics, list[RankingInput]]:
    runs = [
        split_into_runs(
            rows["start_frame"], rows["end_frame"], rows["score"], spans[name], video["frames"]
        )
        for video, (name, rows) in zip(videos, scores.items(), strict=True)
    ]
    metrics = compute_frame_metrics(runs)
    metrics["unscored_frames"] = sum(video["frames"] for video in videos) - metrics["frames"]
    if metrics["auc"] is not None:
        metrics["rescaled_per_video"] = compute_rescaled_metrics(runs)
    return metrics, [RankingInput(run.is_anomalous, run.score, run.frame_counts) for run in runs]


def _measure_videos(
    videos: list[Row], scores: Mapping[str, ScoreColumns], truth: GroundTruth
) -> tuple[Metrics, list[RankingInput]]:
    labels = [truth.videos[video].is_anomalous for video in scores]
    max_scores = [rows["score"].max() for rows in scores.values()]
    metrics = compute_video_metrics(labels, max_scores, [video["duration_s"] for video in videos])
    pairs = zip(labels, max_scores, strict=True)
    return metrics, [RankingInput(*np.atleast_1d(label, score, 1)) for label, score in pairs]


def _compute_class_metrics(
    truth: GroundTruth, output: ScorerOutput, ranking_inputs: Mapping[str, RankingInput]
) -> Metrics:
    """Return {} without class names. As in the papers, both groups share normal videos."""
    labels = [(v, label) for v in output.videos for label in truth.videos[v].labels if label.name]
    if not labels:
        return {}
    metrics = compute_classification_metrics(
        (label.name, _get_predicted_label(output.videos[video], label, truth.unit))
        for video, label in labels
    )
    if not output.models:
        return metrics
    base_keys = {get_class_key(name) for m in output.models for name in m.card.get("classes", ())}
    normal_videos = [video for video in output.videos if not truth.videos[video].is_anomalous]
    for group, is_base in (("base", True), ("novel", False)):
        names = [n for n in metrics["classes"] if (get_class_key(n) in base_keys) == is_base]
        keys = set(map(get_class_key, names))
        if videos := dict.fromkeys(v for v, label in labels if get_class_key(label.name) in keys):
            inputs = [ranking_inputs[video] for video in (*normal_videos, *videos)]
            ranking = compute_ranking_metrics(*RankingInput.concatenate(inputs))
            metrics[group] = {"classes": names, "videos": len(videos), **ranking}
    return metrics


def _get_predicted_label(rows: ScoreColumns, label: TruthLabel, unit: str | None) -> str:
    """Return the label of the highest score within the anomaly, which its event shows."""
    scores = rows["score"]
    if label.span:
        start, end = label.span
        scores = np.where((rows[f"start_{unit}"] < end) & (rows[f"end_{unit}"] > start), scores, -1)
    return str(rows["label"][scores.argmax()]) if scores.max() >= 0 else ""


def _compute_event_metrics(
    reader: TableReader, scorer: str, spans: Mapping[str, FrameSpans]
) -> Metrics:
    """Return {} for a scorer without events, such as one that only another scorer reads."""
    scorer_names = scorer, scorer.partition("@")[0]
    outputs = filter_by_values(reader.inventory.event_outputs, "scorer", scorer_names)
    if not spans.keys() <= set(outputs["video"].to_pylist()):
        return {}
    videos, segments = reader.all_videos, defaultdict(list)
    for events in reader.iter_rows(get_events_table(reader.store), scorer, videos):
        for event in events.to_pylist():
            names = [event["video"], *event["continues_in"]]
            for name in names:
                start = event["start_frame"] if name == names[0] else 0
                end = event["end_frame"] if name == names[-1] else videos[name]["frames"]
                segments[name].append((event["event_id"], start, end))
    inputs = [
        EventMetricsInput(videos[v]["frames"], videos[v]["duration_s"], spans[v], segments[v])
        for v in spans
    ]
    return compute_event_metrics(inputs)


def _compute_localization_metrics(
    reader: TableReader,
    masks_path: Path,
    scores: Mapping[str, ScoreColumns],
    spans: Mapping[str, FrameSpans],
    requires_pixel_masks: bool,
) -> Metrics:
    """Return RBDC and TBDC: None if the scorer has no boxes, and {} for frame-level masks."""

    def match_video(video: str, masks: NDArray[Any] | None) -> RegionMatches:
        row = reader.videos[video]
        if masks is not None:
            _validate_mask_length(row, len(masks))
        return match_regions(scores[video], (row["width"], row["height"]), masks)

    has_boxes = not any(np.isnan(rows["x0"]).any() for rows in scores.values())
    name_matcher, matches = VideoNameMatcher(reader.all_videos), {}
    for name, masks in read_masks(masks_path):
        if masks.ndim != 3:
            if not requires_pixel_masks:
                return {}
            raise UsageError(f"{masks_path}: '{name}' must have the shape (frames, height, width)")
        if not has_boxes:
            return {"rbdc": None, "tbdc": None}
        try:
            if (video := name_matcher.find_video(name)) and video in scores:
                matches[video] = match_video(video, masks)
        except ValueError as error:
            raise UsageError(f"{masks_path}: {error}") from error
    if missing := [video for video in scores if spans[video] and video not in matches]:
        raise UsageError(f"{masks_path} has no mask of the anomalous video '{missing[0]}'")
    return compute_region_metrics([matches.get(v) or match_video(v, None) for v in scores])


def _validate_mask_length(video: Row, mask_frame_count: int) -> None:
    if abs(mask_frame_count - video["frames"]) > _MASK_TOLERANCE_FRAMES:
        raise UsageError(
            f"the mask of '{video['video']}' has {mask_frame_count} frames, "
            f"and the video {video['frames']}"
        )


def _get_true_spans(truth: GroundTruth, video: Row, scores: ScoreColumns) -> FrameSpans:
    """Return the anomalous spans in frames; for a video-level label, the whole video."""
    name, frame_count = video["video"], video["frames"]
    entry = truth.videos[name]
    if not truth.unit:
        return [(0, frame_count)] if entry.is_anomalous else []
    to_frame = int if truth.unit == "frame" else partial(_find_frame_index, scores)
    spans = [
        (to_frame(label.span[0]), to_frame(label.span[1]))
        for label in entry.labels
        if label.is_anomalous and label.span
    ]
    if entry.is_anomalous and not spans:
        raise UsageError(f"{truth.path}, row {entry.row}: '{name}' is anomalous, but has no span")
    if entry.mask_frame_count is not None:
        _validate_mask_length(video, entry.mask_frame_count)
    if spans and min(start for start, _ in spans) >= frame_count:
        raise UsageError(
            f"{truth.path}, row {entry.row}: the span starts after the end of '{name}' "
            f"({frame_count} frames, {scores['end_s'][-1]:.1f} s; "
            "for imported features, see --videos)"
        )
    return spans


def _find_frame_index(scores: ScoreColumns, time_s: float) -> int:
    """Return the first frame at or after `time_s`, at a constant rate within each score row."""
    frame = np.interp(time_s, get_boundaries(scores, "s"), get_boundaries(scores, "frame"))
    return math.ceil(float(frame) - _ROUNDING_TOLERANCE_FRAMES)
