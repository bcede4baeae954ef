"""`evaluate`: one or several scorers, against a truth file and against the marks."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pipeline.config.context import RunContext
from pipeline.evaluation.measure import ScorerMeasurement, measure_scorer
from pipeline.evaluation.score_reader import ScorerOutput, count_baseline_videos, read_scores
from pipeline.inventory.archives import validate_output_path
from pipeline.labels.ground_truth import read_truth
from pipeline.labels.marks import MarkStore
from pipeline.results.evaluation import EvaluatedVideoCounts, EvaluationResult, MarkPrecision
from pipeline.tables.reader import TableReader
from pipeline.tables.schemas import get_events_table
from storage.errors import UsageError


def evaluate_scorers(
    context: RunContext,
    truth: Path | None,
    scorers: str | Sequence[str] | None = None,
    masks: Path | None = None,
    plots: Path | None = None,
) -> EvaluationResult:
    """Return the metrics of `scorers` (default: the first of run.scorers) on the selected videos.

    `masks` is a file of pixel masks, and `plots` an empty directory to write plots to.
    """
    reader, marks = TableReader(context), MarkStore(context.store)
    names = [scorers] if isinstance(scorers, str) else scorers or context.settings.run.scorers[:1]
    names = list(dict.fromkeys(names))
    if not truth and (masks or plots):
        raise UsageError("--masks and --plots need --truth FILE")
    if not (truth or marks.content_hashes):
        raise UsageError("give --truth FILE, or mark some events in `nightsift review`")
    if plots:
        validate_output_path(context.store, plots)
    measurements = _measure_scorers(reader, truth, names, masks) if truth else []
    results = [m.metrics for m in measurements] or [{"scorer": name} for name in names]
    if marks.content_hashes:
        results = [
            metrics | {"marks": _compute_mark_precision(reader, marks, metrics["scorer"])}
            for metrics in results
        ]
    extra_fields: dict[str, Any] = {"scorers": results} if len(results) > 1 else {}
    if plots:
        from pipeline.evaluation.plots import draw_plots  # matplotlib is slow to import

        extra_fields["plots"] = draw_plots(reader, measurements, plots)
    return EvaluationResult(**results[0], **extra_fields)


def _measure_scorers(
    reader: TableReader, truth_path: Path, scorers: Sequence[str], masks_path: Path | None
) -> list[ScorerMeasurement]:
    """Measure on the videos that are usable for every scorer, so that the metrics compare."""
    truth = read_truth(truth_path, reader.all_videos, reader.selector, reader.settings)
    named_videos = [video for video in truth.videos if video in reader.videos]
    if not named_videos:
        raise UsageError(f"{truth_path} names no video of the selection")
    outputs = [_require_scores(read_scores(reader, s, named_videos), truth_path) for s in scorers]
    if not (shared := set.intersection(*(set(output.videos) for output in outputs))):
        raise UsageError(f"no video in {truth_path} can be used for all of {', '.join(scorers)}")
    measurements = []
    for output in outputs:
        shared_scores = {video: rows for video, rows in output.videos.items() if video in shared}
        measurement = measure_scorer(
            reader, truth, replace(output, videos=shared_scores), masks_path
        )
        measurement.metrics["videos"] = EvaluatedVideoCounts(
            evaluated=len(shared),
            not_named=len(reader.videos) - len(named_videos),
            not_scored=len(named_videos) - len(output.videos) - output.training_video_count,
            trained_on=output.training_video_count,
            in_baseline=count_baseline_videos(reader, output.scorer, shared),
            not_shared=len(output.videos) - len(shared) if len(outputs) > 1 else None,
        )
        measurements.append(measurement)
    return measurements


def _require_scores(output: ScorerOutput, truth_path: Path) -> ScorerOutput:
    if output.videos:
        return output
    if output.training_video_count:
        raise UsageError(f"every scored video that {truth_path} names trained '{output.scorer}'")
    raise UsageError(
        f"no selected video that {truth_path} names has scores from '{output.scorer}': "
        f"`nightsift run --scorer {output.scorer}` or `rescore` publishes them"
    )


def _compute_mark_precision(reader: TableReader, marks: MarkStore, scorer: str) -> MarkPrecision:
    marked_videos = [
        v for v, row in reader.videos.items() if row["content"] in marks.content_hashes
    ]
    output = read_scores(reader, scorer, marked_videos)
    videos = reader.videos.keys() - (set(marked_videos) - output.videos.keys())
    counts: Counter[str | None] = Counter()
    for events in reader.iter_rows(get_events_table(reader.store), scorer, videos):
        counts.update(marks.get_verdicts(events, reader.get_time_range).to_pylist())
    marked_count = counts["true"] + counts["false"]
    return MarkPrecision(
        precision=counts["true"] / marked_count if marked_count else None,
        true=counts["true"],
        false=counts["false"],
        unmarked=counts[None],
        videos_trained_on=output.training_video_count,
    )
