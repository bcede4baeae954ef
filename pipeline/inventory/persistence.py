"""Reading and writing the inventory, the forgotten files and cached metadata."""

import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import islice, pairwise
from operator import attrgetter
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pipeline.inventory.record import Inventory, OutputReference, VideoRecord
from stages.core.types import VideoMetadata
from storage.cache.cache import Cache, CorruptFileError, read_table
from storage.errors import NightsiftError
from storage.fs.paths import path_exists
from storage.store.layout import Store

MEDIA_SCHEMA = pa.schema(
    [
        ("status", pa.string()),
        ("error", pa.string()),
        ("frames", pa.int64()),
        ("duration_s", pa.float64()),
        ("width", pa.int32()),
        ("height", pa.int32()),
        ("dead_s", pa.float64()),
        ("lost_s", pa.float64()),
        ("fingerprint", pa.string()),
    ]
)
_MEDIA_NAMES = MEDIA_SCHEMA.names
_SCHEMA = pa.schema(
    [
        ("video", pa.string()),
        ("size", pa.int64()),
        ("modified_ns", pa.int64()),
        ("first_modified", pa.float64()),
        ("content", pa.string()),
        ("camera", pa.string()),
        ("named_start", pa.float64()),
        ("header_start", pa.float64()),
        ("header_duration_s", pa.float64()),
        ("has_footage", pa.bool_()),
        ("passing_error", pa.string()),
        ("media", pa.struct(MEDIA_SCHEMA)),
        ("results", pa.map_(pa.string(), pa.list_(pa.string()))),
        ("source", pa.string()),
        ("checksum", pa.string()),
        ("images_fps", pa.float64()),
        ("replaced", pa.list_(pa.string())),
        ("left_bucket", pa.bool_()),
        ("is_new", pa.bool_()),
    ]
)
_BATCH_RECORDS = 8192


def read_inventory_table(store: Store) -> pa.Table:
    """Return the first readable copy. Raise CorruptFileError if there is none."""
    primary, backup = store.inventory_copy_paths
    with suppress(CorruptFileError):
        return read_table(primary)
    return read_table(backup)


def load_inventory(store: Store) -> Inventory:
    """Return the stored records. Raise CorruptFileError if no copy is readable."""
    return {record.video: record for record in _parse_records(read_inventory_table(store))}


def save_inventory(store: Store, inventory: Inventory) -> None:
    """Write both copies of the inventory."""
    _write_records(store, store.inventory_copy_paths, inventory.values())


def load_forgotten(store: Store) -> list[VideoRecord]:
    """Return the records of the files that `forget` excludes from the store."""
    try:
        return (
            list(_parse_records(read_table(store.forgotten_path)))
            if path_exists(store.forgotten_path)
            else []
        )
    except CorruptFileError as error:
        raise NightsiftError(
            f"{store.forgotten_path} is damaged: restore it, "
            "or delete it to process those videos again"
        ) from error


def save_forgotten(store: Store, records: Collection[VideoRecord]) -> None:
    """Replace the list of forgotten files."""
    _write_records(store, [store.forgotten_path], records)


def serialize_media(media: VideoMetadata) -> dict[str, Any]:
    """Return the row of `media` in MEDIA_SCHEMA."""
    return {name: getattr(media, name) for name in _MEDIA_NAMES}


def read_media(cache: Cache, content_hash: str) -> VideoMetadata | None:
    """Return a video's cached metadata, or None if the file is corrupt."""
    try:
        return VideoMetadata(**read_table(cache.get_path(content_hash)).to_pylist()[0])
    except CorruptFileError:
        return None


def write_media(cache: Cache, content_hash: str, media: VideoMetadata) -> None:
    """Cache a video's metadata."""
    cache.write_table(content_hash, pa.Table.from_pylist([serialize_media(media)], MEDIA_SCHEMA))


def _write_records(store: Store, paths: Sequence[Path], records: Collection[VideoRecord]) -> None:
    remaining, buffer = iter(records), pa.BufferOutputStream()
    with pq.ParquetWriter(buffer, _SCHEMA, compression="zstd", write_page_checksum=True) as file:
        while batch := list(islice(remaining, _BATCH_RECORDS)):
            columns = {name: list(map(attrgetter(name), batch)) for name in _SCHEMA.names}
            columns["media"] = [media and serialize_media(media) for media in columns["media"]]
            file.write_table(pa.table(columns, _SCHEMA))
    data = buffer.getvalue().to_pybytes()
    for path in paths:
        store.write_file(path, data)


def _parse_records(table: pa.Table) -> Iterator[VideoRecord]:
    """Records share one copy of equal references and strings, to save memory."""
    for batch in table.to_batches(_BATCH_RECORDS):
        plain = batch.drop_columns("results")
        for row, results in zip(plain.to_pylist(), _parse_results(batch["results"]), strict=True):
            row["media"] = row["media"] and VideoMetadata(**row["media"])
            row["replaced"] = row.get("replaced") or ()
            for name in row.keys() & {"content", "camera", "source"}:
                row[name] = sys.intern(row[name])
            yield VideoRecord(**row, results=results)


def _parse_results(column: pa.MapArray) -> Iterator[dict[str, OutputReference]]:
    offsets = column.offsets.to_pylist()
    first, last = offsets[0], offsets[-1]
    parts = pc.binary_join(column.items[first:last], "\n")
    joined = pc.binary_join_element_wise(column.keys[first:last], parts, "\n").dictionary_encode()
    texts = (text.split("\n") for text in joined.dictionary.to_pylist())
    distinct = [(sys.intern(slot), OutputReference(*result)) for slot, *result in texts]
    pairs = [distinct[index] for index in joined.indices.to_numpy().tolist()]
    return (dict(pairs[start - first : end - first]) for start, end in pairwise(offsets))
