"""Read-only access to one video of an archive."""

import errno
import io
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import BinaryIO, cast

from storage.archive.fragments import FragmentFile, is_initialization_segment
from storage.fs.paths import FileInfo, resolve_path, translate_remote_errors
from storage.fs.remote_file import HEAD_BYTES, RemoteFile
from storage.hashing import compute_bucket_checksums, hash_bytes, hash_json, hash_stream

FileSignature = tuple[int, int, str]  # size, time and checksum: if equal, so is the content

_resolve_root = cache(resolve_path)


@dataclass(frozen=True, slots=True)
class RemoteLocation:
    """The URL of a remote archive, and its local spool."""

    url: str
    spool_directory: str = ""  # holds downloaded ranges, if it exists on this host


@dataclass(frozen=True, slots=True)
class ArchiveFile:
    """A file, or a directory of numbered images, with its metadata at listing time."""

    path: str
    size: int
    modified_ns: int
    checksum: str = ""  # the bucket's; for images, a hash of their signatures and `fps`
    remote_location: RemoteLocation | None = None
    images: tuple["ArchiveFile", ...] = ()  # in order
    fps: float = 0  # of the images
    is_fragment: bool = False  # an .m4s file, which is read after `initialization`
    # Of a fragment. It is in neither the signature nor the hash, because a recorder that
    # restarts rewrites it, which must not make the earlier fragments stale.
    initialization: "ArchiveFile | None" = None

    @property
    def signature(self) -> FileSignature:
        """The metadata that changes when the content does."""
        return self.size, self.modified_ns, self.checksum

    @property
    def has_checksums(self) -> bool:
        """Whether the server gave a checksum for the file, or for every image."""
        return all(part.checksum for part in self.images or (self,))

    def open(self) -> BinaryIO:
        """Open for demuxing: an .m4s fragment is preceded by its initialization segment."""
        if self.is_fragment:
            return self._open_fragment()
        if not self.remote_location:
            return Path(self.path).open("rb")
        url, spool_directory = self.remote_location.url, self.remote_location.spool_directory
        name = hash_json([url, self.path, self.signature])
        chunk_directory = Path(spool_directory, name) if spool_directory else None
        return io.BufferedReader(
            RemoteFile(_resolve_root(url), self.path, self.size, chunk_directory)
        )

    def _open_fragment(self) -> BinaryIO:
        with ExitStack() as stack:
            file = stack.enter_context(self._open_stored())
            is_self_initializing = file.read(8)[4:] == b"ftyp"
            file.seek(0)
            if not is_self_initializing:
                file = cast(BinaryIO, FragmentFile(self._read_initialization(), file))
            stack.pop_all()
            return file

    def read_bytes(self) -> bytes:
        """Return the stored bytes, without an initialization segment."""
        with self._open_stored() as file:
            return file.read()

    def _read_initialization(self) -> bytes:
        """Raise OSError if it is unusable, so that the next run retries the fragment."""
        if not self.initialization:
            cause = "the fragment's directory has no initialization segment, such as init.mp4"
            raise OSError(errno.ENODATA, cause)
        if not is_initialization_segment(data := self.initialization.read_bytes()):
            name = self.initialization.path.rpartition("/")[2]
            raise OSError(errno.ENODATA, f"the initialization segment {name} is incomplete")
        return data

    def _open_stored(self) -> BinaryIO:
        """Open the stored bytes, without an initialization segment."""
        return replace(self, is_fragment=False).open()

    def is_unchanged(self) -> bool:
        """Return whether the file still exists with the signature that was listed."""
        if self.images:
            return all(image.is_unchanged() for image in self.images)
        current = self.refresh_metadata()
        return current is not None and current.matches_signature(self.signature)

    def matches_signature(self, signature: FileSignature) -> bool:
        """Return whether `signature` equals this file's, within the timestamp resolution."""
        size, modified_ns, checksum = signature
        # A remote listing has milliseconds, which the metadata of a single object may lack.
        tolerance_ns = 10**9 if self.remote_location else 1
        is_same_time = abs(self.modified_ns - modified_ns) < tolerance_ns
        return is_same_time and (self.size, self.checksum) == (size, checksum)

    def refresh_metadata(self) -> "ArchiveFile | None":
        """Return a copy with the current metadata, or None if the file no longer exists."""
        try:
            if not self.remote_location:
                stat = Path(self.path).stat()
                return replace(self, size=stat.st_size, modified_ns=stat.st_mtime_ns)
            with translate_remote_errors(_resolve_root(self.remote_location.url)) as remote:
                info = FileInfo.from_fsspec_info(remote.fs.info(self.path))
            current = make_remote_archive_file(self.path, info, self.remote_location)
            return replace(
                current, is_fragment=self.is_fragment, initialization=self.initialization
            )
        except (FileNotFoundError, NotADirectoryError):
            return None

    def hash_bytes(self) -> str:
        """Return the hash of the stored bytes, or of the images and their frame rate."""
        if self.images:
            image_hashes = [image.hash_bytes() for image in self.images]
            return hash_bytes(repr([self.fps, image_hashes]).encode())
        with self._open_stored() as file:
            return hash_stream(file)

    def compute_content_hash(self) -> str:
        """Return `hash_bytes()` or, to avoid a download, a hash of the server's checksum."""
        parts = self.images or (self,)
        if not (self.size and self.has_checksums):
            return self.hash_bytes()
        # Some gateways give every object the same checksum, so the first bytes are hashed too.
        with parts[0]._open_stored() as file:
            head = file.read(HEAD_BYTES)
        checksums = [(part.size, part.checksum) for part in parts]
        return hash_bytes(repr([self.fps, checksums]).encode() + head)

    def iter_bucket_content_hashes(self) -> Iterator[str]:
        """Yield each content hash that this local file may have had in a bucket."""
        with self._open_stored() as file:
            for checksum in compute_bucket_checksums(file):
                yield replace(self, checksum=checksum).compute_content_hash()


def make_remote_archive_file(path: str, info: FileInfo, location: RemoteLocation) -> ArchiveFile:
    """Return the ArchiveFile of the object whose key is `path`."""
    return ArchiveFile(path, info.size, round(info.modified_s * 1e9), info.checksum, location)
