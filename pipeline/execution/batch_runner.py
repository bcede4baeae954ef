"""Running a batch of jobs on one worker's cores."""

from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from threading import Lock

from pipeline.execution.decode_pass import DecodePass, DecodePassSettings, ThreadPools
from pipeline.graph.job import Job, JobResult
from stages.core.device import Hardware

MAX_DECODE_THREADS = 16
_THREADS_PER_DECODER = 2


class BatchInterruptedError(Exception):
    """Raised by a progress callback to stop a batch, as at the deadline."""


def compute_decoder_count(thread_count: int) -> int:
    """Return how many videos to decode concurrently. With one, a core idles whenever it waits."""
    return max(min(thread_count, 2), thread_count // _THREADS_PER_DECODER)


def run_jobs(
    jobs: Sequence[Job],
    settings: DecodePassSettings,
    hardware: Hardware,
    on_progress: Callable[[float], None] = lambda cost: None,
    concurrent_decode: bool = True,
) -> list[JobResult]:
    """Return a result for each job, in order. `on_progress` receives the completed cost.

    An error that a video causes is in its result. Any other, such as a full disk, is raised.
    """
    has_footage = any(job.video_file for job in jobs)
    max_pass_count = (
        compute_decoder_count(hardware.decode_threads) if has_footage else hardware.model_threads
    )
    pass_count = max(1, min(max_pass_count, len(jobs))) if concurrent_decode else 1
    job_queue, lock = iter(enumerate(jobs)), Lock()
    completed_costs = [0.0] * pass_count
    results: dict[int, JobResult] = {}
    errors: list[BaseException] = []

    def run_pass(pass_index: int) -> None:
        def report_progress(cost: float) -> None:
            if errors:
                raise CancelledError
            with lock:
                completed_costs[pass_index] = max(cost, completed_costs[pass_index])
                on_progress(sum(completed_costs))

        decode_pass = DecodePass(settings, hardware, pools, report_progress)
        try:
            for job_index, job in job_queue:
                results[job_index] = decode_pass.submit_job(job)
            decode_pass.drain_batches()
        except BaseException as error:
            errors.append(error)
        finally:
            decode_pass.discard_unfinished()

    # The minimum applies even if it gives more threads than cores: one video may outlast the rest.
    min_decoder_threads = min(hardware.decode_threads, _THREADS_PER_DECODER)
    decoder_threads = max(min_decoder_threads, hardware.decode_threads // pass_count)
    # Enough pending batches that no thread idles, and few enough that memory use stays constant.
    max_pending_batches = max(2, 2 * hardware.model_threads // pass_count)
    with (
        ThreadPoolExecutor(hardware.model_threads) as model_pool,
        ThreadPoolExecutor(pass_count) as auxiliary_pool,
        ThreadPoolExecutor(pass_count) as pass_pool,
    ):
        pools = ThreadPools(model_pool, auxiliary_pool, decoder_threads, max_pending_batches)
        pass_pool.map(run_pass, range(1, pass_count))
        run_pass(0)
    if errors:
        raise errors[0]
    return [results[job_index] for job_index in range(len(jobs))]


def run_interruptible_jobs(
    jobs: Sequence[Job],
    settings: DecodePassSettings,
    hardware: Hardware,
    on_progress: Callable[[float], None],
    concurrent_decode: bool,
) -> list[JobResult]:
    """Like `run_jobs`, but after BatchInterruptedError return the results of the complete jobs."""
    try:
        on_progress(0)
        return run_jobs(jobs, settings, hardware, on_progress, concurrent_decode)
    except BatchInterruptedError:
        return run_jobs(list(filter(_is_complete, jobs)), settings, hardware)


def _is_complete(job: Job) -> bool:
    return (
        bool(job.steps)
        and not job.forced_keys
        and all(step.cache.is_readable(job.content) for step in job.steps)
    )
