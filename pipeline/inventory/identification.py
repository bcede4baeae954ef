"""Reading the header and content hash of files that the inventory does not know."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from pipeline.common.deadline import Deadline
from pipeline.common.progress import Progress
from pipeline.config.selection import Selector
from pipeline.inventory.record import VideoRecord
from storage.archive.file import ArchiveFile

_READER_COUNT = 4
_BATCH_SIZE = 64


class FileIdentifier:
    """Collects the videos that change while they are read in `incomplete`."""

    def __init__(self, stored: Sequence[VideoRecord], selector: Selector, hash_all: bool) -> None:
        self._selector, self._hash_all = selector, hash_all
        self._sizes = {record.size for record in stored}
        self._content_hashes = {record.content for record in stored}
        self._match_keys = {(record.size, _get_match_key(record)) for record in stored}
        self._bucket_sizes = {r.size for r in stored if r.checksum or r.left_bucket}
        self.incomplete: set[str] = set()

    def identify_files(
        self,
        pairs: Sequence[tuple[VideoRecord, ArchiveFile]],
        progress: Progress,
        deadline: Deadline,
    ) -> Iterator[VideoRecord | None]:
        """Yield each completed record, or None if it is unselected or incomplete.

        This stops halfway to `deadline`, which leaves the other half for computing.
        """
        stop_at = (time.time() + deadline.stop_at) / 2
        progress.start_phase("Reading new files", sum(record.size for record, _ in pairs))
        completed_bytes = 0
        pool = ThreadPoolExecutor(_READER_COUNT)
        try:
            for first in range(0, len(pairs), _BATCH_SIZE):
                records, files = zip(*pairs[first : first + _BATCH_SIZE], strict=True)
                results = pool.map(self._identify_file, records, files)
                for file, record in zip(files, results, strict=True):
                    yield record
                    progress.set_completed(completed_bytes := completed_bytes + file.size)
                    if time.time() > stop_at:
                        return
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _identify_file(self, record: VideoRecord, file: ArchiveFile) -> VideoRecord | None:
        try:
            record = _read_header(record, file)
            if self._is_selected(record):
                hashed = self._hash_content(record, file)
                if not file.is_unchanged():
                    self.incomplete.add(record.video)
                    return None
                record = hashed
        except OSError as error:
            record = replace(record, passing_error=f"could not be read: {error.strerror or error}")
        except MemoryError:
            record = replace(record, passing_error="could not be read: out of memory")
        return record if self._is_selected(record) else None

    def _is_selected(self, record: VideoRecord) -> bool:
        return self._selector.matches(record.video, record.camera, record.start)

    def _hash_content(self, record: VideoRecord, file: ArchiveFile) -> VideoRecord:
        """Local files and bucket objects hash differently, so a likely match tries both ways."""
        if not (self._hash_all or record.size in self._sizes):
            return replace(record, content=f"unread:{record.video}")
        content_hash = file.compute_content_hash()
        if content_hash not in self._content_hashes:
            keys = {(record.size, _get_file_name(record)), (record.size, _get_match_key(record))}
            if file.has_checksums and keys & self._match_keys:
                if (byte_hash := file.hash_bytes()) in self._content_hashes:
                    content_hash = byte_hash
            elif record.size in self._bucket_sizes and not (file.remote_location or file.images):
                for stored in self._content_hashes.intersection(file.iter_bucket_content_hashes()):
                    return replace(record, content=stored, left_bucket=True)
        return replace(record, content=content_hash)


def _read_header(record: VideoRecord, file: ArchiveFile) -> VideoRecord:
    if file.images:
        return replace(record, header_duration_s=len(file.images) / file.fps)
    from stages.video.decoding.container import read_header

    with file.open() as opened:
        header = read_header(opened)
    return replace(record, header_start=header.creation_time, header_duration_s=header.duration_s)


def _get_match_key(record: VideoRecord) -> str:
    return (not record.images_fps and record.checksum) or _get_file_name(record)


def _get_file_name(record: VideoRecord) -> str:
    return record.path.rpartition("/")[2]
