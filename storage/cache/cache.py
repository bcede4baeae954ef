"""Immutable cache files, named by their recipe and the content hash of their video.

    cache/STAGE/RECIPE_KEY/recipe.json
    cache/STAGE/RECIPE_KEY/CONTENT_HASH.h5 or .parquet

The directory listing is the only index, so no index can be stale.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache, cached_property, partial
from importlib import metadata
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from storage.cache.deduplication import ROW_INDEX_SUFFIX, DeduplicatedArray, RowDeduplicator
from storage.cache.precision import record_precision
from storage.errors import translate_read_errors
from storage.fs.parquet_io import open_parquet
from storage.fs.paths import is_remote, list_directories, list_file_names, list_files, read_file
from storage.hashing import hash_json
from storage.store.layout import FORMAT_VERSION, Store

Recipe = Mapping[str, Any]  # "stage.setting" -> value, for a stage and its upstream stages

_INTEGRITY_CHECK_BATCH_SIZE = 128
_USAGE_SAMPLE_SIZE = 2000
_LIBRARIES = ("nightsift", "av", "torch", "transformers")
_BUFFER_BYTES = 1 << 20
_CHUNK_BYTES = 1 << 16
_GZIP_FILTERS = {"compression": "gzip", "compression_opts": 6, "shuffle": True}


class CorruptFileError(Exception):
    """A cache file is missing, truncated or fails its checksum."""

    def __init__(self, path: Path) -> None:
        super().__init__(f"the cache file {path} is corrupt")
        self.path = path

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.path,)


_translate_errors = partial(translate_read_errors, CorruptFileError, (RuntimeError,))


@dataclass(frozen=True)
class Cache:
    """The outputs of one stage with one recipe: a file for each content hash."""

    store: Store
    stage: str
    recipe: Recipe
    suffix: Literal[".h5", ".parquet"]

    @cached_property
    def key(self) -> str:
        """The hash of the stage name and the recipe."""
        return hash_json([self.stage, self.recipe])

    @cached_property
    def directory(self) -> Path:
        """The directory of this cache's files."""
        return get_cache_directory(self.store, self.stage, self.key)

    def get_path(self, content_hash: str) -> Path:
        """Return the path of the file for `content_hash`, whether or not it exists."""
        return self.directory / (content_hash + self.suffix)

    def list_content_hashes(self) -> set[str]:
        """Return the content hashes that have a file."""
        names = list_file_names(self.directory)
        return {name.removesuffix(self.suffix) for name in names if name.endswith(self.suffix)}

    def list_other_recipes(self) -> list["Cache"]:
        """Return the same stage's caches under other recipes."""
        return [
            Cache(self.store, self.stage, recipe, self.suffix)
            for directory in list_directories(self.directory.parent)
            if directory.name != self.key and (recipe := read_recipe(directory))
        ]

    def is_readable(self, content_hash: str) -> bool:
        """Return whether the file for `content_hash` exists and can be opened."""
        try:
            with self.open_columns(content_hash):
                return True
        except CorruptFileError:
            return False

    @contextmanager
    def open_columns(self, content_hash: str) -> Iterator[Mapping[str, Any]]:
        """Yield the file's arrays by name. HDF5 arrays are read as they are sliced.

        A Parquet column that holds a null is a masked array.
        """
        path = self.get_path(content_hash)
        if self.suffix == ".parquet":
            table = read_table(path)
            yield {name: _to_numpy(table[name]) for name in table.column_names}
            return
        with open_arrays(self.store, path) as arrays:
            yield arrays

    def write_table(self, content_hash: str, table: pa.Table) -> None:
        """Atomically write `table` as the Parquet file for `content_hash`."""
        with self.store.atomic_write(self.get_path(content_hash)) as temporary_path:
            table = table.replace_schema_metadata({"nightsift": self.serialize_provenance()})
            pq.write_table(table, temporary_path, compression="zstd", write_page_checksum=True)
            self.write_recipe()

    def serialize_provenance(self, precision: str | None = None) -> str:
        """Return the JSON that each file embeds: format, stage, recipe, libraries, precision."""
        provenance = {"format": FORMAT_VERSION, "stage": self.stage, "recipe": self.recipe}
        return json.dumps(
            provenance | {"libraries": _get_library_versions(), "precision": precision}
        )

    def write_recipe(self) -> None:
        """Write recipe.json, unless it exists."""
        path = self.directory / "recipe.json"
        if not path.exists():
            self.store.write_file(path, json.dumps(self.recipe, indent=2).encode())


class ArrayWriter:
    """Appends rows to the arrays of one HDF5 cache file, in bounded memory."""

    def __init__(
        self,
        cache: Cache,
        content_hash: str,
        is_compressed: bool = False,
        precision: str | None = None,
    ) -> None:
        """`precision` is that of the stage's model, if it has one."""
        self._cache, self._content_hash, self._precision = cache, content_hash, precision
        self._filters = _GZIP_FILTERS if is_compressed else {}
        self._temporary_path = cache.store.make_temporary_path()
        self._buffer: dict[str, list[NDArray[Any]]] = defaultdict(list)
        self._buffered_bytes = 0
        self._is_created = False
        self._deduplicators: dict[str, RowDeduplicator] = defaultdict(RowDeduplicator)

    def append(self, rows: Mapping[str, NDArray[Any]]) -> None:
        """Append each array of `rows` to the array of the same name."""
        for name, block in rows.items():
            values = self._deduplicators[name].deduplicate_rows(block)
            self._buffer[name].append(values)
            self._buffered_bytes += values.nbytes
        if self._buffered_bytes >= _BUFFER_BYTES:
            self._flush()

    def commit(self) -> None:
        """Flush the buffered rows, and move the file into the cache."""
        for name, deduplicator in self._deduplicators.items():
            if (row_indices := deduplicator.get_row_indices()) is not None:
                self._buffer[name + ROW_INDEX_SUFFIX].append(row_indices)
        self._flush()
        self._cache.write_recipe()
        if self._precision:
            record_precision(
                self._cache.store, self._cache.key, self._content_hash, self._precision
            )
        self._cache.store.commit_file(
            self._temporary_path, self._cache.get_path(self._content_hash)
        )

    def discard(self) -> None:
        """Delete the uncommitted file."""
        self._temporary_path.unlink(missing_ok=True)

    def _flush(self) -> None:
        import h5py

        # Mode "a" would recreate a file that a later run deleted, with only the last rows.
        with h5py.File(
            self._temporary_path, "r+" if self._is_created else "w", locking=False
        ) as file:
            if not self._is_created:
                self._is_created = True
                file.attrs["nightsift"] = self._cache.serialize_provenance(self._precision)
            for name, blocks in self._buffer.items():
                values = np.concatenate(blocks)
                if not len(values):
                    continue
                if name in file:
                    stored_count = len(file[name])
                    file[name].resize(stored_count + len(values), axis=0)
                    file[name][stored_count:] = values
                else:
                    row_shape = values.shape[1:]
                    chunk_row_count = min(len(values), _CHUNK_BYTES // values[0].nbytes)
                    file.create_dataset(
                        name,
                        data=values,
                        maxshape=(None, *row_shape),
                        chunks=(max(chunk_row_count, 1), *row_shape),
                        fletcher32=True,
                        **self._filters,
                    )
        self._buffer.clear()
        self._buffered_bytes = 0


def get_cache_directory(store: Store, stage: str, key: str) -> Path:
    """Return the directory of the recipe `key` of `stage`."""
    return store.cache_directory / stage / key


def list_cache_directories(store: Store) -> list[Path]:
    """Return the directory of every recipe, without listing the files in a bucket."""
    return [
        path
        for stage in list_directories(store.cache_directory)
        for path in list_directories(stage)
    ]


def compute_cache_usage(store: Store) -> dict[str, dict[str, int]]:
    """Return the recipe, file and byte counts of each stage.

    The byte count of a large local directory is estimated from a sample.
    """
    usage: dict[str, dict[str, int]] = {}
    for directory in list_cache_directories(store):
        if is_remote(directory):
            names = list(sample := list_files(directory))
        else:  # names are hashes, so the first ones are an unbiased sample
            names = sorted(list_file_names(directory))
            sample = list_files(directory, names[:_USAGE_SAMPLE_SIZE])
        sizes = [info.size for name, info in sample.items() if name != "recipe.json"]
        file_count = len(names) - ("recipe.json" in names)
        stage_usage = usage.setdefault(
            directory.parent.name, {"recipes": 0, "files": 0, "bytes": 0}
        )
        stage_usage["recipes"] += 1
        stage_usage["files"] += file_count
        stage_usage["bytes"] += sum(sizes) * file_count // max(len(sizes), 1)
        stage_usage["is_estimate"] = (
            stage_usage.get("is_estimate", False) or len(sizes) < file_count
        )
    return usage


def read_recipe(directory: Path) -> Recipe | None:
    """Return the recipe of a cache directory, or None if recipe.json is missing or corrupt."""
    try:
        return dict(json.loads(read_file(directory / "recipe.json")))
    except (FileNotFoundError, ValueError):
        return None


def read_embedded_recipe(store: Store, path: Path) -> Recipe | None:
    """Return the recipe that a cache file records, or None if the file is corrupt."""
    import h5py

    with (
        suppress(CorruptFileError),
        _translate_errors(path),
        store.fetch_local_copy(path) as local_path,
    ):
        if path.suffix == ".parquet":
            return dict(json.loads(pq.read_schema(local_path).metadata[b"nightsift"])["recipe"])
        with h5py.File(local_path, "r", locking=False) as file:
            return dict(json.loads(file.attrs["nightsift"])["recipe"])
    return None


def read_table(path: Path) -> pa.Table:
    """Return the rows of a Parquet cache file. Raise CorruptFileError if it is unreadable."""
    with _translate_errors(path), open_parquet(path) as file:
        return file.read(use_threads=False)


@contextmanager
def open_arrays(store: Store, path: Path) -> Iterator[Mapping[str, Any]]:
    """Yield the arrays of an HDF5 cache file by name. Each is read when it is sliced."""
    import h5py

    with ExitStack() as stack:
        with _translate_errors(path):
            local_path = stack.enter_context(store.fetch_local_copy(path))
            # The file never changes, and HDF5's locks fail on NFS.
            file = stack.enter_context(h5py.File(local_path, "r", locking=False))
            arrays: dict[str, Any] = {name: _StoredArray(path, file, name) for name in file}
        for index_name in [name for name in arrays if name.endswith(ROW_INDEX_SUFFIX)]:
            name = index_name.removesuffix(ROW_INDEX_SUFFIX)
            arrays[name] = DeduplicatedArray(arrays[name], arrays.pop(index_name)[:])
        yield arrays


def passes_integrity_check(store: Store, path: Path) -> bool:
    """Read the entire file, and return whether all its checksums are valid."""
    try:
        if path.suffix == ".h5":
            with open_arrays(store, path) as arrays:
                for array in arrays.values():
                    for start in range(0, len(array), _INTEGRITY_CHECK_BATCH_SIZE):
                        array[start : start + _INTEGRITY_CHECK_BATCH_SIZE]
        elif path.suffix == ".json":
            return read_recipe(path.parent) is not None
        else:
            with _translate_errors(path), open_parquet(path) as file:
                for group_index in range(file.num_row_groups):
                    file.read_row_group(group_index, use_threads=False)
    except CorruptFileError:
        return False
    return True


def _to_numpy(column: pa.ChunkedArray) -> NDArray[Any]:
    if not column.null_count:
        return np.asarray(column.to_numpy())
    mask = column.is_null().to_numpy()
    if pa.types.is_integer(column.type) or pa.types.is_boolean(column.type):
        column = column.fill_null(pa.scalar(0).cast(column.type))  # or the dtype would change
    return np.ma.MaskedArray(column.to_numpy(), mask)


class _StoredArray:
    """An HDF5 dataset that raises CorruptFileError for a failed read."""

    def __init__(self, path: Path, file: Any, name: str) -> None:
        self._path, self._file, self._name = path, file, name

    @cached_property
    def _dataset(self) -> Any:
        with _translate_errors(self._path):
            return self._file[self._name]

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, rows: Any) -> NDArray[Any]:
        with _translate_errors(self._path):
            return np.asarray(self._dataset[rows])


@cache
def _get_library_versions() -> dict[str, str]:
    return {
        library.name: library.version
        for name in _LIBRARIES
        for library in metadata.distributions(name=name)
    }
