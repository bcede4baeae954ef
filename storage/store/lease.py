"""A writer lease for remote stores, whose servers have no locks.

A host writes a claim file under its ID and then lists the claims. It holds the lease if all others
have expired. Two hosts that claim simultaneously see each other, and both back off. Ages are
differences of server timestamps, so the hosts' clocks need not agree.
"""

import random
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from storage.errors import NightsiftError
from storage.fs.paths import list_files, read_file, remove_file, translate_remote_errors

LEASE_DURATION_S = 60.0
_RENEWALS_PER_LEASE = 10
_HOLDER_FILE_NAME = "holder"


class Lease:
    """One run's lease on a remote store."""

    def __init__(self, directory: Path, host_id: str) -> None:
        """The caller holds the host's local lock, so an earlier claim of `host_id` is stale."""
        self._directory, self._host_id = directory, host_id
        self._run_id = uuid.uuid4().hex.encode()
        self._claimed_s = self._renewed_s = 0.0
        self._is_lost = False
        self._renewal_lock = threading.Lock()

    @contextmanager
    def acquire(self, on_wait: Callable[[], None]) -> Iterator[None]:
        """Hold and renew the lease. `on_wait` is called after each failed attempt."""
        stop_event = threading.Event()
        renewal_thread = threading.Thread(
            target=self._renew_periodically, args=[stop_event], daemon=True
        )
        while not self._try_claim():
            on_wait()
            _sleep_with_jitter()
        self._renewed_s = self._claimed_s
        self._write_run_id(_HOLDER_FILE_NAME)
        renewal_thread.start()
        try:
            yield
        finally:
            stop_event.set()
            # A claim that cannot be deleted expires.
            if self._renewal_lock.acquire(timeout=1):
                with suppress(OSError):
                    remove_file(self._directory / self._host_id)
                self._is_lost = True
                self._renewal_lock.release()

    def check_ownership(self) -> None:
        """Raise NightsiftError if another run took the lease while this one was disconnected."""
        if self._may_have_expired():
            self._renew()
        if self._is_lost:
            raise NightsiftError(
                "this run's lease on the store expired, and another took over: rerun the command"
            )

    def _may_have_expired(self) -> bool:
        # Wall time, because the monotonic clock stops while the host is suspended.
        return time.time() - self._renewed_s > LEASE_DURATION_S / 2

    def _renew_periodically(self, stop_event: threading.Event) -> None:
        while not stop_event.wait(LEASE_DURATION_S / _RENEWALS_PER_LEASE):
            with suppress(OSError):
                self._renew()

    def _renew(self) -> None:
        with self._renewal_lock:
            if self._is_lost:
                return
            started_s = time.time()
            self._write_run_id(self._host_id)
            if self._may_have_expired():
                # A competing claim may be transient. Only a new holder means a lost lease.
                while self._is_holder() and not self._try_claim():
                    _sleep_with_jitter()
                self._is_lost, started_s = not self._is_holder(), self._claimed_s
                if self._is_lost:
                    remove_file(self._directory / self._host_id)
            self._renewed_s = started_s

    def _is_holder(self) -> bool:
        return read_file(self._directory / _HOLDER_FILE_NAME) == self._run_id

    def _try_claim(self) -> bool:
        self._claimed_s = time.time()
        self._write_run_id(self._host_id)
        claims = list_files(self._directory)
        claims.pop(_HOLDER_FILE_NAME, None)
        now_s = claims.pop(self._host_id).modified_s
        if any(now_s - claim.modified_s < LEASE_DURATION_S for claim in claims.values()):
            remove_file(self._directory / self._host_id)
            return False
        return True

    def _write_run_id(self, name: str) -> None:
        with translate_remote_errors(self._directory / name) as remote:
            remote.fs.pipe_file(remote.path, self._run_id)


def _sleep_with_jitter() -> None:
    time.sleep(random.uniform(0.5, 1) * LEASE_DURATION_S / _RENEWALS_PER_LEASE)
