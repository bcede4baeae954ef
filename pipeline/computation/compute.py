"""The compute loop: select baselines, plan and execute, until nothing more can be done."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, groupby
from pathlib import Path

from pipeline.common.clock import find_latest_day_start, is_plausible_timestamp
from pipeline.computation.state import ComputeState, Runtime
from pipeline.config.context import RunContext
from pipeline.execution.stage_loader import fit_camera
from pipeline.graph.builder import Step, get_media_cache
from pipeline.graph.job import Job, JobResult
from pipeline.inventory.persistence import read_media
from pipeline.inventory.record import VideoRecord
from pipeline.planning.baseline_periods import index_baseline_lists
from pipeline.planning.graph_selection import GraphFactory, select_baselines
from pipeline.planning.planner import PlanOptions, build_plan
from pipeline.planning.replacements import find_replacements, inherit_starts
from storage.cache.cache import CorruptFileError
from storage.errors import UsageError


@dataclass(frozen=True)
class ComputeLoop:
    """Computes the graphs of `factory`: features, then camera fits, then their dependents."""

    context: RunContext
    runtime: Runtime
    factory: GraphFactory
    options: PlanOptions = field(default_factory=PlanOptions)
    _retried_paths: set[Path] = field(default_factory=set, init=False)

    def compute_videos(self, state: ComputeState) -> ComputeState:
        """Return the state after all of the work that is possible before the deadline."""
        store = self.context.store
        manifest = store.read_manifest()
        self.context.settings.validate_camera_names(state.snapshot.list_cameras())
        state = self._regroup_videos(restore_metadata(self.context, state))
        try:
            if self.runtime.deadline.is_set:
                # To the end, or a backlog's features would take the time for the latest scores.
                state = self._compute(state, _select_latest_day(state.records))
            return self._compute(state, state.videos)
        except UsageError:  # the settings name a model that does not load
            store.update_manifest(settings=manifest.settings, config=manifest.config)
            raise

    def accept_corrupt_paths(self, paths: Iterable[Path]) -> bool:
        """Have these cache files rebuilt, once each. Return False if all were tried before."""
        untried = set(paths) - self._retried_paths
        self._retried_paths.update(untried)
        for path in untried:
            self.runtime.cache_index.mark_corrupt(path)
        return bool(untried)

    def _compute(self, state: ComputeState, videos: Sequence[str]) -> ComputeState:
        index, seen_blockers = self.runtime.cache_index, set[frozenset[object]]()
        baselines_before = state.baselines
        state, pending = self._select_graphs(state, videos), videos
        while True:
            with self.runtime.stopwatch.time_phase("planning"):
                options = replace(self.options, skipped_hashes=state.abandoned_hashes)
                plan = build_plan(
                    state.get_records(pending), state.graphs, state.snapshot, index, options
                )
            pending = plan.videos
            if not (plan.jobs or plan.fits):
                return state
            if state.is_out_of_time or self.runtime.deadline.has_passed:
                return replace(state, is_out_of_time=True)
            if plan.jobs:
                state = self._execute_jobs(state, plan.jobs)
                is_decoded = any(job.video_file for job in plan.jobs)
                if is_decoded and (regrouped := self._regroup_videos(state)) is not state:
                    # The pins were made before decoding showed how the videos are grouped.
                    state = replace(regrouped, baselines=baselines_before)
                    state, pending = self._select_graphs(state, videos), videos
                continue
            retried_count = len(self._retried_paths)
            if fit_counts := self._fit_next_level(plan.fits):
                state = replace(state, fit_counts=state.fit_counts + fit_counts)
            elif len(self._retried_paths) == retried_count:
                # A baseline holds a video that cannot serve, so the baselines are pinned again.
                blockers = frozenset([*(step.key for step in plan.fits), *index.corrupt_paths])
                if blockers in seen_blockers:
                    return state
                seen_blockers.add(blockers)
                baselines_before = state.baselines
                state, pending = self._select_graphs(state, videos), videos

    def _select_graphs(self, state: ComputeState, videos: Sequence[str]) -> ComputeState:
        """The pins are saved before any job runs, so that a killed run resumes with the same."""
        context = self.context
        with self.runtime.stopwatch.time_phase("planning"):
            selection = select_baselines(
                *(
                    context,
                    self.factory,
                    state.snapshot,
                    state.get_records(videos),
                    state.baselines,
                ),
                precision_groups=state.precision_groups,
                corrupt_paths=self.runtime.cache_index.corrupt_paths,
                duplicate_videos={r.predecessor for r in state.replacements if r.is_same_start},
            )
            context.store.update_manifest(
                settings=context.file_settings,
                config=context.config_path,
                weights=self.factory.weight_revisions,
                baselines=selection.baselines,
            )
        return replace(state, graphs=selection.by_video, baselines=selection.baselines)

    def _regroup_videos(self, state: ComputeState) -> ComputeState:
        """Find each video's precision and the replaced files. Return `state` if neither changed."""
        precision_groups = self.factory.read_precision_groups()
        replacements = find_replacements(state.snapshot, state.replacements)
        if not replacements and precision_groups == state.precision_groups:
            return state
        return replace(
            state.update_records(inherit_starts(state.snapshot.records, replacements)),
            precision_groups=precision_groups,
            replacements=[*state.replacements, *replacements],
        )

    def _execute_jobs(self, state: ComputeState, jobs: Sequence[Job]) -> ComputeState:
        runtime, jobs_by_hash = self.runtime, {job.content: job for job in jobs}
        options = runtime.get_execution_options(self.context, self.context.settings.sampling)
        results: dict[str, JobResult] = {}
        computed_stages, abandoned = dict(state.computed_stages), set(state.abandoned_hashes)
        for result in runtime.executor.execute_jobs(jobs, options):
            results[result.content], steps = result, jobs_by_hash[result.content].steps
            runtime.stopwatch.add_durations(result.seconds_by_stage)
            if result.is_successful:
                for step in steps:
                    runtime.cache_index.mark_computed(step, result.content)
                names = {step.stage.name for step in steps}
                computed_stages[result.content] = computed_stages.get(result.content, set()) | names
            elif not result.corrupt_path:
                abandoned.add(result.content)
        # Several jobs can meet one corrupt file: a camera's fit.
        corrupt_paths = {r.corrupt_path for r in results.values() if r.corrupt_path}
        repeated_paths = corrupt_paths & self._retried_paths
        abandoned.update(r.content for r in results.values() if r.corrupt_path in repeated_paths)
        self.accept_corrupt_paths(corrupt_paths)
        state = replace(state, computed_stages=computed_stages, abandoned_hashes=abandoned)
        decoded = {job.content for job in jobs if job.video_file} & results.keys()
        # An executor leaves out jobs for no other reason than the deadline.
        return replace(
            _apply_results(state, results, decoded), is_out_of_time=len(results) < len(jobs)
        )

    def _fit_next_level(self, fits: Sequence[Step]) -> Counter[str]:
        """Fit the shallowest steps that can be fitted, and return their number by stage.

        Deeper ones wait: under `regenerate`, their inputs exist but are yet to be computed again.
        """
        for _, steps in groupby(sorted(fits, key=_count_upstream_fits), _count_upstream_fits):
            if fit_counts := Counter(step.stage.name for step in steps if self._fit_camera(step)):
                return fit_counts
        return Counter()

    def _fit_camera(self, step: Step) -> bool:
        """Fit on all of the baseline's videos or not at all, since the step's key names them."""
        runtime, index = self.runtime, self.runtime.cache_index
        inputs = ((source, video) for source in step.inputs.values() for video in step.baseline)
        if runtime.deadline.has_passed or not all(index.has_output(*pair) for pair in inputs):
            return False
        runtime.progress.start_phase("Fitting cameras")
        try:
            with runtime.stopwatch.time_phase("fitting"):
                fit_camera(step, step.baseline)
        except CorruptFileError as error:
            self.accept_corrupt_paths([error.path])
            return False
        index.mark_computed(step)
        return True


def restore_metadata(context: RunContext, state: ComputeState) -> ComputeState:
    """Give records the metadata that a killed run cached, and did not get to save.

    That includes the unselected videos of pinned baselines, since fits need jobs for them.
    """
    undecoded = [r for r in state.snapshot.records.values() if r.content and not r.media]
    if not undecoded:
        return state
    selected_videos = set(state.videos)
    baseline_hashes = set(chain.from_iterable(index_baseline_lists(context.store).values()))
    cache = get_media_cache(context.store)
    cached_hashes = cache.list_content_hashes()
    return state.update_records(
        replace(record, media=read_media(cache, record.content))
        for record in undecoded
        if record.content in cached_hashes
        and (record.video in selected_videos or record.content in baseline_hashes)
    )


def _apply_results(
    state: ComputeState, results: dict[str, JobResult], decoded: set[str]
) -> ComputeState:
    """Update every record of each job's content. `decoded` has the jobs that opened footage."""
    changed = [
        replace(
            record,
            media=result.media or record.media,
            passing_error=result.transient_error or record.passing_error,
        )
        for record in state.snapshot.records.values()
        if (result := results.get(record.content))
        and (record.content in decoded or result.transient_error)
    ]
    incomplete = {record.video for record in changed if results[record.content].is_incomplete}
    snapshot = state.snapshot.update_records(changed)
    scan = replace(snapshot.scan, incomplete=snapshot.scan.incomplete | incomplete)
    durations = {
        content_hash: result.media.duration_s
        for content_hash, result in results.items()
        if result.media and result.media.duration_s is not None
    }
    return replace(
        state,
        snapshot=replace(snapshot, scan=scan),
        decoded_s={**state.decoded_s, **durations},
        failed_earlier=state.failed_earlier - {record.video for record in changed},
    )


def _count_upstream_fits(step: Step) -> int:
    """Return the length of the longest chain of fits that `step` waits for."""
    return max((_count_upstream_fits(s) + s.is_per_camera for s in step.inputs.values()), default=0)


def _select_latest_day(records: list[VideoRecord]) -> list[str]:
    first = find_latest_day_start(record.start for record in records)
    return [r.video for r in records if r.start >= first and is_plausible_timestamp(r.start)]
