"""The publishing phase, and the summary of a command."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pipeline.common.clock import is_plausible_timestamp
from pipeline.computation.compute import ComputeLoop
from pipeline.computation.linking import OutputLinker
from pipeline.computation.state import ComputeState
from pipeline.config.context import RunContext
from pipeline.inventory.record import VideoRecord
from pipeline.labels.marks import MarkStore
from pipeline.monitoring.coverage import publish_coverage
from pipeline.planning.baselines import describe_baselines
from pipeline.planning.cache_index import CacheIndex
from pipeline.planning.replacements import add_missing_fingerprints, copy_marks
from pipeline.results.run import BaselineState, RunSummary, VideoCounts, VideoFailure
from pipeline.tables.publisher import publish_tables
from pipeline.tables.schemas import get_events_table

_MAX_LISTED_FAILURES = 100


@dataclass(frozen=True)
class Publication:
    """The state as it was published."""

    state: ComputeState
    outdated: Sequence[VideoRecord] = ()  # those that lack an output of their graph
    corrupt_paths: Sequence[Path] = ()  # cache files that could not be read


def publish_and_repair(loop: ComputeLoop, state: ComputeState) -> Publication:
    """Publish. If that meets corrupt cache files, compute them and publish once more."""
    context, runtime = loop.context, loop.runtime

    def publish_state(state: ComputeState) -> Publication:
        runtime.progress.start_phase("Publishing")
        with runtime.stopwatch.time_phase("publishing"):
            return publish_results(context, state, runtime.cache_index)

    publication = publish_state(state)
    if loop.accept_corrupt_paths(publication.corrupt_paths):
        publication = publish_state(loop.compute_videos(publication.state))
    with runtime.stopwatch.time_phase("publishing"):
        publish_coverage(context, publication.state.snapshot.records)
    return publication


def publish_results(context: RunContext, state: ComputeState, index: CacheIndex) -> Publication:
    """Point the records at their outputs, save the inventory, and write the tables."""
    store, linker = context.store, OutputLinker(context.store, index)
    marks = MarkStore(store, skip_corrupt=True)
    state = state.update_records(
        linker.link_outputs(r, state.graphs[r.video]) for r in state.records
    )
    state = state.update_records(add_missing_fingerprints(state.snapshot, marks))
    state, merged = _merge_replacements(state, linker, marks)
    state.snapshot.save(store)
    baselines = {name: b.model_dump() for name, b in _describe_baselines(context, state).items()}
    store.update_manifest(baseline_states=store.read_manifest().baseline_states | baselines)
    corrupt_paths = publish_tables(store, state.snapshot.records, state.computed_stages)
    if merged:  # no table names those files any more
        for predecessor, successor in merged:
            copy_marks(predecessor, successor, marks)  # any that were made meanwhile
        remaining = {record.content for record in state.snapshot.records.values()}
        for content_hash in {predecessor.content for predecessor, _ in merged} - remaining:
            if marks.get_marks(content_hash):  # a corrupt file stays, for the user to repair
                marks.delete(content_hash)
    outdated = [r for r in state.records if not linker.is_current(r, state.graphs[r.video])]
    return Publication(state, outdated, corrupt_paths)


def summarize_run(
    loop: ComputeLoop, publication: Publication, *, counts_stored: bool = True
) -> RunSummary:
    """Without `counts_stored`, videos without footage count only if they were worked on."""
    context, state = loop.context, publication.state
    scan, records = state.snapshot.scan, state.records
    counted = [
        record
        for record in records
        if (counts_stored or record.has_footage or record.content in state.computed_stages)
        and record.status != "pending"
        and record.video not in scan.incomplete
    ]
    failed = [record for record in counted if record.status == "failed"]
    newly_failed = [record for record in failed if record.video not in state.failed_earlier]
    failures = _list_failures(context, state, newly_failed)
    processed = sum(r.content in state.computed_stages and r.status != "failed" for r in counted)
    cached = len(counted) - processed - len(failed)
    postponed = {
        record.video
        for record in publication.outdated
        if state.is_out_of_time and record.has_footage and record.status != "failed"
    }
    stage_counts = state.fit_counts + Counter(
        s for names in state.computed_stages.values() for s in names
    )
    return RunSummary(
        videos=VideoCounts(
            total=len(counted), processed=processed, cached=cached, failed=len(failed)
        ),
        computed={name: stage_counts[name] for name in loop.factory.template.list_stage_names()},
        decoded=len(state.decoded_s),
        decoded_s=round(sum(state.decoded_s.values()), 3),
        failed_now=len(failures),
        failed_earlier=len(failed) - len(newly_failed),
        failures=failures[:_MAX_LISTED_FAILURES],
        partial=sum(record.status == "partial" for record in counted),
        outdated=sum(r.is_decoded and r.video not in postponed for r in publication.outdated),
        postponed=len(postponed) + scan.postponed_count,
        forgotten=scan.forgotten_count,
        silent_cameras={},
        without_footage=sum(not record.has_footage for record in records),
        still_being_written=len(scan.incomplete),
        ignored=scan.ignored_count,
        archived=scan.unrestored_count,
        substreams=len(scan.substreams),
        implausible_starts=sum(not is_plausible_timestamp(record.start) for record in counted),
        unseen_cameras=sorted(context.settings.cameras.keys() - state.snapshot.list_cameras()),
        baselines=_describe_baselines(context, state),
        events=get_events_table(context.store).count_rows(),
        tables=str(context.store.tables_directory),
        seconds_by_stage=loop.runtime.stopwatch.get_durations(),
    )


def _merge_replacements(
    state: ComputeState, linker: OutputLinker, marks: MarkStore
) -> tuple[ComputeState, list[tuple[VideoRecord, VideoRecord]]]:
    """Drop each predecessor whose successor is scored. Return the state, and those pairs."""
    records, merged, waiting = state.snapshot.records, [], []
    changed: dict[str, VideoRecord] = {}
    for replacement in state.replacements:
        predecessor, successor = records[replacement.predecessor], records[replacement.successor]
        graph = state.graphs.get(successor.video)
        if not replacement.is_same_start:  # they stay two videos, and share the marks
            if successor.is_new:
                copy_marks(predecessor, successor, marks)
        elif (
            graph
            and successor.results
            and linker.is_current(successor, graph)
            and not linker.would_lose_scores(predecessor, graph)
        ):
            copy_marks(predecessor, successor, marks)
            replaced = [*predecessor.replaced, predecessor.content, *successor.replaced]
            changed[successor.video] = replace(successor, replaced=replaced)
            merged.append((predecessor, successor))
        else:
            waiting.append(replacement)
    waiting_videos = {replacement.successor for replacement in waiting}
    for record in state.records:
        is_compared = record.is_new and record.is_decoded and record.video not in waiting_videos
        if is_compared and state.snapshot.get_file(record):
            changed[record.video] = replace(changed.get(record.video, record), is_new=False)
    snapshot = state.snapshot.update_records(changed.values(), [pair[0].video for pair in merged])
    videos = [video for video in state.videos if video in snapshot.records]
    return replace(state, snapshot=snapshot, videos=videos, replacements=waiting), merged


def _describe_baselines(context: RunContext, state: ComputeState) -> dict[str, BaselineState]:
    cameras = {record.camera for record in state.records}
    return describe_baselines(state.baselines, context.settings, state.snapshot, cameras)


def _list_failures(
    context: RunContext, state: ComputeState, newly_failed: list[VideoRecord]
) -> list[VideoFailure]:
    snapshot = state.snapshot
    errors = [(record.video, record.error or "") for record in newly_failed]
    errors += [
        (path, f"could not be listed: {error}")
        for path, error in snapshot.scan.errors_by_path.items()
        if context.selector.matches_camera(snapshot.layouts.parse(f"{path}/", 0)[0])
    ]
    mark_errors: Mapping[str, str] = MarkStore(context.store).find_errors()
    records = snapshot.index_by_content() if mark_errors else {}
    errors += [(records[h].video if h in records else h, error) for h, error in mark_errors.items()]
    return [VideoFailure(video=video, error=error) for video, error in errors]
