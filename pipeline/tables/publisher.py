"""Publishing the outputs that the inventory references, rewriting only the shards that differ.

It compares fingerprints and keeps no state, so the next run completes one that was killed.
"""

import json
import logging
from collections import defaultdict
from collections.abc import Collection, Mapping
from hashlib import blake2b
from pathlib import Path
from typing import Any

import pyarrow as pa

from pipeline.common.clock import is_plausible_timestamp
from pipeline.inventory.persistence import MEDIA_SCHEMA, serialize_media
from pipeline.inventory.record import Inventory, VideoRecord
from pipeline.labels.marks import MarkStore
from pipeline.tables.event_merging import Continuations, find_continuations
from pipeline.tables.inventory_recovery import load_or_recover_inventory
from pipeline.tables.schemas import get_shard_name, get_videos_table, list_result_tables
from pipeline.tables.shard_builder import ShardBuilder, ShardEntry
from storage.store.layout import Store
from storage.tables import CorruptShardError, ShardedTable

logger = logging.getLogger(__name__)

_NO_MEDIA = dict.fromkeys(MEDIA_SCHEMA.names)


def publish_tables(
    store: Store,
    inventory: Inventory,
    computed_stages: Mapping[str, Collection[str]],
    corrupt_shards: Collection[Path] = (),
) -> list[Path]:
    """Rewrite the shards that are stale or corrupt. Return the corrupt cache files encountered.

    `computed_stages` has the stages that just ran, by content hash. `corrupt_shards` names those
    whose corruption does not show in their footer.
    """

    def read_fingerprints(table: ShardedTable, shard: str) -> set[str] | None:
        is_corrupt = table.get_shard_path(shard) in corrupt_shards
        return None if is_corrupt else table.read_fingerprints(shard)

    records_by_shard: dict[str, list[VideoRecord]] = defaultdict(list)
    for video in sorted(inventory):
        if (record := inventory[video]).status != "pending":
            records_by_shard[get_shard_name(record)].append(record)

    videos, marks = get_videos_table(store), MarkStore(store, skip_corrupt=True)
    marks.repair()
    builders = [ShardBuilder(table, inventory, marks) for table in list_result_tables(store)]
    continuations = find_continuations(r for records in records_by_shard.values() for r in records)
    temporary_paths: dict[Path, Path] = {}  # by shard path
    for shard, records in records_by_shard.items():
        entries_by_table = _build_entries(records, continuations, marks)
        for builder in builders:
            table = builder.table
            entries, stored = entries_by_table[table.name], read_fingerprints(table, shard)
            reusable = (stored or set()) & {
                entry.fingerprint
                for entry in entries
                if entry.record.content not in computed_stages
                or entry.output_reference.stage not in computed_stages[entry.record.content]
            }
            if stored != reusable or len(reusable) != len(entries):
                temporary_path = _write_shard(builder, shard, entries, reusable)
                temporary_paths[table.get_shard_path(shard)] = temporary_path
        rows = [_build_video_row(record) for record in records]
        if read_fingerprints(videos, shard) != (fingerprints := {_hash_text(json.dumps(rows))}):
            batches = [pa.Table.from_pylist(rows, videos.schema)]
            temporary_path = videos.write_temporary_shard(batches, fingerprints)
            temporary_paths[videos.get_shard_path(shard)] = temporary_path

    # Committed last: until all are written, an old shard may hold the only copy of some rows.
    for path, temporary_path in temporary_paths.items():
        store.commit_file(temporary_path, path)
    for table in (*(builder.table for builder in builders), videos):
        for shard in set(table.list_shards()) - records_by_shard.keys():
            store.remove_file(table.get_shard_path(shard))
    return [path for builder in builders for path in builder.corrupt_paths]


def republish_tables(store: Store) -> bool:
    """Publish the current verdicts. Return False if a run holds the lock: it will publish them."""
    with store.try_acquire_lock() as has_lock:
        if has_lock:
            publish_tables(store, load_or_recover_inventory(store), {})
    return has_lock


def _write_shard(
    builder: ShardBuilder, shard: str, entries: list[ShardEntry], reusable: set[str]
) -> Path:
    def write_rows(fingerprints: set[str]) -> Path:
        batches = builder.iter_rows(shard, entries, fingerprints)
        return builder.table.write_temporary_shard(batches, fingerprints)

    try:
        return write_rows(reusable)
    except CorruptShardError as error:
        logger.warning("rebuilding the corrupt shard %s from the caches", error.path)
        return write_rows(set())


def _build_entries(
    records: list[VideoRecord], continuations: Continuations, marks: MarkStore
) -> dict[str, list[ShardEntry]]:
    """Return an entry for each output of `records`, by table."""
    entries = defaultdict(list)
    for record in records:
        identity = _serialize_identity(record)
        for slot, reference in record.results.items():
            table_name, continuation = slot.partition("/")[0], None
            text = "\0".join((identity, slot, *reference))
            if table_name == "events":
                text += marks.hash_verdicts(record.content)
                if continuation := continuations.get((record.video, slot)):
                    followers = [
                        (_serialize_identity(r), *r.results[slot], marks.hash_verdicts(r.content))
                        for r in continuation.following_records
                    ]
                    text += repr([continuation.drops_first_event, followers])
            entries[table_name].append(ShardEntry(_hash_text(text), record, slot, continuation))
    return entries


def _serialize_identity(record: VideoRecord) -> str:
    start = str(round(record.start * 1e6))
    return "\0".join((record.video, record.camera, record.source, record.content, start))


def _hash_text(text: str) -> str:
    return blake2b(text.encode(), digest_size=8).hexdigest()


def _build_video_row(record: VideoRecord) -> dict[str, Any]:
    return {
        **(serialize_media(record.media) if record.media else _NO_MEDIA),
        "video": record.video,
        "camera": record.camera,
        "source": record.source,
        "status": record.status,
        "error": record.error,
        "start_utc": round(record.start * 1e6),
        "time_source": record.time_source,
        "is_start_plausible": is_plausible_timestamp(record.start),
        "has_footage": record.has_footage,
        "content": record.content or None,
    }
