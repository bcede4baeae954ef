"""The files that hold marks. No run can recompute them, so each is stored twice.

    marks/CONTENT_HASH.json          the primary copy
    marks/backup/CONTENT_HASH.json   read if the primary copy is corrupt or missing

The primary copy changes last, so an interrupted write or deletion leaves it as it was.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Generic, TypeVar

from filelock import FileLock

from storage.errors import NightsiftError, format_error
from storage.fs.paths import list_file_names, read_optional_file, remove_file
from storage.store.layout import Store

T = TypeVar("T")

_FILE_NAME = re.compile(r"(?:backup/)?([^./][^/]*)\.json")


class MarkFiles(Generic[T]):
    """The mark files of a store. `parse` must raise ValueError for corrupt data."""

    def __init__(self, store: Store, parse: Callable[[bytes], T]) -> None:
        # A nested Store has separate temporary files, which a concurrent run does not delete.
        self._store = Store(store.marks_directory)
        self._parse = parse

    def list_content_hashes(self) -> set[str]:
        """Return the content hashes that have either copy. A failed listing raises OSError."""
        matches = map(_FILE_NAME.fullmatch, list_file_names(self._store.root))
        return {match[1] for match in matches if match}

    def get_paths(self, content_hash: str) -> tuple[Path, Path]:
        """Return the paths of the primary copy and the backup."""
        root = self._store.root
        return root / f"{content_hash}.json", root / "backup" / f"{content_hash}.json"

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Serialize this host's read-modify-write cycles."""
        with FileLock(self._store.make_temporary_path().with_name("lock")):
            yield

    def read(self, content_hash: str) -> T | None:
        """Return the first intact copy, parsed, or None if there is no copy."""
        data = self._read_intact_copy(content_hash)
        return None if data is None else self._parse(data)

    def write(self, content_hash: str, data: bytes) -> None:
        """Write `data` to the backup, then to the primary copy."""
        for path in reversed(self.get_paths(content_hash)):
            self._store.write_file(path, data)

    def delete(self, content_hash: str) -> None:
        """Delete the backup, then the primary copy."""
        for path in reversed(self.get_paths(content_hash)):
            remove_file(path)

    def repair(self, content_hash: str) -> list[Path]:
        """Rewrite each copy that differs from the first intact one, and return their paths."""
        paths = self.get_paths(content_hash)
        if read_optional_file(paths[0]) == read_optional_file(paths[1]):
            return []
        with self.acquire_lock():
            if (data := self._read_intact_copy(content_hash)) is None:
                return []
            stale_paths = [path for path in paths if read_optional_file(path) != data]
            for path in stale_paths:
                self._store.write_file(path, data)
        return stale_paths

    def _read_intact_copy(self, content_hash: str) -> bytes | None:
        errors = []
        for path in self.get_paths(content_hash):
            if (data := read_optional_file(path)) is not None:
                try:
                    self._parse(data)
                except ValueError as error:
                    errors.append(f"{path} is damaged ({format_error(error)})")
                else:
                    return data
        if errors:
            raise NightsiftError(
                f"{'; '.join(errors)}, and there is no intact copy: repair or delete it"
            )
        return None
