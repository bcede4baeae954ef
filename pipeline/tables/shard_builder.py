"""The rows of one shard: reused from the old shard, or read from the caches and annotated."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pipeline.common.video_id import strip_superseded_suffix
from pipeline.inventory.record import Inventory, OutputReference, VideoRecord
from pipeline.labels.marks import MarkStore, VideoTimeRange
from pipeline.tables.event_merging import EventBoundaries, EventContinuation, merge_continued_events
from pipeline.tables.schemas import UTC_TIMESTAMP_TYPE
from stages.core.schemas import BOX_COLUMNS, SCORES_SCHEMA
from storage.cache.cache import CorruptFileError, read_table
from storage.fs.parquet_io import conform_to_schema
from storage.hashing import hash_json
from storage.tables import ShardedTable, batch_by_row_count

# The columns that cache files lack.
_ENTRY_COLUMNS = {"video", "camera", "source", "scorer", "version", "recipe", "content", "stamp"}
_EVENT_COLUMNS = {"event_id", "start_utc", "end_utc", "verdict"}


class ShardEntry(NamedTuple):
    """One video's rows from one scorer."""

    fingerprint: str  # a hash of everything that determines the rows
    record: VideoRecord
    slot: str
    continuation: EventContinuation | None

    @property
    def output_reference(self) -> OutputReference:
        """The cache that the rows come from."""
        return self.record.results[self.slot]

    @property
    def scorer(self) -> str:
        """The scorer's name; empty in a table that has no scorers."""
        return self.slot.partition("/")[2]


class ShardBuilder:
    """Builds the shards of one table, and collects the corrupt cache files in `corrupt_paths`."""

    def __init__(self, table: ShardedTable, inventory: Inventory, marks: MarkStore) -> None:
        self.table, self._inventory, self._marks = table, inventory, marks
        added_columns = _ENTRY_COLUMNS | _EVENT_COLUMNS
        self._cached_schema = pa.schema(f for f in table.schema if f.name not in added_columns)
        self.corrupt_paths: list[Path] = []

    def iter_rows(
        self, shard: str, entries: Sequence[ShardEntry], fingerprints: set[str]
    ) -> Iterator[pa.Table]:
        """Yield the old shard's rows for `fingerprints`, then those of the other entries.

        The fingerprint of each entry that could be read is added to `fingerprints`.
        """
        if fingerprints:
            reused = pa.array(fingerprints)
            for rows in self.table.iter_row_groups(shard):
                yield rows.filter(pc.is_in(rows["stamp"], reused))
        new_rows = self._iter_new_rows(entries, shard, fingerprints)
        for batch in batch_by_row_count(new_rows, lambda pair: len(pair[1])):
            yield self._annotate_rows(*zip(*batch, strict=True))

    def _iter_new_rows(
        self, entries: Sequence[ShardEntry], shard: str, fingerprints: set[str]
    ) -> Iterator[tuple[ShardEntry, pa.Table]]:
        """Yield the rows of each entry that is not in `fingerprints`, and add it to them."""
        for entry in entries:
            if (
                entry.fingerprint in fingerprints
                or (rows := self._read_entry(entry, shard)) is None
            ):
                continue
            fingerprints.add(entry.fingerprint)
            if len(rows):
                yield entry, conform_to_schema(rows, self._cached_schema)

    def _read_entry(self, entry: ShardEntry, shard: str) -> pa.Table | None:
        try:
            return self._read_cached_rows(entry)
        except CorruptFileError as error:
            self.corrupt_paths.append(error.path)
            return self._find_published_rows(entry, shard)

    def _read_cached_rows(self, entry: ShardEntry) -> pa.Table:
        def read_cache_file(record: VideoRecord) -> pa.Table:
            directory = record.results[entry.slot].get_cache_directory(self.table.store)
            return read_table(directory / f"{record.content}.parquet")

        if self.table.name != "events":
            return read_cache_file(entry.record)
        boundaries = EventBoundaries.from_reference(entry.output_reference)
        if entry.output_reference.boundaries and not boundaries.event_count:
            return self._cached_schema.empty_table()
        continuation = entry.continuation or EventContinuation()
        events, *following = (
            conform_to_schema(read_cache_file(record), SCORES_SCHEMA)
            for record in (entry.record, *continuation.following_records)
        )
        return merge_continued_events(entry.record, events, continuation, following, boundaries)

    def _find_published_rows(self, entry: ShardEntry, preferred_shard: str) -> pa.Table | None:
        """Return the entry's rows as published under an earlier name, camera or time."""
        is_match = pc.field("content") == entry.record.content
        is_match &= pc.field("recipe") == entry.output_reference.recipe
        for shard in sorted(self.table.list_shards(), key=lambda shard: shard != preferred_shard):
            matches = [rows.filter(is_match) for rows in self.table.iter_readable_row_groups(shard)]
            if matches and len(rows := pa.concat_tables(matches)):
                return rows.filter(pc.field("stamp") == rows["stamp"][0])
        return None

    def _annotate_rows(self, entries: Sequence[ShardEntry], tables: Sequence[pa.Table]) -> pa.Table:
        """Concatenate the entries' `tables`, and add the columns that cache files lack."""
        schema, rows = self.table.schema, pa.concat_tables(tables).combine_chunks()
        entry_indices = np.arange(len(entries)).repeat([len(table) for table in tables])

        def repeat_by_entry(values: Sequence[Any], data_type: pa.DataType) -> pa.Array:
            return pa.array(values, data_type).take(entry_indices)

        columns: dict[str, Any] = {name: rows[name] for name in rows.column_names}
        entry_values = [_get_entry_values(entry) for entry in entries]
        for name in _ENTRY_COLUMNS & set(schema.names):
            values = [row[name] for row in entry_values]
            columns[name] = repeat_by_entry(values, schema.field(name).type)
        if "signal" in columns:
            columns["signal"] = pc.coalesce(rows["signal"], columns["scorer"])
            frame_boxes = zip(*(_get_frame_box(entry.record) for entry in entries), strict=True)
            for name, coordinates in zip(BOX_COLUMNS, frame_boxes, strict=True):
                default = repeat_by_entry(coordinates, pa.float32())
                columns[name] = pc.if_else(pc.is_nan(rows[name]), default, rows[name])
        if self.table.name == "events":
            columns |= _compute_event_columns(entries, entry_indices, rows)
            columns["verdict"] = self._marks.get_verdicts(pa.table(columns), self._get_time_range)
        return pa.table(columns, schema)

    def _get_time_range(self, video: str) -> VideoTimeRange:
        """Rows whose cache file is gone may name a video that has left the inventory."""
        return VideoTimeRange.from_record(self._inventory.get(video) or VideoRecord(video, 0, 0, 0))


def _compute_event_columns(
    entries: Sequence[ShardEntry], entry_indices: NDArray[Any], events: pa.Table
) -> dict[str, Any]:
    """Return event_id, start_utc and end_utc.

    The id depends on the start and not the end, so it stays as later files extend the event. It
    also stays when a later recording takes the video's name.
    """
    keys = [(strip_superseded_suffix(e.record.video), e.record.content, e.scorer) for e in entries]
    start_frames = zip(entry_indices, events["start_frame"].to_pylist(), strict=True)
    columns = {"event_id": [hash_json([*keys[index], frame]) for index, frame in start_frames]}
    video_starts = np.array([entry.record.start for entry in entries])[entry_indices]
    for bound in ("start", "end"):
        microseconds = np.round((video_starts + events[f"{bound}_s"].to_numpy()) * 1e6)
        columns[f"{bound}_utc"] = pa.array(microseconds.astype(np.int64), UTC_TIMESTAMP_TYPE)
    return columns


def _get_entry_values(entry: ShardEntry) -> dict[str, Any]:
    names = ("video", "camera", "source", "content")
    return {name: getattr(entry.record, name) for name in names} | {
        "scorer": entry.scorer,
        "version": int(entry.output_reference.version),
        "recipe": entry.output_reference.recipe,
        "stamp": entry.fingerprint,
    }


def _get_frame_box(record: VideoRecord) -> tuple[int | None, ...]:
    return (0, 0, record.media.width, record.media.height) if record.media else (None,) * 4
