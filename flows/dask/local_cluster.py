"""The Dask cluster that a run starts for itself: on loopback, with mutual TLS and a new key."""

import logging
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing import resource_tracker

import dask
from distributed import LocalCluster, Nanny
from distributed.core import Status

from flows.runtime import ALLOCATOR_ENVIRONMENT, is_debugging

_MAX_START_ATTEMPTS = 5
_DASK_CONFIG = {
    # For a process that is entirely frozen. The worker's watchdog handles a hung decoder.
    "distributed.scheduler.worker-ttl": "15 minutes",
    # Otherwise a worker that is restarting 15 s after an earlier death is closed permanently.
    "distributed.deploy.lost-worker-timeout": "3650d",
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.tick.interval": "1s",
    # The dashboard's routes import Bokeh, and are never requested.
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    **{
        f"distributed.nanny.pre-spawn-environ.{name}": value
        for name, value in ALLOCATOR_ENVIRONMENT.items()
    },
    "distributed.nanny.pre-spawn-environ.PYTHONSAFEPATH": 1,
}


class _RetryingNanny(Nanny):
    """Restarts a worker that dies during its first start, which Dask's Nanny does not."""

    async def instantiate(self) -> Status:
        for _ in range(_MAX_START_ATTEMPTS):
            status = await super().instantiate()
            if status == Status.running or self.status not in (Status.init, Status.starting):
                break
        return status


@contextmanager
def start_local_cluster() -> Iterator[LocalCluster]:
    """Yield a cluster whose first worker is still starting."""
    logging.getLogger("distributed").setLevel(logging.WARNING)  # Prefect's handler shows the rest
    with dask.config.set(_DASK_CONFIG):
        with _block_sigint():
            cluster = LocalCluster(
                n_workers=0,
                worker_class=_RetryingNanny,
                threads_per_worker=1,
                host="127.0.0.1",
                security=True,
                dashboard_address=None,
                scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
                worker_dashboard_address=None,
                memory_limit=0,
                preload=["flows.dask.worker"],
                silence_logs=logging.WARNING if is_debugging() else logging.CRITICAL + 1,
            )
        with cluster:
            # Dask always opens an HTTP port, which has no authentication.
            assert cluster.loop and cluster.scheduler
            cluster.loop.add_callback(cluster.scheduler.http_server.stop)
            cluster.scale(1)
            yield cluster


@contextmanager
def _block_sigint() -> Iterator[None]:
    """Threads started in the block, and their workers, inherit the mask: only the driver stops."""
    resource_tracker.ensure_running()  # starting it later would undo the mask
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)
