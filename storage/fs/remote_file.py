"""Read remote objects without downloading a byte range twice.

A run creates a spool directory on its host. The ranges that its processes download stay there
until the run ends, up to a limit. Other hosts have no spool directory, and store nothing.
"""

import errno
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from storage.fs.atomic import atomic_output_file
from storage.fs.paths import translate_remote_errors
from storage.fs.seekable_reader import SeekableReader

HEAD_BYTES = 1 << 16
_MAX_REQUEST_BYTES = 1 << 23
_MEMORY_CACHE_BYTES = 1 << 24
_SPOOL_BYTES_PER_PROCESS = 1 << 29
_reserved_bytes_by_run: Counter[tuple[Path, int]] = Counter()


def create_spool(spool_directory: Path) -> None:
    """Create the spool directory, with a marker file whose modification time identifies the run."""
    spool_directory.mkdir(parents=True, exist_ok=True)
    (spool_directory / "run").touch()


def reserve_spool_bytes(spool_directory: Path, size: int) -> bool:
    """Reserve `size` bytes of this process's quota. Return False if they cannot be spooled."""
    try:
        run_key = spool_directory, (spool_directory / "run").stat().st_mtime_ns
    except OSError:
        return False
    if _reserved_bytes_by_run[run_key] + size > _SPOOL_BYTES_PER_PROCESS:
        return False
    _reserved_bytes_by_run[run_key] += size
    return True


class RemoteFile(SeekableReader):
    """A remote object whose requests start small, for headers, and double on sequential reads.

    fsspec's `blockcache` cannot replace this. It saves the list of cached blocks only when a file
    is closed, so processes that overlap, or follow a killed one, download blocks again. It also
    has no size limit, and its block size is fixed.
    """

    def __init__(self, root: Path, key: str, size: int, chunk_directory: Path | None) -> None:
        """`chunk_directory` is in the spool, and holds a file named START-END for each request."""
        super().__init__(size)
        self.name, self._root, self._chunk_directory = key, root, chunk_directory
        self._chunks: dict[int, bytes] = {}  # the latest, by offset, as demuxers seek backward
        self._request_bytes, self._request_end = HEAD_BYTES, -1

    def readinto(self, buffer: Any) -> int:
        """Copy from one chunk into `buffer`, and return the byte count."""
        if self._position >= self._size:
            return 0
        start = self._load_chunk(self._position)
        data = memoryview(self._chunks[start])[self._position - start :][: len(buffer)]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _load_chunk(self, position: int) -> int:
        """Put the chunk that contains `position` in `_chunks`, and return its offset."""
        for start, data in self._chunks.items():
            if 0 <= position - start < len(data):
                return start
        while sum(map(len, self._chunks.values())) > _MEMORY_CACHE_BYTES:
            del self._chunks[next(iter(self._chunks))]
        start, data = self._fetch_chunk(position)
        self._chunks[start], self._request_end = data, start + len(data)
        return start

    def _fetch_chunk(self, position: int) -> tuple[int, bytes]:
        """Return the offset and data of a chunk that contains `position`, spooled or downloaded."""
        doubled_bytes = min(2 * self._request_bytes, _MAX_REQUEST_BYTES)
        self._request_bytes = doubled_bytes if position == self._request_end else HEAD_BYTES
        later_starts = (start for start in self._chunks if start > position)
        end = min(position + self._request_bytes, self._size, *later_starts)
        for path in self._chunk_directory.glob("*-*") if self._chunk_directory else ():
            chunk_start, chunk_end = map(int, path.name.split("-"))
            if chunk_start <= position < chunk_end:
                with suppress(FileNotFoundError):  # the run that spooled it has just ended
                    return chunk_start, path.read_bytes()
            elif position < chunk_start:
                end = min(end, chunk_start)
        with translate_remote_errors(self._root) as remote:
            data = remote.fs.cat_file(self.name, start=position, end=end)
        if len(data) != end - position:
            raise OSError(errno.EIO, "the object changed while it was being read")
        self._spool_chunk(f"{position}-{end}", data)
        return position, data

    def _spool_chunk(self, name: str, data: bytes) -> None:
        directory = self._chunk_directory
        if directory and reserve_spool_bytes(directory.parent, len(data)):
            with suppress(OSError):  # a full disk must not fail the video
                directory.mkdir(exist_ok=True)
                with atomic_output_file(directory / name) as temporary_path:
                    temporary_path.write_bytes(data)
