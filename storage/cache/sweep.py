"""Enumerate and delete the cache files of a store."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from storage.cache.cache import Recipe, list_cache_directories, read_recipe
from storage.fs.paths import FileInfo, list_file_names, list_files
from storage.store.layout import CAMERA_FILE_STEM, Store


@dataclass(frozen=True)
class CacheDirectory:
    """The files of one stage and recipe, whether or not the current settings use them."""

    path: Path

    @property
    def stage(self) -> str:
        """The name of the stage."""
        return self.path.parent.name

    @cached_property
    def recipe(self) -> Recipe | None:
        """The recipe, or None if recipe.json is missing or corrupt."""
        return read_recipe(self.path)

    def list_cache_files(self) -> list[str]:
        """Return the names of the HDF5 and Parquet files."""
        return [name for name in list_file_names(self.path) if name.endswith((".h5", ".parquet"))]

    def list_video_files(self) -> dict[str, str]:
        """Return the name of each video's file, by content hash."""
        names_by_hash = {name.partition(".")[0]: name for name in self.list_cache_files()}
        names_by_hash.pop(CAMERA_FILE_STEM, None)
        return names_by_hash


def iter_cache_directories(store: Store) -> Iterator[CacheDirectory]:
    """Yield the directory of every stage and recipe."""
    return map(CacheDirectory, list_cache_directories(store))


class FileDeleter:
    """Deletes files and totals them in `by_kind`. With `deletes=False`, it only totals them."""

    def __init__(self, store: Store, *, deletes: bool = True, search_stage: str) -> None:
        """`search_stage` is the name of the stage whose features the search index copies."""
        self._store, self._should_delete, self._search_stage = store, deletes, search_stage
        self.by_kind: dict[str, dict[str, int]] = {}

    def get_totals(self) -> dict[str, int]:
        """Return the file count and byte count over all kinds."""
        subtotals = self.by_kind.values()
        return {key: sum(subtotal[key] for subtotal in subtotals) for key in ("files", "bytes")}

    def delete_files(self, kind: str, directory: Path, names: Iterable[str]) -> None:
        """Delete those of `names` that exist in `directory`, and count them under `kind`."""
        if selected_names := set(names):
            for name, info in list_files(directory, selected_names).items():
                self._count_file(kind, info)
                if self._should_delete:
                    self._store.remove_file(directory / name)

    def delete_directory(self, kind: str, directory: Path) -> None:
        """Delete `directory` recursively, and count its files under `kind`."""
        for info in list_files(directory).values():
            self._count_file(kind, info)
        if self._should_delete:
            self._store.remove_directory(directory)

    def delete_cache_files(self, directory: CacheDirectory, names: list[str]) -> None:
        """Delete `names`, the search index that copies them, and `directory` if none remain."""
        # The index is deleted first, so that an interruption leaves no copy of deleted features.
        if names and directory.stage == self._search_stage and "search" not in self.by_kind:
            self.delete_directory("search", self._store.search_directory)
        self.delete_files(directory.stage, directory.path, names)
        if names and self._should_delete and not directory.list_cache_files():
            self._store.remove_directory(directory.path)

    def _count_file(self, kind: str, info: FileInfo) -> None:
        totals = self.by_kind.setdefault(kind, {"files": 0, "bytes": 0})
        totals["files"] += 1
        totals["bytes"] += info.size
