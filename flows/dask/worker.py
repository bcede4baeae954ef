"""What runs on a Dask worker. It imports Prefect only if a batch arrives as a Prefect task."""

import asyncio
import ctypes
import faulthandler
import os
import pickle
import sys
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from distributed import Worker, get_worker

from flows.dask.stack_dumps import open_stack_dump
from flows.runtime import raise_gc_thresholds, suppress_library_logs
from pipeline.execution.batch_runner import BatchInterruptedError, run_interruptible_jobs
from pipeline.execution.decode_pass import DecodePassSettings
from pipeline.graph.job import Job, JobResult
from pipeline.monitoring.log_files import capture_logs
from stages.core.device import Hardware, get_cpu_count
from stages.video.threads import limit_opencv_threads
from storage.store.layout import Store

PROGRESS_TOPIC = "nightsift-progress"
LOG_TOPIC = "nightsift-log"
_REPORT_INTERVAL_S = 0.5
# A batch takes all of a worker's cores, and a process has one watchdog.
_batch_lock = threading.Lock()


@dataclass(frozen=True)
class JobBatch:
    """The argument of one task."""

    jobs: Sequence[Job]
    settings: DecodePassSettings
    hardware: Hardware
    stall_timeout_s: float
    remaining_s: float  # relative, since the hosts' clocks differ
    concurrent_decode: bool = True


@dataclass(frozen=True)
class HostInfo:
    """The resources that a worker can access."""

    cpu_count: int
    gpu_count: int
    has_store_access: bool


def process_videos(pickled_batch: bytes) -> list[JobResult]:
    """Run a JobBatch, and return the results of the jobs that finish before the deadline.

    The batch is pickled, so that neither Prefect nor the scheduler traverses its jobs.
    """
    batch: JobBatch = pickle.loads(pickled_batch)
    limit_opencv_threads()  # not in `dask_setup`, which external workers do not run
    worker = get_worker()
    key = str(worker.get_current_task())

    def forward_record(text: str) -> None:
        worker.log_event(LOG_TOPIC, (key, text))

    with (
        _batch_lock,
        capture_logs(forward_record, "%(levelname)s %(name)s: %(message)s"),
        open_stack_dump(batch.settings.store, key) as dump_file,
    ):
        try:
            heartbeat = _Heartbeat(batch, dump_file)
            return run_interruptible_jobs(
                batch.jobs, batch.settings, batch.hardware, heartbeat, batch.concurrent_decode
            )
        finally:
            faulthandler.cancel_dump_traceback_later()


class _Heartbeat:
    """Called as a batch advances: reports progress to the driver, and resets the watchdog."""

    def __init__(self, batch: JobBatch, dump_file: TextIO) -> None:
        self._batch, self._dump_file, self._worker = batch, dump_file, get_worker()
        self._task = self._worker.state.tasks[self._worker.get_current_task()]
        self._reported_s = -_REPORT_INTERVAL_S
        self._deadline_s = time.monotonic() + batch.remaining_s

    def __call__(self, cost: float) -> None:
        if time.monotonic() >= self._deadline_s or self._task.state == "cancelled":
            raise BatchInterruptedError
        if time.monotonic() - self._reported_s >= _REPORT_INTERVAL_S:
            self._reported_s = time.monotonic()
            self._worker.log_event(PROGRESS_TOPIC, (self._task.key, cost))
            # Nothing can interrupt a hung decoder, but this ends its process, which Dask then
            # replaces.
            timeout_s = self._batch.stall_timeout_s + _REPORT_INTERVAL_S
            faulthandler.dump_traceback_later(timeout_s, exit=True, file=self._dump_file)


def get_host_info(store: Store, hardware: Hardware) -> HostInfo:
    """Return the CPU and GPU counts of this worker, and whether it can read `store`."""
    has_gpu_driver = hardware.device != "cpu" and _has_gpu_driver()
    gpu_count = Hardware().count_gpus() if has_gpu_driver else 0
    return HostInfo(get_cpu_count(), gpu_count, store.read_manifest().format > 0)


def _has_gpu_driver() -> bool:
    """Counting GPUs imports torch, which a machine without one may never need."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return Path("/dev/kfd").exists()  # ROCm
    return True


def dask_setup(worker: Worker) -> None:
    """Set up the process. Dask calls this when a worker of the local cluster starts."""
    suppress_library_logs()
    raise_gc_thresholds()
    worker.http_server.stop()  # it has no routes and no authentication


async def dask_teardown(worker: Worker) -> None:
    """Flush the last task's Prefect state, and exit without waiting for a running batch."""
    if events := sys.modules.get("prefect.events.worker"):
        await asyncio.to_thread(events.EventsWorker.drain_all, timeout=2)
    Path(f"{worker.local_directory}.dirlock").unlink(missing_ok=True)
    os._exit(0)
