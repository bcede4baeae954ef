"""The store: its directory layout, its lock, and atomic writes."""

import errno
import json
import os
import shutil
import socket
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from storage.errors import UsageError
from storage.fs.atomic import replace_durably
from storage.fs.paths import (
    is_bucket,
    is_remote,
    list_directories,
    path_exists,
    remove_directory,
    remove_file,
    resolve_path,
    translate_remote_errors,
)
from storage.fs.remote_file import create_spool, reserve_spool_bytes
from storage.hashing import hash_json
from storage.store.lease import Lease
from storage.store.manifest import (
    MANIFEST_NAMES,
    CorruptManifestError,
    StoreManifest,
    read_manifest,
    read_manifest_copy,
)

FORMAT_VERSION = 3
_LOCK_POLL_INTERVAL_S = 0.25
CAMERA_FILE_STEM = "camera"  # replaces the content hash in a file that is fitted on a baseline

_leases: dict[Path, Lease] = {}  # those that this process holds, by store root


@dataclass(frozen=True)
class Store:
    """A local directory or a URL that holds all state and results."""

    root: Path

    @classmethod
    def open(cls, location: str | Path, *, must_exist: bool) -> "Store":
        """Validate and return the store at `location`, without writing to it."""
        store = cls(resolve_path(location))
        if is_remote(store.root):
            if set(str(store.root)) & set("*[]#"):
                raise UsageError(f"the store {store.root} must have none of * [ ] # in its name")
        elif store.root.exists() and not store.root.is_dir():
            raise UsageError(f"the store {store.root} is a file, not a directory")
        if version := store.read_manifest().format:
            if version > FORMAT_VERSION:
                raise UsageError(
                    f"the store {store.root} has format {version}, and this nightsift reads up to "
                    f"{FORMAT_VERSION}: upgrade nightsift"
                )
        elif store._has_store_files():
            raise CorruptManifestError(store.root)
        elif must_exist:
            raise UsageError(f"no store at {store.root}: `nightsift run` creates one")
        elif existing_names := [
            path.name for path in store.managed_directories if path_exists(path)
        ]:
            raise UsageError(
                f"{store.root} is not a nightsift store, but contains '{existing_names[0]}': "
                "set --store to a new directory"
            )
        return store

    @property
    def cache_directory(self) -> Path:
        """The outputs of stages."""
        return self.root / "cache"

    @property
    def tables_directory(self) -> Path:
        """The published tables."""
        return self.root / "tables"

    @property
    def models_directory(self) -> Path:
        """The trained models."""
        return self.root / "models"

    @property
    def training_directory(self) -> Path:
        """The checkpoints of unfinished training runs."""
        return self.root / "training"

    @property
    def marks_directory(self) -> Path:
        """The verdicts of reviewers."""
        return self.root / "marks"

    @property
    def reports_directory(self) -> Path:
        """The HTML reports."""
        return self.root / "reports"

    @property
    def thumbnails_directory(self) -> Path:
        """The thumbnails of events."""
        return self.root / "thumbnails"

    @property
    def search_directory(self) -> Path:
        """The search index."""
        return self.root / "search"

    @property
    def synthetic_directory(self) -> Path:
        """The generated training data."""
        return self.root / "synthetic"

    @property
    def logs_directory(self) -> Path:
        """The run logs."""
        return self.root / "logs"

    @property
    def precisions_directory(self) -> Path:
        """The index of feature precisions."""
        return self.root / "precisions"

    @property
    def managed_directories(self) -> tuple[Path, ...]:
        """The directories in which nightsift writes and deletes."""
        return (
            self.cache_directory,
            self.tables_directory,
            self.models_directory,
            self.training_directory,
            self.marks_directory,
            self.precisions_directory,
            self.reports_directory,
            self.thumbnails_directory,
            self.search_directory,
            self.synthetic_directory,
            self.logs_directory,
        )

    @property
    def spool_directory(self) -> Path:
        """The local directory for the current run's downloads."""
        return self._temporary_directory / "fetched"

    @property
    def inventory_path(self) -> Path:
        """The primary copy of the inventory."""
        return self.root / "inventory.parquet"

    @property
    def inventory_copy_paths(self) -> tuple[Path, Path]:
        """The primary and backup copies of the inventory."""
        return self.inventory_path, self.root / "inventory.backup.parquet"

    @property
    def forgotten_path(self) -> Path:
        """The list of videos that `forget` has removed."""
        return self.root / "forgotten.parquet"

    @property
    def _local_directory(self) -> Path:
        """The directory of this host's lock and temporary files."""
        if not is_remote(self.root):
            return self.root
        from platformdirs import user_cache_path

        return user_cache_path("nightsift") / "stores" / hash_json(str(self.root))

    @property
    def _temporary_directory(self) -> Path:
        return self._local_directory / ".unfinished"

    def read_manifest(self) -> StoreManifest:
        """Return the manifest, which is empty if the store does not exist yet."""
        return read_manifest(self.root)

    def update_manifest(self, **changes: Any) -> None:
        """Set fields of the manifest."""
        if (updated := replace(manifest := self.read_manifest(), **changes)) != manifest:
            self.write_manifest(updated)

    def write_manifest(self, manifest: StoreManifest) -> None:
        """Write every copy of the manifest whose content differs from `manifest`."""
        for path in (self.root / name for name in MANIFEST_NAMES):
            if read_manifest_copy(path) != manifest:
                self.write_file(path, json.dumps(vars(manifest), indent=2).encode())

    @contextmanager
    def acquire_lock(self, on_wait: Callable[[], None]) -> Iterator[None]:
        """Hold the writer lock. A dead process's lock is released, and its lease expires.

        `on_wait` is called after each failed attempt, and may raise to stop waiting.
        """
        self._local_directory.mkdir(
            0o700 if is_remote(self.root) else 0o777, parents=True, exist_ok=True
        )
        lock = FileLock(self._local_directory / ".lock")
        while not lock.is_locked:
            try:
                lock.acquire(blocking=False)
            except Timeout:
                on_wait()
                time.sleep(_LOCK_POLL_INTERVAL_S)
        with ExitStack() as stack:
            stack.callback(lock.release)
            stack.callback(shutil.rmtree, self._temporary_directory, ignore_errors=True)
            shutil.rmtree(self._temporary_directory, ignore_errors=True)
            if is_remote(self.root):
                self._make_remote_directory(self.root / ".lease")
                lease = Lease(self.root / ".lease", self._get_host_id())
                stack.enter_context(lease.acquire(on_wait))
                _leases[self.root] = lease
                stack.callback(_leases.pop, self.root)
                remove_directory(self.root / ".unfinished")
            # A newer version may have upgraded the store while this one waited.
            Store.open(self.root, must_exist=False)
            self.write_manifest(replace(self.read_manifest(), format=FORMAT_VERSION))
            create_spool(self.spool_directory)
            yield

    @contextmanager
    def try_acquire_lock(self) -> Iterator[bool]:
        """Hold the lock if it is free, without waiting. Yield whether it is held."""

        def refuse_to_wait() -> None:
            raise BlockingIOError

        with ExitStack() as stack:
            has_lock = False
            with suppress(BlockingIOError):
                stack.enter_context(self.acquire_lock(refuse_to_wait))
                has_lock = True
            yield has_lock

    def make_temporary_path(self) -> Path:
        """Return a unique local path in a directory that readers ignore."""
        self._temporary_directory.mkdir(parents=True, exist_ok=True)
        return self._temporary_directory / uuid.uuid4().hex

    def commit_file(self, temporary_path: Path, path: Path, *, exclusive: bool = False) -> None:
        """Rename or upload `temporary_path` to `path`, which must not exist if `exclusive`."""
        if exclusive:
            _validate_absent(path)
        if is_remote(path):
            try:
                self._upload_file(temporary_path, path, exclusive)
            except OSError:
                if exclusive:  # s3fs recognizes a lost race only in Amazon's own error response
                    _validate_absent(path)
                raise
            self._spool_or_delete(temporary_path, path)
            return
        # A video's Parquet cache files can be derived from its features, so they skip fsync.
        is_derived = path.suffix == ".parquet" and path.stem != CAMERA_FILE_STEM
        if is_derived and path.is_relative_to(self.cache_directory):
            path.parent.mkdir(parents=True, exist_ok=True)
            temporary_path.replace(path)
        else:
            replace_durably(temporary_path, path)

    def remove_file(self, path: Path) -> None:
        """Delete the file at `path`, if it exists. Raise if the lease was lost."""
        self._check_lease()
        remove_file(path)

    def remove_directory(self, directory: Path) -> None:
        """Delete `directory` recursively, if it exists. Raise if the lease was lost."""
        self._check_lease()
        remove_directory(directory)

    @contextmanager
    def atomic_write(self, path: Path, *, exclusive: bool = False) -> Iterator[Path]:
        """Yield a temporary path, and commit it to `path` if the block raises no error."""
        temporary_path = self.make_temporary_path()
        try:
            yield temporary_path
            self.commit_file(temporary_path, path, exclusive=exclusive)
        finally:
            temporary_path.unlink(missing_ok=True)

    def write_file(self, path: Path, data: bytes, *, exclusive: bool = False) -> None:
        """Atomically write `data` to `path`. If `exclusive`, an existing file is an error."""
        with self.atomic_write(path, exclusive=exclusive) as temporary_path:
            temporary_path.write_bytes(data)

    @contextmanager
    def fetch_local_copy(self, path: Path) -> Iterator[Path]:
        """Yield a local path with the content of `path`, for libraries that require one."""
        if not is_remote(path):
            yield path
        elif (spool_path := self._get_spool_path(path)).exists():
            yield spool_path
        else:
            temporary_path = self.make_temporary_path()
            try:
                with translate_remote_errors(path) as remote:
                    remote.fs.get_file(remote.path, str(temporary_path))
                yield temporary_path
                self._spool_or_delete(temporary_path, path)
            finally:
                temporary_path.unlink(missing_ok=True)

    def _get_spool_path(self, path: Path) -> Path:
        return self.spool_directory / hash_json(str(path))

    def _spool_or_delete(self, temporary_path: Path, path: Path) -> None:
        """Spool only feature files, which several stages and training read repeatedly."""
        (spool_path := self._get_spool_path(path)).unlink(missing_ok=True)
        is_features = path.suffix == ".h5"
        if is_features and reserve_spool_bytes(self.spool_directory, temporary_path.stat().st_size):
            temporary_path.replace(spool_path)
        temporary_path.unlink(missing_ok=True)

    def _upload_file(self, temporary_path: Path, path: Path, exclusive: bool) -> None:
        self._check_lease()
        with translate_remote_errors(path) as remote:
            if is_bucket(self.root):
                mode = "create" if exclusive else "overwrite"
                remote.fs.put_file(str(temporary_path), remote.path, mode=mode)
                return
            staging_path = remote.with_segments(str(self.root), ".unfinished", temporary_path.name)
            self._make_remote_directory(self.root / ".unfinished")
            self._make_remote_directory(path.parent)
            remote.fs.put_file(str(temporary_path), staging_path.path)
            remote.fs.mv(staging_path.path, remote.path)

    def _has_store_files(self) -> bool:
        """Return whether the root has an inventory, a videos table or a cache with a recipe."""
        if path_exists(self.inventory_path) or path_exists(self.tables_directory / "videos"):
            return True
        return any(
            path_exists(recipe_directory / "recipe.json")
            for stage_directory in list_directories(self.cache_directory)
            for recipe_directory in list_directories(stage_directory)
        )

    def _make_remote_directory(self, directory: Path) -> None:
        if not is_bucket(self.root):  # in a bucket, makedirs would create the bucket itself
            with translate_remote_errors(directory) as remote:
                remote.fs.makedirs(remote.path, exist_ok=True)

    def _check_lease(self) -> None:
        if lease := _leases.get(self.root):
            lease.check_ownership()

    def _get_host_id(self) -> str:
        """Return an ID that is shared by exactly the processes that share the local lock."""
        path = self._local_directory / "machine"
        if not path.exists():
            path.write_text(uuid.uuid4().hex)
        return hash_json([socket.gethostname(), path.read_text()])


def _validate_absent(path: Path) -> None:
    if path_exists(path):
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(path))
