"""The planning phase: the required cache files minus the existing ones.

It changes no record, writes nothing, imports no torch and reads no footage.
"""

import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import cache

from pipeline.config.schema import RetentionSettings
from pipeline.graph.builder import Graph, PublishedOutput, Step
from pipeline.graph.job import Job
from pipeline.inventory.record import NO_OUTPUT, OutputReference, VideoRecord
from pipeline.inventory.snapshot import InventorySnapshot
from pipeline.planning.cache_index import CacheIndex
from stages.core.types import VideoMetadata
from storage.cache.cache import Cache, Recipe

_MAX_SHOWN_CHARACTERS = 48
_REMOVED_RECORD = VideoRecord("", 0, 0, 0, has_footage=False, media=VideoMetadata("ok"))


@dataclass(frozen=True)
class PlanOptions:
    """`assume_fitted` also plans the steps that wait for a fit, as a dry run needs."""

    regenerate: str | None = None  # a stage to compute again, with all that depends on it
    retry_failed: bool = False
    assume_fitted: bool = False
    skipped_hashes: Set[str] = frozenset()  # videos that get no job


@dataclass(frozen=True)
class Plan:
    """The work that is due. Steps that wait for one of `fits` are left for a later plan."""

    jobs: Sequence[Job]  # newest footage first
    fits: Sequence[Step]  # camera steps that have a baseline, and no file yet
    videos: Sequence[str]  # the only ones that a later plan with the same graphs must consider


@dataclass(frozen=True)
class BuildTarget:
    """Steps that should exist for a video, each after its inputs."""

    record: VideoRecord
    steps: Sequence[Step]
    forced_keys: frozenset[str] = frozenset()  # to compute again, once
    checked_keys: frozenset[str] = frozenset()  # whose files are about to be read


def build_plan(
    records: Iterable[VideoRecord],
    graphs: Mapping[str, Graph],
    snapshot: InventorySnapshot,
    index: CacheIndex,
    options: PlanOptions,
) -> Plan:
    """Return the jobs and fits that `records` need. `graphs` has their graphs, by video."""
    targets = list(_collect_targets(records, graphs, snapshot, index, options.regenerate))
    fits = _list_missing_fits(targets, index)
    jobs = plan_jobs(
        [*targets, *_collect_baseline_targets(fits, snapshot)], snapshot, index, options
    )
    return Plan(jobs, fits, [target.record.video for target in targets])


def plan_jobs(
    targets: Iterable[BuildTarget],
    snapshot: InventorySnapshot,
    index: CacheIndex,
    options: PlanOptions,
) -> list[Job]:
    """Return one job for each content hash that lacks a step that can be computed now."""
    jobs: dict[str, Job] = {}
    for target in sorted(targets, key=lambda target: -target.record.start):
        content_hash = target.record.content
        is_allowed = content_hash and content_hash not in options.skipped_hashes
        if is_allowed and (job := _create_job(target, snapshot, index, options)):
            jobs[content_hash] = jobs[content_hash].merge(job) if content_hash in jobs else job
    return list(jobs.values())


def get_reference(output: PublishedOutput) -> OutputReference:
    """Return what a record holds once it is published from `output`."""
    return OutputReference(output.step.stage.name, output.step.key, str(output.version))


def list_references(graph: Graph) -> list[tuple[str, OutputReference]]:
    """Return the slot and reference of each output of `graph`."""
    return [(output.slot, get_reference(output)) for output in graph.outputs]


def is_linked(record: VideoRecord, references: Iterable[tuple[str, OutputReference]]) -> bool:
    """Return whether `record` is decoded, and holds all of `references`."""
    for slot, expected in references:
        actual = record.results.get(slot, NO_OUTPUT)
        if not actual.has_same_origin(expected) or (actual.is_events and not actual.boundaries):
            return False
    return record.is_decoded


class StalenessExplainer:
    """Lists each stage's other recipes once."""

    def __init__(self, index: CacheIndex) -> None:
        self._index = index
        self._other_recipes: dict[str, list[tuple[Recipe, set[str]]]] = {}  # by key

    def explain_step(self, step: Step, content_hash: str) -> str:
        """Name the settings that differ from the nearest recipe that the video was run with."""
        if step.cache.get_path(content_hash) in self._index.corrupt_paths:
            return "its cache file is damaged"
        if step.key not in self._other_recipes:
            others: list[Cache] = step.cache.list_other_recipes()
            self._other_recipes[step.key] = [(c.recipe, c.list_content_hashes()) for c in others]
        changes = [
            _describe_changes(recipe, step.cache.recipe)
            for recipe, content_hashes in self._other_recipes[step.key]
            if content_hash in content_hashes
        ]
        fewest_changes = min(changes, key=len, default=["not computed yet"])
        return "; ".join(fewest_changes)


def _collect_targets(
    records: Iterable[VideoRecord],
    graphs: Mapping[str, Graph],
    snapshot: InventorySnapshot,
    index: CacheIndex,
    regenerate: str | None,
) -> Iterator[BuildTarget]:
    """Of a graph's videos that lack nothing, yield only the first: for the graph's fits."""

    @cache
    def summarize_graph(
        graph: Graph,
    ) -> tuple[frozenset[str], list[set[str]], list[tuple[str, OutputReference]]]:
        stems = [index.get_stems(s.cache) for s in graph.steps.values() if not s.is_per_camera]
        return frozenset(graph.find_downstream_keys(regenerate)), stems, list_references(graph)

    visited: set[Graph] = set()
    for record in records:
        graph = graphs[record.video]
        forced_keys, stem_sets, references = summarize_graph(graph)
        if (
            graph in visited
            and not forced_keys
            and all(record.content in stems for stems in stem_sets)
            and is_linked(record, references)
        ):
            continue
        visited.add(graph)
        steps = list(graph.steps.values())
        if not snapshot.get_file(record) and any(
            s.needs_pixels and s.key in forced_keys for s in steps
        ):
            forced_keys = frozenset()
        if graph.outputs:
            steps = _drop_expired_steps(record, steps, forced_keys, graph.settings.retention, index)
        # A file that is about to be published is checked now, while it can still be rebuilt.
        unpublished_keys = frozenset(
            reference.recipe
            for slot, reference in references
            if reference.recipe != record.results.get(slot, NO_OUTPUT).recipe
        )
        yield BuildTarget(record, steps, forced_keys, unpublished_keys)


def _drop_expired_steps(
    record: VideoRecord,
    steps: list[Step],
    forced_keys: Set[str],
    retention: RetentionSettings,
    index: CacheIndex,
) -> list[Step]:
    """What retention deletes is computed again only for a result that is missing."""
    if retention.images_cutoff == -math.inf:
        return steps
    start = record.plausible_start or math.inf
    kept: list[Step] = []
    required_keys: set[str] = set()
    for step in reversed(steps):
        is_expired = step.needs_pixels and start < retention.get_cutoff(step.stage.name)
        if is_expired and step.key not in required_keys:
            continue
        kept.append(step)
        is_missing = step.key in forced_keys or not index.has_output(step, record.content)
        if is_missing and not step.is_per_camera:
            required_keys.update(source.key for source in step.inputs.values())
    return kept[::-1]


def _list_missing_fits(targets: Iterable[BuildTarget], index: CacheIndex) -> list[Step]:
    missing: dict[str, Step] = {}
    for target in targets:
        for step in target.steps:
            if step.baseline and step.key not in missing:
                check = BuildTarget(target.record, (), target.forced_keys, frozenset([step.key]))
                if not _is_cached(step, check, index):
                    missing[step.key] = step
    return list(missing.values())


def _collect_baseline_targets(
    fits: Sequence[Step], snapshot: InventorySnapshot
) -> list[BuildTarget]:
    """Return what `fits` need of their videos, which may be unselected or without footage.

    A baseline can also outlive a record, such as that of a remuxed file, whose features remain.
    """
    records = snapshot.index_by_content() if fits else {}
    return [
        BuildTarget(
            records.get(content_hash) or replace(_REMOVED_RECORD, content=content_hash),
            list(dict.fromkeys(step.iter_ancestors())),
            checked_keys=frozenset(source.key for source in step.inputs.values()),
        )
        for step in fits
        for content_hash in step.baseline
    ]


def _create_job(
    target: BuildTarget, snapshot: InventorySnapshot, index: CacheIndex, options: PlanOptions
) -> Job | None:
    record, file = target.record, snapshot.get_file(target.record)
    has_failed = record.media is not None and record.media.status == "failed"
    is_undecoded = has_failed or record.media is None
    if (has_failed and not options.retry_failed) or (is_undecoded and not file):
        return None
    stale: list[Step] = []
    ready_keys: set[str] = set()
    for step in target.steps:
        if _is_cached(step, target, index) or (options.assume_fitted and step.baseline):
            ready_keys.add(step.key)
        elif (
            not step.is_per_camera
            and (file or not step.needs_pixels)
            and all(source.key in ready_keys for source in step.inputs.values())
        ):
            stale.append(step)
            ready_keys.add(step.key)
    needs_decoding = is_undecoded or any(step.needs_pixels for step in stale)
    if not (stale or needs_decoding):
        return None
    corrupt_keys = {
        step.key
        for step in (stale if index.corrupt_paths else ())
        if step.cache.get_path(record.content) in index.corrupt_paths
    }
    forced_keys, file = target.forced_keys | corrupt_keys, file if needs_decoding else None
    return Job(record.content, tuple(stale), forced_keys, file, record.expected_duration_s)


def _is_cached(step: Step, target: BuildTarget, index: CacheIndex) -> bool:
    content_hash = target.record.content
    if not index.has_output(step, content_hash):
        return False
    if index.was_computed(step, content_hash):
        return True
    if step.key in target.checked_keys and not index.check_output(step, content_hash):
        return False
    return step.key not in target.forced_keys


def _describe_changes(old: Recipe, new: Recipe) -> list[str]:
    def format_value(value: object) -> str:
        text = json.dumps(value, ensure_ascii=False)
        return (
            text if len(text) <= _MAX_SHOWN_CHARACTERS else f"{text[: _MAX_SHOWN_CHARACTERS - 1]}…"
        )

    return [
        f"{key} changed from {format_value(old.get(key))} to {format_value(new.get(key))}"
        for key in sorted({*old, *new})
        if old.get(key) != new.get(key)
    ]
