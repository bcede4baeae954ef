"""Published tables: Parquet data sets of shards with fixed names, each replaced by one rename.

A shard's footer lists the fingerprints of its contents, so that a stale shard is detected without
reading its rows.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

from storage.errors import NightsiftError, translate_read_errors
from storage.fs.parquet_io import conform_to_schema, open_parquet, read_parquet_metadata
from storage.fs.paths import list_files
from storage.store.layout import FORMAT_VERSION, Store

T = TypeVar("T")

_SHARD_NAME = re.compile(r"[^./][^/]*\.parquet")
_ROW_GROUP_ROWS = 100_000
_MAX_BATCH_ITEMS = 1_000


class CorruptShardError(NightsiftError):
    """A table's shard is missing, truncated or fails a checksum."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.path = path

    def __str__(self) -> str:
        return f"{self.path} is corrupt: `nightsift verify` or the next run rebuilds it"


_translate_errors = partial(
    translate_read_errors, CorruptShardError, (TypeError, pa.ArrowNotImplementedError)
)


@dataclass(frozen=True)
class ShardedTable:
    """One published table of a store."""

    store: Store
    name: str
    schema: pa.Schema

    def get_shard_path(self, shard: str) -> Path:
        """Return the path of `shard`, whether or not it exists."""
        return self.store.tables_directory / self.name / f"{shard}.parquet"

    def list_shards(self) -> list[str]:
        """Return the sorted names of the existing shards."""
        names = list_files(self.store.tables_directory / self.name)
        return sorted(
            name.removesuffix(".parquet") for name in names if _SHARD_NAME.fullmatch(name)
        )

    def read_fingerprints(self, shard: str) -> set[str] | None:
        """Return the fingerprints in the footer, or None if `shard` is missing or corrupt."""
        try:
            with _translate_errors(path := self.get_shard_path(shard)):
                metadata = read_parquet_metadata(path)
                fingerprints = set(json.loads(metadata.metadata[b"stamps"]))
        except CorruptShardError:
            return None
        has_all_columns = metadata.schema.to_arrow_schema().names == self.schema.names
        return fingerprints if has_all_columns else {"other columns"}  # so that it is rewritten

    def iter_row_groups(self, shard: str) -> Iterator[pa.Table]:
        """Yield the row groups of `shard`. Raise CorruptShardError if one is unreadable."""
        path = self.get_shard_path(shard)
        with _translate_errors(path), open_parquet(path) as file:
            for group_index in range(file.num_row_groups):
                yield conform_to_schema(file.read_row_group(group_index), self.schema)

    def select_rows(self, shard: str, columns: list[str], filters: list[Any]) -> pa.Table:
        """Return some columns of the rows that match `filters`, reading only their row groups."""
        path = self.get_shard_path(shard)
        with _translate_errors(path), path.open("rb") as file:
            return pq.read_table(
                file,
                columns=columns,
                filters=filters,
                use_threads=False,
                page_checksum_verification=True,
            )

    def iter_readable_row_groups(self, shard: str) -> Iterator[pa.Table]:
        """Yield the row groups of a shard that are readable, which may be none."""
        path = self.get_shard_path(shard)
        with suppress(CorruptShardError), _translate_errors(path), open_parquet(path) as file:
            for group_index in range(file.num_row_groups):
                with suppress(CorruptShardError), _translate_errors(path):
                    yield conform_to_schema(file.read_row_group(group_index), self.schema)

    def iter_all_row_groups(self) -> Iterator[pa.Table]:
        """Yield the row groups of every shard."""
        for shard in self.list_shards():
            yield from self.iter_row_groups(shard)

    def count_rows(self) -> int:
        """Return the table's row count, from the shards' footers."""
        paths = map(self.get_shard_path, self.list_shards())
        return sum(read_parquet_metadata(path).num_rows for path in paths)

    def write_temporary_shard(self, batches: Iterable[pa.Table], fingerprints: set[str]) -> Path:
        """Write a shard and return its temporary path. `fingerprints` is read after `batches`."""
        temporary_path = self.store.make_temporary_path()
        with pq.ParquetWriter(
            temporary_path, self.schema, compression="zstd", write_page_checksum=True
        ) as writer:
            for row_group in batch_by_row_count(filter(len, batches), len):
                writer.write_table(pa.concat_tables(row_group))
            writer.add_key_value_metadata(
                {"stamps": json.dumps(sorted(fingerprints)), "format": str(FORMAT_VERSION)}
            )
        return temporary_path


def batch_by_row_count(
    items: Iterable[T], count_rows: Callable[[T], int], row_limit: int = _ROW_GROUP_ROWS
) -> Iterator[list[T]]:
    """Yield `items` in lists, each ending once it has `row_limit` rows or _MAX_BATCH_ITEMS."""
    batch: list[T] = []
    row_count = 0
    for item in items:
        batch.append(item)
        row_count += count_rows(item)
        if row_count >= row_limit or len(batch) >= _MAX_BATCH_ITEMS:
            yield batch
            batch, row_count = [], 0
    if batch:
        yield batch
