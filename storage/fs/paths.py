"""File operations on local paths and fsspec URLs. Local paths do not import fsspec."""

import errno
import os
import re
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from storage.errors import NightsiftError, UsageError, format_error

if TYPE_CHECKING:
    from upath import UPath

_CREDENTIALS = re.compile(r"://.*:.*@|https?://[^/]*@|://.*\?")  # a password, token or signature
_TIME_KEYS = ("LastModified", "last_modified", "mtime", "updated", "created")
_ARCHIVE_CLASSES = ("GLACIER", "DEEP_ARCHIVE")
_S3_ETAG = re.compile(r"[0-9a-f]{32}(-\d+)?")


@dataclass(frozen=True, slots=True)
class FileInfo:
    """A file in a listing."""

    size: int
    modified_s: float
    checksum: str = ""  # the server's checksum of the content
    is_archived: bool = False  # its storage class needs a restore request before a read

    @classmethod
    def from_fsspec_info(cls, info: Mapping[str, Any]) -> "FileInfo":
        """Convert an entry of fsspec's `info` or `ls`."""
        modified = next((info[key] for key in _TIME_KEYS if info.get(key)), 0)
        if isinstance(modified, str):
            modified = datetime.fromisoformat(modified)
        modified_s = modified.timestamp() if isinstance(modified, datetime) else modified
        # Other servers' ETags are made of a time and a size, which two files can share.
        etag = (info.get("ETag") or "").strip('"')
        checksum = etag if _S3_ETAG.fullmatch(etag) else info.get("md5Hash", "")
        is_archived = info.get("StorageClass") in _ARCHIVE_CLASSES
        return cls(info["size"] or 0, modified_s, checksum, is_archived)


def validate_no_credentials(location: str) -> None:
    """Raise UsageError if `location` is a URL with a password, token or query."""
    if _CREDENTIALS.search(location):
        raise UsageError(
            "a URL must contain no password and no ?query, because it is logged and stored: "
            "set credentials in the environment or in fsspec's configuration"
        )


def resolve_path(location: str | Path) -> Path:
    """Return an absolute path. A URL gives a UPath, which has pathlib's methods and no OS path."""
    text = str(location).removeprefix("file://")
    if "://" not in text:
        return Path(text).expanduser().resolve()
    validate_no_credentials(text)
    from upath import UPath

    scheme, _, rest = text.partition("://")
    try:
        # Listings are not cached, because other hosts write there too.
        path = UPath(f"{scheme.lower()}://{rest.rstrip('/')}", use_listings_cache=False)
        assert path.fs  # imports the package that implements the scheme
        return cast(Path, path)
    except (ImportError, ValueError) as error:
        raise UsageError(f"cannot use {text}: {format_error(error)}") from error


def is_remote(path: Path) -> bool:
    """Return whether `path` is a URL."""
    return not isinstance(path, Path)


def is_bucket(path: Path) -> bool:
    """Return whether `path` is in an object store, which has atomic uploads and no directories."""
    from upath.implementations.cloud import CloudPath

    return isinstance(path, CloudPath)


def is_within(path: Path, directory: Path) -> bool:
    """Return whether `path` is `directory` or is below it. Either may be a URL."""
    return f"{path}/".startswith(str(directory).rstrip("/") + "/")


@contextmanager
def translate_remote_errors(path: Path) -> Iterator["UPath"]:
    """Yield `path` as a UPath, and convert its client's exceptions to OSError with an errno."""
    try:
        yield cast("UPath", path)
    except (MemoryError, NightsiftError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno:
            raise
        errno_by_type: dict[type, int] = {
            FileNotFoundError: errno.ENOENT,
            FileExistsError: errno.EEXIST,
            PermissionError: errno.EACCES,
        }
        raise OSError(
            errno_by_type.get(type(error), errno.EIO), format_error(error), str(path)
        ) from error


def read_file(path: Path) -> bytes:
    """Return the content of `path`, in one request if it is remote."""
    if not is_remote(path):
        return path.read_bytes()
    with translate_remote_errors(path) as remote:
        return bytes(remote.fs.cat_file(remote.path))


def read_optional_file(path: Path) -> bytes | None:
    """Return the contents of `path`, or None if it does not exist."""
    with suppress(FileNotFoundError):
        return read_file(path)
    return None


def list_files(
    directory: Path, selected_names: Collection[str] | None = None
) -> dict[str, FileInfo]:
    """Return the files below `directory`, or those in `selected_names`, by relative path.

    The result is empty if `directory` does not exist.
    """
    if not is_remote(directory):
        files = {}
        for name in _walk_files(directory) if selected_names is None else selected_names:
            with suppress(FileNotFoundError):
                stat = os.stat(f"{directory}/{name}")  # noqa: PTH116 (a Path per file is slow)
                files[name] = FileInfo(stat.st_size, stat.st_mtime)
        return files
    with translate_remote_errors(directory) as remote:
        prefix = remote.path.rstrip("/") + "/"
        return {
            name.removeprefix(prefix): FileInfo.from_fsspec_info(info)
            for name, info in _find_remote_files(remote, remote.path)
            if name.startswith(prefix) and not name.endswith("/")
            if selected_names is None or name.removeprefix(prefix) in selected_names
        }


def list_file_names(directory: Path) -> Iterable[str]:
    """Return the keys of `list_files`, without a `stat` call for each local file."""
    return list_files(directory) if is_remote(directory) else _walk_files(directory)


def list_directories(parent: Path) -> list[Path]:
    """Return the directories in `parent` that are not hidden, sorted.

    Unlike `Path.glob`, this raises an error if the listing fails.
    """
    names = []
    with suppress(FileNotFoundError, NotADirectoryError):
        if is_remote(parent):
            with translate_remote_errors(parent) as remote:
                infos = remote.fs.ls(remote.path, detail=True)
            paths = {info["name"].rstrip("/") for info in infos if info["type"] == "directory"}
            names = [path.rpartition("/")[2] for path in paths - {remote.path.rstrip("/")}]
        else:
            with os.scandir(parent) as entries:
                names = [entry.name for entry in entries if entry.is_dir()]
    return [parent / name for name in sorted(names) if not name.startswith(".")]


def path_exists(path: Path) -> bool:
    """Return whether `path` exists. Unlike fsspec's `exists`, raise if the request fails."""
    if not is_remote(path):
        return path.exists()
    with suppress(FileNotFoundError), translate_remote_errors(path) as remote:
        remote.fs.info(remote.path)
        return True
    return False


def remove_file(path: Path) -> None:
    """Delete the file at `path`, if it exists."""
    if not is_remote(path):
        path.unlink(missing_ok=True)
        return
    with suppress(FileNotFoundError), translate_remote_errors(path) as remote:
        remote.fs.rm_file(remote.path)


def remove_directory(directory: Path) -> None:
    """Delete `directory` recursively, if it exists."""
    if is_remote(directory):
        for name in list_files(directory):
            remove_file(directory / name)
    elif directory.exists():
        shutil.rmtree(directory)


def _find_remote_files(remote: "UPath", directory: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Outside buckets, fsspec's `find` omits a directory whose listing fails."""
    if is_bucket(cast(Path, remote)):
        yield from remote.fs.find(directory, detail=True).items()
        return
    try:
        infos = remote.fs.ls(directory, detail=True)
    except FileNotFoundError:
        return
    for info in infos:
        if info["type"] != "directory":
            yield info["name"], info
        elif info["name"].rstrip("/") != directory.rstrip("/"):
            yield from _find_remote_files(remote, info["name"])


def _walk_files(directory: Path) -> Iterator[str]:
    for parent, _, names in os.walk(directory, onerror=_raise_unless_missing):
        prefix = "".join(f"{part}/" for part in Path(parent).relative_to(directory).parts)
        yield from (prefix + name for name in names)


def _raise_unless_missing(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error
