"""Read local and remote Parquet files."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from storage.fs.paths import is_remote, read_file, translate_remote_errors

_FOOTER_BYTES = 1 << 16


def open_parquet(path: Path) -> pq.ParquetFile:
    """Open `path` with checksum verification. A remote file is downloaded in one request."""
    source = pa.BufferReader(read_file(path)) if is_remote(path) else path
    return pq.ParquetFile(source, page_checksum_verification=True)


def read_parquet_metadata(path: Path) -> pq.FileMetaData:
    """Return the footer of `path`, without downloading its rows."""
    if not is_remote(path):
        return pq.read_metadata(path)
    with translate_remote_errors(path) as remote:
        tail = remote.fs.cat_file(remote.path, start=-_FOOTER_BYTES)
        if (size := int.from_bytes(tail[-8:-4], "little") + 8) > len(tail) == _FOOTER_BYTES:
            tail = remote.fs.cat_file(remote.path, start=-size)
    return pq.read_metadata(pa.BufferReader(tail))


def conform_to_schema(rows: pa.Table, schema: pa.Schema) -> pa.Table:
    """Return `rows` with `schema`. Columns that an earlier version did not write are null."""
    if rows.schema == schema:
        return rows
    names = set(rows.column_names)
    columns = [
        rows[field.name] if field.name in names else pa.nulls(len(rows), field.type)
        for field in schema
    ]
    return pa.table(columns, schema=schema)
