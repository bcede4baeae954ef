"""The executor protocol, and the executor that runs jobs in the calling process."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from pipeline.common.deadline import NO_DEADLINE, Deadline
from pipeline.common.progress import Progress
from pipeline.config.run_settings import RunSettings
from pipeline.execution.batch_runner import (
    MAX_DECODE_THREADS,
    BatchInterruptedError,
    compute_decoder_count,
    run_interruptible_jobs,
)
from pipeline.execution.decode_pass import DecodePassSettings
from pipeline.execution.process_state import use_worker_settings
from pipeline.graph.job import Job, JobResult, batch_jobs
from stages.core.device import Hardware, get_cpu_count


@dataclass(frozen=True)
class ExecutionOptions:
    """What an executor needs besides the jobs."""

    decode_settings: DecodePassSettings
    run_settings: RunSettings
    progress: Progress
    deadline: Deadline = NO_DEADLINE


class Executor(Protocol):
    """Where jobs run."""

    def execute_jobs(self, jobs: Sequence[Job], options: ExecutionOptions) -> Iterable[JobResult]:
        """Yield a result for each job, except those that the deadline cuts off."""


class InProcessExecutor:
    """Runs jobs on threads of the calling process, as one worker that has all of the CPUs.

    It starts no process, so it cannot isolate a decoder that crashes or hangs, and it ignores
    run.workers, run.scheduler and run.stall_timeout_s.
    """

    def execute_jobs(self, jobs: Sequence[Job], options: ExecutionOptions) -> Iterator[JobResult]:
        """Yield a result for each job, except those that the deadline cuts off."""
        run, progress, deadline = options.run_settings, options.progress, options.deadline
        cpu_count = get_cpu_count()
        decode_threads = min(cpu_count, MAX_DECODE_THREADS)
        hardware = Hardware(run.device, run.precision, decode_threads, cpu_count)
        completed_cost = 0.0

        def report_progress(batch_cost: float) -> None:
            if deadline.has_passed:
                raise BatchInterruptedError
            progress.set_completed(completed_cost + batch_cost)

        fetch_weights(jobs, progress)
        start_processing_phase(jobs, progress)
        for index, batch in enumerate(batch_jobs(jobs, 1, compute_decoder_count(decode_threads))):
            if deadline.has_passed:
                return
            # Otherwise a deadline that fits one video but not two would finish none, in every run.
            concurrent_decode = index > 0 or not deadline.is_set
            with use_worker_settings():
                results = run_interruptible_jobs(
                    batch, options.decode_settings, hardware, report_progress, concurrent_decode
                )
            completed_cost += sum(job.cost for job in batch)
            yield from results


def fetch_weights(jobs: Sequence[Job], progress: Progress) -> None:
    """Download the weights of `jobs` to this machine. Raise UsageError if any do not exist."""
    progress.start_phase("Fetching models (the first time, this downloads them)")
    steps = {step for job in jobs for step in job.steps}
    for weights in {weights for step in steps for weights in step.weights.values()}:
        weights.resolve_optional_path()


def start_processing_phase(jobs: Sequence[Job], progress: Progress) -> None:
    """Start the progress phase whose total is the cost of `jobs`."""
    progress.start_phase(f"Processing videos ({len(jobs):,})", sum(job.cost for job in jobs))
