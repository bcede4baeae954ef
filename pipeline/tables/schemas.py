"""The published tables and their columns."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime

import pyarrow as pa

from pipeline.inventory.persistence import MEDIA_SCHEMA
from pipeline.inventory.record import VideoRecord
from pipeline.tables.event_merging import MERGED_EVENT_FIELDS
from stages.core.schemas import SCORES_SCHEMA
from stages.core.stage import TableStage
from stages.registry import RESERVED_NAMES, get_stages
from storage.fs.parquet_io import read_parquet_metadata
from storage.fs.paths import list_directories
from storage.store.layout import Store
from storage.tables import ShardedTable

UTC_TIMESTAMP_TYPE = pa.timestamp("us", "UTC")
_VIDEO_FIELDS = [("video", pa.string()), ("camera", pa.string()), ("source", pa.string())]
_VERSION_FIELD = ("version", pa.int32())
_SCORER_FIELDS = [*_VIDEO_FIELDS, ("scorer", pa.string()), _VERSION_FIELD]
_PROVENANCE_FIELDS = [("recipe", pa.string()), ("content", pa.string()), ("stamp", pa.string())]


def get_shard_name(record: VideoRecord) -> str:
    """Return the shard that holds the video's rows in every table: its UTC start date."""
    return datetime.fromtimestamp(record.start, UTC).date().isoformat()


def get_videos_table(store: Store) -> ShardedTable:
    """Return the `videos` table: a row for each video that is not pending."""
    fields = [
        *_VIDEO_FIELDS,
        *MEDIA_SCHEMA,
        ("start_utc", UTC_TIMESTAMP_TYPE),
        ("time_source", pa.string()),
        ("is_start_plausible", pa.bool_()),
        ("has_footage", pa.bool_()),
        ("content", pa.string()),
    ]
    return ShardedTable(store, "videos", pa.schema(fields))


def get_scores_table(store: Store) -> ShardedTable:
    """Return the `scores` table: a row for each scorer and span of frames."""
    fields = [*_SCORER_FIELDS, *SCORES_SCHEMA, *_PROVENANCE_FIELDS]
    return ShardedTable(store, "scores", pa.schema(fields))


def get_events_table(store: Store) -> ShardedTable:
    """Return the `events` table: a row for each event, merged across files."""
    fields = [
        ("event_id", pa.string()),
        *_SCORER_FIELDS,
        ("start_utc", UTC_TIMESTAMP_TYPE),
        ("end_utc", UTC_TIMESTAMP_TYPE),
        *SCORES_SCHEMA,
        *MERGED_EVENT_FIELDS,
        ("verdict", pa.string()),
        *_PROVENANCE_FIELDS,
    ]
    return ShardedTable(store, "events", pa.schema(fields))


def get_coverage_table(store: Store) -> ShardedTable:
    """Return the `coverage` table: a row for each camera and local date, sharded by year."""
    fields = [
        ("camera", pa.string()),
        ("date", pa.date32()),
        *((name, pa.int64()) for name in ("videos", "failed_videos")),
        *((name, pa.float64()) for name in ("recorded_h", "scored_h", "failed_h", "dead_h")),
    ]
    return ShardedTable(store, "coverage", pa.schema(fields))


def get_runs_table(store: Store) -> ShardedTable:
    """Return the `runs` table: a row for each flow run, sharded by month."""
    fields = [
        *((name, pa.string()) for name in ("run_id", "flow", "status", "error")),
        ("started_utc", UTC_TIMESTAMP_TYPE),
        ("ended_utc", UTC_TIMESTAMP_TYPE),
        ("seconds", pa.float64()),
        *((name, pa.int64()) for name in ("videos", "processed", "cached", "failed")),
        *((name, pa.int64()) for name in ("failed_now", "postponed", "decoded", "events")),
        ("decoded_s", pa.float64()),
        ("silent_cameras", pa.list_(pa.string())),
        ("seconds_by_stage", pa.map_(pa.string(), pa.float64())),
        ("nightsift_version", pa.string()),
        ("log", pa.string()),
    ]
    return ShardedTable(store, "runs", pa.schema(fields))


def list_result_tables(store: Store) -> list[ShardedTable]:
    """Return the tables whose rows come from cache files."""
    tables = [get_scores_table(store), get_events_table(store)]
    for name, stage in get_stages().items():
        if isinstance(stage, TableStage) and stage.is_published:
            fields = [*_VIDEO_FIELDS, *stage.schema, _VERSION_FIELD, *_PROVENANCE_FIELDS]
            tables.append(ShardedTable(store, name, pa.schema(fields)))
    return [*tables, *_iter_orphaned_tables(store, {table.name for table in tables})]


def _iter_orphaned_tables(store: Store, declared_names: set[str]) -> Iterator[ShardedTable]:
    """Yield the tables that uninstalled plugins published, with the schema of their shards."""
    for directory in list_directories(store.tables_directory):
        if directory.name in declared_names or directory.name in RESERVED_NAMES:
            continue
        # Without a cache of the same name, the directory is the user's.
        if not list_directories(store.cache_directory / directory.name):
            continue
        table = ShardedTable(store, directory.name, pa.schema([]))
        for shard in filter(table.read_fingerprints, table.list_shards()):
            metadata = read_parquet_metadata(table.get_shard_path(shard))
            yield replace(table, schema=metadata.schema.to_arrow_schema().remove_metadata())
            break


def list_tables(store: Store) -> list[ShardedTable]:
    """Return every published table."""
    result_tables = list_result_tables(store)
    return [
        get_videos_table(store),
        *result_tables,
        get_coverage_table(store),
        get_runs_table(store),
    ]
