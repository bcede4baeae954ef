"""Pointing records at the cache files that their published rows come from."""

from contextlib import suppress
from dataclasses import replace
from functools import cache

import pyarrow.compute as pc

from pipeline.graph.builder import Graph, PublishedOutput, Step
from pipeline.inventory.record import NO_OUTPUT, OutputReference, VideoRecord
from pipeline.planning.cache_index import CacheIndex
from pipeline.planning.planner import get_reference, is_linked, list_references
from pipeline.tables.event_merging import EventBoundaries, serialize_event_boundaries
from pipeline.tables.schemas import get_scores_table, get_shard_name
from storage.cache.cache import CorruptFileError, read_table
from storage.store.layout import Store


class OutputLinker:
    """It never replaces published rows by nothing."""

    def __init__(self, store: Store, index: CacheIndex) -> None:
        self._store, self._index = store, index
        self._list_references = cache(list_references)
        self._is_empty_fit = cache(self._check_empty_fit)

    def link_outputs(self, record: VideoRecord, graph: Graph) -> VideoRecord:
        """Return `record`, pointing at those outputs of `graph` that exist."""
        index, content_hash = self._index, record.content
        if is_linked(record, self._list_references(graph)) and not any(
            index.was_computed(output.step, content_hash) for output in graph.outputs
        ):
            return record
        keeps_results, results = self.would_lose_scores(record, graph), dict(record.results)
        missing = {o.slot for o in graph.outputs if not index.has_output(o.step, content_hash)}
        for output in graph.outputs:
            events_slot = f"events/{output.scorer}"
            # New scores wait for their events, or the published events would vanish meanwhile.
            awaits_events = events_slot in missing and events_slot in results
            is_kept = keeps_results and any(s.is_per_camera for s in output.step.iter_ancestors())
            if not (output.slot in missing or awaits_events or is_kept):
                self._set_reference(results, output, content_hash)
        return replace(record, results=results)

    def is_current(self, record: VideoRecord, graph: Graph) -> bool:
        """Return whether `record` points at every output of `graph`."""
        return all(
            record.results.get(slot, NO_OUTPUT).has_same_origin(reference)
            for slot, reference in self._list_references(graph)
        )

    def would_lose_scores(self, record: VideoRecord, graph: Graph) -> bool:
        """Return whether the baseline is now too short for scores that the video has published."""
        for output in graph.outputs:
            if output.table == "scores" and any(
                map(self._is_empty_fit, output.step.inputs.values())
            ):
                published = record.results.get(output.slot)
                if published is None:  # its events may have outlived a corrupt scores table
                    has_scores = any(slot.startswith("scores/") for slot in record.results)
                    if not has_scores and _has_events(record):
                        return True
                elif published.recipe != output.step.key and self._has_rows(record, published):
                    return True
        return False

    def _set_reference(
        self, results: dict[str, OutputReference], output: PublishedOutput, content_hash: str
    ) -> None:
        reference, step = get_reference(output), output.step
        if not results.get(output.slot, NO_OUTPUT).has_same_origin(reference):
            results[output.slot] = reference
            if output.table == "scores":  # events are published only beside their own scores
                results.pop(f"events/{output.scorer}", None)
        if output.table == "events" and (
            self._index.was_computed(step, content_hash) or not results[output.slot].boundaries
        ):
            with suppress(CorruptFileError):  # publishing reads it too, and has it rebuilt
                path = step.cache.get_path(content_hash)
                boundaries = serialize_event_boundaries(path, step.cache.recipe)
                results[output.slot] = reference._replace(boundaries=boundaries)

    def _check_empty_fit(self, step: Step) -> bool:
        if step.is_per_camera and self._index.has_output(step):
            with suppress(CorruptFileError):
                return not len(read_table(step.cache.get_path(step.get_file_stem(""))))
        return False

    def _has_rows(self, record: VideoRecord, scores: OutputReference) -> bool:
        with suppress(CorruptFileError):
            directory = scores.get_cache_directory(self._store)
            return bool(len(read_table(directory / f"{record.content}.parquet")))
        is_match = (pc.field("content") == record.content) & (pc.field("recipe") == scores.recipe)
        row_groups = get_scores_table(self._store).iter_readable_row_groups(get_shard_name(record))
        return _has_events(record) or any(len(rows.filter(is_match)) for rows in row_groups)


def _has_events(record: VideoRecord) -> bool:
    """Return whether the video has published events, or may have."""
    return any(
        EventBoundaries.from_reference(reference).event_count or not reference.boundaries
        for reference in record.results.values()
        if reference.is_events
    )
