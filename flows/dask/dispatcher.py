"""Dispatching batches of jobs to a Dask cluster, one batch per worker at a time.

The driver selects the worker, so it knows which batch a dead worker had, and never leaves a task
waiting for a GPU that no worker has.
"""

import logging
import math
import pickle
import queue
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from distributed import Client, Future, KilledWorker

from flows.dask.worker import LOG_TOPIC, PROGRESS_TOPIC, JobBatch
from flows.dask.worker_pool import SCHEDULER_LOST_MESSAGE, WorkerInfo, WorkerPool
from pipeline.config.run_settings import RunSettings
from pipeline.execution.batch_runner import compute_decoder_count
from pipeline.execution.executor import ExecutionOptions, start_processing_phase
from pipeline.graph.job import Job, JobResult, batch_jobs
from stages.core.device import Hardware, get_cpu_count
from storage.errors import NightsiftError, UsageError

logger = logging.getLogger(__name__)

_CORES_PER_WORKER = 4
_POLL_INTERVAL_S = 0.5  # for workers that have joined or left
_INITIAL_POLL_INTERVAL_S = 0.02
_GRACE_PERIOD_S = 10  # after the deadline, for workers to return their finished jobs
_CRASH_MESSAGE = "it crashed or hung its worker, twice"


@dataclass
class _BatchAttempt:
    """A batch that is queued or running."""

    jobs: Sequence[Job]
    is_retry: bool = False
    completed_cost: float = 0.0
    concurrent_decode: bool = True
    has_started: bool = False


class _Task(NamedTuple):
    attempt: _BatchAttempt
    worker: WorkerInfo
    future: "Future[Any]"


class BatchDispatcher:
    """Submits `task_function` to the workers of `client`, with a pickled JobBatch."""

    def __init__(self, client: Client, task_function: Callable[[bytes], list[JobResult]]) -> None:
        self._client, self._task_function = client, task_function
        self._local_cluster: Any = client.cluster  # None for an external scheduler
        self._local_worker_count = 0
        self._pool: WorkerPool | None = None
        self._tasks: dict[str, _Task] = {}  # the running ones, by key
        self._completions: queue.SimpleQueue[object] = queue.SimpleQueue()
        self._unread_dumps: dict[str, WorkerInfo] = {}  # of dead workers, by task key
        client.subscribe_topic(PROGRESS_TOPIC, self._record_progress)
        client.subscribe_topic(LOG_TOPIC, self._log_worker_record)

    def execute_jobs(self, jobs: Sequence[Job], options: ExecutionOptions) -> Iterator[JobResult]:
        """Yield a result for each job, except those that the deadline cuts off."""
        run, deadline = options.run_settings, options.deadline
        pool = self._pool = self._pool or WorkerPool(
            self._client, options.decode_settings.store, Hardware(run.device, run.precision)
        )
        if not self._wait_for_worker(pool, jobs, options):
            return
        queued = self._create_attempts(pool, jobs, options)
        start_processing_phase(jobs, options.progress)
        completed_cost, polled_s = 0.0, time.monotonic()
        while self._tasks or (queued and self._wait_for_worker(pool, queued[0].jobs, options)):
            if deadline.remaining_s < -_GRACE_PERIOD_S:
                logger.warning("canceling %d batches at the deadline", len(self._tasks))
                self._client.cancel([task.future for task in self._tasks.values()])
                self._tasks.clear()
                return
            self._dispatch_batches(pool, queued, options)
            with suppress(queue.Empty):
                self._completions.get(timeout=_POLL_INTERVAL_S)
            if time.monotonic() - polled_s >= _POLL_INTERVAL_S:
                polled_s = time.monotonic()
                pool.refresh_workers()
                queued.extendleft(self._cancel_paused_batches(pool))
            finished = list(self._collect_finished_batches(pool))
            self._log_stack_dumps(pool)
            for attempt, results in finished:
                if results is None and not attempt.is_retry:
                    # Any of its videos may have killed the worker, so each is retried alone.
                    retries = (_BatchAttempt([job], is_retry=True) for job in attempt.jobs[::-1])
                    queued.extendleft(retries)
                    continue
                completed_cost += sum(job.cost for job in attempt.jobs)
                if results is None:
                    results = [JobResult(attempt.jobs[0].content, transient_error=_CRASH_MESSAGE)]
                yield from results
            running_cost = sum(task.attempt.completed_cost for task in self._tasks.values())
            options.progress.set_completed(completed_cost + running_cost)

    def _wait_for_worker(
        self, pool: WorkerPool, jobs: Sequence[Job], options: ExecutionOptions
    ) -> bool:
        """Return True once a worker is eligible for `jobs`, or False at the deadline."""
        run, started_s = options.run_settings, time.monotonic()
        interval_s = _INITIAL_POLL_INTERVAL_S
        while not options.deadline.has_passed:
            if _list_eligible_workers(pool, jobs, run):
                return True
            if self._local_cluster and pool.list_active_workers():
                raise UsageError('run.device is "cuda", but torch finds no CUDA device')
            if time.monotonic() - started_s > run.worker_wait_s:
                raise NightsiftError(
                    f"no worker of {run.scheduler or 'this machine'} {_describe_shortage(pool)} "
                    f"(waited {run.worker_wait_s:g} s: run.worker_wait_s)"
                )
            time.sleep(interval_s)
            interval_s = min(interval_s * 1.05, _POLL_INTERVAL_S)
            pool.refresh_workers()
        return False

    def _create_attempts(
        self, pool: WorkerPool, jobs: Sequence[Job], options: ExecutionOptions
    ) -> deque[_BatchAttempt]:
        if self._local_cluster:
            self._scale_local_cluster(pool, jobs, options.run_settings)
        worker_count = self._local_worker_count or len(pool.workers)
        thread_count = max(
            (pool.allocate_hardware(w).decode_threads for w in pool.workers.values()), default=1
        )
        batches = batch_jobs(jobs, worker_count, compute_decoder_count(thread_count))
        attempts = deque(map(_BatchAttempt, batches))
        for attempt in islice(attempts, worker_count):
            # Otherwise a deadline that fits one video but not two would finish none, in every run.
            attempt.concurrent_decode = not options.deadline.is_set
        return attempts

    def _scale_local_cluster(self, pool: WorkerPool, jobs: Sequence[Job], run: RunSettings) -> None:
        """Grow the local cluster to the size that the machine and `jobs` can use."""
        worker = next(iter(pool.workers.values()))
        max_count = (
            run.workers
            or worker.host_info.gpu_count
            or math.ceil(get_cpu_count() / _CORES_PER_WORKER)
        )
        worker_count = min(max_count, len(batch_jobs(jobs, max_count)))
        if worker_count > self._local_worker_count:
            if self._local_worker_count:  # their models are loaded for a larger share of the cores
                self._client.restart_workers(list(pool.workers))
                pool.refresh_workers()
            self._local_worker_count = pool.worker_count_by_host[worker.host] = worker_count
            self._local_cluster.scale(worker_count)

    def _dispatch_batches(
        self, pool: WorkerPool, queued: deque[_BatchAttempt], options: ExecutionOptions
    ) -> None:
        run = options.run_settings
        while queued and not options.deadline.has_passed:
            busy_addresses = {task.worker.address for task in self._tasks.values()}
            eligible = _list_eligible_workers(pool, queued[0].jobs, run)
            worker = next((w for w in eligible if w.address not in busy_addresses), None)
            if not worker:
                return
            attempt, key = queued.popleft(), f"process-videos-{uuid.uuid4().hex}"
            batch = JobBatch(
                attempt.jobs,
                options.decode_settings,
                pool.allocate_hardware(worker),
                run.stall_timeout_s,
                options.deadline.remaining_s,
                attempt.concurrent_decode,
            )
            future = self._client.submit(
                self._task_function, pickle.dumps(batch), key=key, workers=[worker.address]
            )
            future.add_done_callback(lambda _: self._completions.put(None))
            self._tasks[key] = _Task(attempt, worker, future)
            logger.info("%s: %d jobs sent to %s", key, len(attempt.jobs), worker.address)

    def _cancel_paused_batches(self, pool: WorkerPool) -> list[_BatchAttempt]:
        """Cancel and return the batches that a paused worker holds and has not started."""
        canceled = []
        for key, (attempt, worker, future) in list(self._tasks.items()):
            if worker.address in pool.paused_addresses and not attempt.has_started:
                logger.warning("%s: requeued, as %s is paused", key, worker.address)
                del self._tasks[key]
                future.cancel()
                canceled.append(attempt)
        return canceled

    def _collect_finished_batches(
        self, pool: WorkerPool
    ) -> Iterator[tuple[_BatchAttempt, list[JobResult] | None]]:
        """Yield each finished batch with its results, or with None if its worker died."""
        for key, (attempt, worker, future) in list(self._tasks.items()):
            try:
                if pool.workers.get(worker.address) is not worker:
                    results = None
                elif future.cancelled():
                    raise NightsiftError(SCHEDULER_LOST_MESSAGE)
                elif future.done():
                    results = future.result(timeout=_GRACE_PERIOD_S)
                else:
                    continue
            except KilledWorker:
                del pool.workers[worker.address]
                results = None
            except TimeoutError:
                if future.status == "error":
                    raise
                continue  # the worker died holding its result, which the next poll detects
            del self._tasks[key]
            future.release()
            if results is None:
                paths = [j.video_file.path if j.video_file else j.content for j in attempt.jobs]
                logger.error("%s: worker %s died, with %s", key, worker.address, paths)
                self._unread_dumps[key] = worker
            yield attempt, results

    def _log_stack_dumps(self, pool: WorkerPool) -> None:
        for key, worker in list(self._unread_dumps.items()):
            if (dump := pool.fetch_stack_dump(worker.host, key)) is not None:
                del self._unread_dumps[key]
                stacks = dump or "none: it was killed, such as for its memory use"
                logger.error("%s: stacks of worker %s:\n%s", key, worker.address, stacks)

    def _log_worker_record(self, event: tuple[float, tuple[str, str]]) -> None:
        key, text = event[1]
        if task := self._tasks.get(key):  # other drivers may share the scheduler
            level_name, _, message = text.partition(" ")
            level = logging.getLevelNamesMapping().get(level_name, logging.WARNING)
            logger.log(level, "worker %s: %s", task.worker.address, message)

    def _record_progress(self, event: tuple[float, tuple[str, float]]) -> None:
        key, cost = event[1]
        if task := self._tasks.get(key):
            task.attempt.completed_cost, task.attempt.has_started = cost, True


def _describe_shortage(pool: WorkerPool) -> str:
    if pool.paused_addresses:
        return (
            f"can take a batch: {len(pool.paused_addresses)} paused, as Dask's workers do at 80% "
            "of their memory limit; restart them with a higher --memory-limit, or 0 for none"
        )
    return 'has a GPU, which run.device = "cuda" requires' if pool.workers else "connected"


def _list_eligible_workers(
    pool: WorkerPool, jobs: Sequence[Job], run: RunSettings
) -> list[WorkerInfo]:
    """Jobs that decode go to workers with a GPU, if there are any. Other jobs go to any worker."""
    workers = pool.list_active_workers()
    gpu_workers = [worker for worker in workers if worker.host_info.gpu_count]
    has_footage = any(job.video_file for job in jobs)
    return gpu_workers if has_footage and (gpu_workers or run.device == "cuda") else workers
