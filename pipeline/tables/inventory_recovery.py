"""Loading the inventory, or recovering it from the tables, which publishing would else empty."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC
from functools import cache
from typing import Any

from pipeline.common.clock import parse_iso_timestamp
from pipeline.config.context import RunContext
from pipeline.graph.builder import get_media_cache
from pipeline.inventory.persistence import MEDIA_SCHEMA, load_inventory, read_media
from pipeline.inventory.record import UNKNOWN_STAT, Inventory, OutputReference, VideoRecord
from pipeline.inventory.snapshot import InventorySnapshot, create_snapshot
from pipeline.tables.event_merging import serialize_event_boundaries
from pipeline.tables.schemas import get_videos_table, list_result_tables
from stages.core.types import VideoMetadata
from stages.registry import get_events_stage
from storage.cache.cache import CorruptFileError, read_recipe
from storage.cache.sweep import CacheDirectory
from storage.fs.paths import list_directories
from storage.store.layout import Store
from storage.store.manifest import DEFAULT_SOURCE
from storage.tables import ShardedTable

logger = logging.getLogger(__name__)

_KEY_COLUMNS = ("video", "camera", "source", "content", "scorer", "version", "recipe")
_AGGREGATES = [("end_frame", "max"), ("end_s", "max"), ("start_s", "min"), ("start_utc", "min")]


def load_snapshot(context: RunContext) -> InventorySnapshot:
    """Return the store's inventory under the settings of `context`, without a scan."""
    return create_snapshot(context, load_or_recover_inventory(context.store))


def load_or_recover_inventory(store: Store) -> Inventory:
    """Return the stored inventory or, if no copy is readable, every video that a table names."""
    with suppress(CorruptFileError):
        return load_inventory(store)
    table = get_videos_table(store)
    records = {
        row["video"]: _recover_video(row)
        for shard in table.list_shards()
        for rows in table.iter_readable_row_groups(shard)
        for row in rows.to_pylist()
    }
    for table in list_result_tables(store):
        for shard, row in _iter_output_summaries(table):
            record = records.get(row["video"]) or _recover_unlisted_video(store, shard, row)
            records[record.video] = _add_output_reference(record, table.name, row)
    if records:
        logger.warning("recovered %d videos from the tables", len(records))
    return _recover_event_boundaries(store, records)


def _create_record(row: dict[str, Any], end: float, **fields: Any) -> VideoRecord:
    """Return a record of unknown size, so that the next scan reads the file again."""
    return VideoRecord(
        video=row["video"],
        size=UNKNOWN_STAT,
        first_modified=end,
        content=row["content"] or "",
        camera=row["camera"],
        source=row["source"] or DEFAULT_SOURCE,
        **fields,
    )


def _recover_video(row: dict[str, Any]) -> VideoRecord:
    start = row["start_utc"].timestamp()
    record = _create_record(
        row,
        start + (row["duration_s"] or 0),
        modified_ns=0,
        has_footage=row["has_footage"],
        header_start=start if row["time_source"] == "metadata" else None,
        named_start=start if row["time_source"] == "name" else None,
    )
    if row["frames"] is None or row["status"] == "failed":
        return replace(record, passing_error=row["error"])
    return replace(record, media=VideoMetadata(**{name: row[name] for name in MEDIA_SCHEMA.names}))


def _recover_unlisted_video(store: Store, shard: str, row: dict[str, Any]) -> VideoRecord:
    """Return a record for a video that `videos` lacks too. It starts at its shard's midnight."""
    media = read_media(get_media_cache(store), row["content"]) or VideoMetadata(
        "ok", None, row.get("end_frame_max", 0), row.get("end_s_max", 0.0)
    )
    end = parse_iso_timestamp(shard, UTC) + (media.duration_s or 0)
    return _create_record(row, end, modified_ns=UNKNOWN_STAT, has_footage=False, media=media)


def _iter_output_summaries(table: ShardedTable) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each shard's name with one aggregated row for each video and scorer in it."""
    keys = [name for name in _KEY_COLUMNS if name in table.schema.names]
    aggregates = [pair for pair in _AGGREGATES if pair[0] in table.schema.names]
    for shard in table.list_shards():
        for rows in table.iter_readable_row_groups(shard):
            for row in rows.group_by(keys).aggregate(aggregates).to_pylist():
                yield shard, row


def _add_output_reference(record: VideoRecord, table_name: str, row: dict[str, Any]) -> VideoRecord:
    scorer = row.get("scorer", "")
    stage_by_table = {"scores": scorer.partition("@")[0], "events": get_events_stage().name}
    stage = stage_by_table.get(table_name, table_name)
    reference = OutputReference(stage, row["recipe"], str(row["version"]))
    record = replace(record, results={**record.results, f"{table_name}/{scorer}": reference})
    if record.modified_ns == UNKNOWN_STAT and "start_utc_min" in row:  # an event gives the start
        start = row["start_utc_min"].timestamp() - row["start_s_min"]
        return replace(record, first_modified=start + (record.known_duration_s or 0), modified_ns=0)
    return record


def _recover_event_boundaries(store: Store, records: Inventory) -> Inventory:
    """Return `records` with their event boundaries.

    A video may have no row in `events`, because an earlier file's event continues through it.
    """
    stage = get_events_stage().name
    events_by_scores = {
        (scorer, scores.recipe): events
        for record in records.values()
        for scorer, scores in _iter_score_references(record)
        if (events := record.results.get(f"events/{scorer}"))
    }
    get_recipe = cache(lambda reference: read_recipe(reference.get_cache_directory(store)))

    @cache
    def find_cached_events(scores: OutputReference) -> OutputReference | None:
        """Return the only events cache that was derived from `scores`, if there is exactly one."""
        keys = [
            directory.path.name
            for directory in map(CacheDirectory, list_directories(store.cache_directory / stage))
            if (recipe := directory.recipe)
            and {key: value for key, value in recipe.items() if not key.startswith(f"{stage}.")}
            == get_recipe(scores)
        ]
        return OutputReference(stage, keys[0], scores.version) if len(keys) == 1 else None

    def add_boundaries(record: VideoRecord) -> VideoRecord:
        results = dict(record.results)
        inferred = {
            f"events/{scorer}": events_by_scores.get((scorer, scores.recipe))
            or find_cached_events(scores)
            for scorer, scores in _iter_score_references(record)
        }
        for slot, reference in (inferred | results).items():
            if reference and reference.is_events and (recipe := get_recipe(reference)):
                path = reference.get_cache_directory(store) / f"{record.content}.parquet"
                with suppress(CorruptFileError):
                    boundaries = serialize_event_boundaries(path, recipe)
                    results[slot] = reference._replace(boundaries=boundaries)
        return replace(record, results=results)

    return {video: add_boundaries(record) for video, record in records.items()}


def _iter_score_references(record: VideoRecord) -> Iterator[tuple[str, OutputReference]]:
    for slot, reference in record.results.items():
        if slot.startswith("scores/"):
            yield slot.removeprefix("scores/"), reference
