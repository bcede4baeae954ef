"""`run`, `rescore` and `regenerate`: scan, compute, publish and report."""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass

from pipeline.common.deadline import Deadline, parse_deadline
from pipeline.computation.compute import ComputeLoop
from pipeline.computation.publication import Publication, publish_and_repair, summarize_run
from pipeline.computation.state import Runtime, create_state
from pipeline.config.context import RunContext
from pipeline.graph.model_registry import find_model
from pipeline.inventory.archives import resolve_archives
from pipeline.inventory.record import VideoRecord
from pipeline.inventory.scan import scan_archives
from pipeline.inventory.snapshot import InventorySnapshot
from pipeline.monitoring.coverage import find_silent_cameras
from pipeline.monitoring.run_table import RunRecorder
from pipeline.operations.retention import apply_retention
from pipeline.operations.run_lifecycle import FlowRun, execute_run
from pipeline.planning.graph_selection import GraphFactory
from pipeline.planning.planner import PlanOptions
from pipeline.planning.scfm_thresholds import validate_rule_names
from pipeline.results.run import RunSummary
from pipeline.tables.inventory_recovery import load_snapshot
from storage.errors import UsageError, format_suggestion

logger = logging.getLogger(__name__)

_MIN_TIMED_FOOTAGE_S = 600  # a shorter run says little of the store's speed


@dataclass(frozen=True)
class RunOptions:
    """The options of `run`."""

    archive: str | None = None  # None: all that the store remembers
    retry_failed: bool = False


def validate_update(
    context: RunContext, deadline: str | None = None, scheduled_at: float | None = None
) -> Deadline:
    """Refuse invalid settings before anything is started or written. Return the deadline."""
    settings = context.settings
    validate_rule_names(settings)
    for scorer in settings.run.scorers:
        find_model(context.store, scorer)
    return parse_deadline(deadline, settings.archive.timezone, time.time(), scheduled_at)


def run_archives(
    context: RunContext, runtime: Runtime, flow: FlowRun, options: RunOptions
) -> RunSummary:
    """Scan the archives, compute what is stale, publish, and apply retention."""
    resolve_archives(context.store, options.archive)

    def run_phases(context: RunContext, recorder: RunRecorder) -> RunSummary:
        plan_options = PlanOptions(retry_failed=options.retry_failed)
        loop = ComputeLoop(context, runtime, GraphFactory(context), plan_options)
        with runtime.stopwatch.time_phase("scanning"):
            snapshot = load_snapshot(context)
            snapshot = scan_archives(
                context, snapshot, runtime.progress, options.archive, deadline=runtime.deadline
            )
            snapshot.save(context.store)  # so that a killed run need not read the files again
        publication = _compute_and_publish(loop, snapshot, snapshot.select_records(context))
        snapshot = publication.state.snapshot
        with runtime.stopwatch.time_phase("retention"):
            expired = apply_retention(context, snapshot)
        summary = summarize_run(loop, publication, counts_stored=False).model_copy(
            update={"expired": expired, "silent_cameras": find_silent_cameras(context, snapshot)}
        )
        recorder.set_counts(summary)
        _save_speed(context, summary, recorder)
        snapshot.scan.raise_source_errors()  # last, so that the other archives are published
        return summary

    return execute_run(run_phases, context, runtime, flow)


def rescore_videos(context: RunContext, runtime: Runtime, flow: FlowRun) -> RunSummary:
    """Score the stored features under the current settings, without the footage."""

    def run_phases(context: RunContext, recorder: RunRecorder) -> RunSummary:
        loop = ComputeLoop(context, runtime, GraphFactory(context))
        with runtime.stopwatch.time_phase("scanning"):
            snapshot = load_snapshot(context)
        records = snapshot.select_records(context)
        return summarize_run(loop, _compute_and_publish(loop, snapshot, records))

    return execute_run(run_phases, context, runtime, flow)


def regenerate_stage(
    context: RunContext, runtime: Runtime, flow: FlowRun, stage: str
) -> RunSummary:
    """Compute `stage` and all that depends on it again, for videos that the store already has."""

    def run_phases(context: RunContext, recorder: RunRecorder) -> RunSummary:
        loop = ComputeLoop(context, runtime, GraphFactory(context), PlanOptions(regenerate=stage))
        if stage not in (stages := loop.factory.template.list_stage_names()):
            raise UsageError(
                f"the scorers in use have no stage '{stage}'. They have: "
                f"{', '.join(stages)}.{format_suggestion(stage, stages)}"
            )
        with runtime.stopwatch.time_phase("scanning"):
            snapshot = stored = load_snapshot(context)
            if not context.store.read_manifest().imported:
                snapshot = scan_archives(context, stored, runtime.progress)
                snapshot.save(context.store)
        records = [
            r for r in snapshot.select_records(context) if r.media or r.video in stored.records
        ]
        summary = summarize_run(loop, _compute_and_publish(loop, snapshot, records))
        _save_speed(context, summary, recorder)
        return summary

    return execute_run(run_phases, context, runtime, flow)


def _compute_and_publish(
    loop: ComputeLoop, snapshot: InventorySnapshot, records: Sequence[VideoRecord]
) -> Publication:
    logger.info("%d of %d videos are selected", len(records), len(snapshot.records))
    state = loop.compute_videos(create_state(loop.context, snapshot, records))
    return publish_and_repair(loop, state)


def _save_speed(context: RunContext, summary: RunSummary, recorder: RunRecorder) -> None:
    """Store the seconds of footage decoded per second, from which `plan` estimates durations."""
    if summary.decoded_s >= _MIN_TIMED_FOOTAGE_S:
        context.store.update_manifest(speed=summary.decoded_s / recorder.elapsed_s)
