"""Atomic writes to local files and directories."""

import errno
import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from storage.errors import UsageError


@contextmanager
def atomic_output_file(path: Path) -> Iterator[Path]:
    """Yield a hidden path beside `path`, with the same suffix, and rename it on success."""
    temporary_path = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def atomic_output_directory(directory: Path) -> Iterator[Path]:
    """Yield a temporary directory whose entries move to the empty `directory` on success."""
    if directory.exists() and (not directory.is_dir() or any(directory.glob("[!.]*"))):
        raise UsageError(f"{directory} is not empty: specify a new directory")
    directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".unfinished-", dir=directory) as temporary_directory:
        yield Path(temporary_directory)
        for path in Path(temporary_directory).iterdir():
            path.rename(directory / path.name)


def replace_durably(source: Path, target: Path) -> None:
    """Rename `source` so that its data and every new directory entry survive a power failure."""
    _fsync(source)
    changed_directories = [target.parent]
    while not changed_directories[-1].exists():
        changed_directories.append(changed_directories[-1].parent)
    target.parent.mkdir(parents=True, exist_ok=True)
    source.replace(target)
    for directory in changed_directories:
        try:
            _fsync(directory)
        except OSError as error:
            if error.errno != errno.EINVAL:  # a network file system that cannot sync directories
                raise


def _fsync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
