"""The cost of dispatching videos to a real `dask scheduler` and two workers, without the work.

The jobs hold the default scorer's real steps. The workers unpickle them and return immediately.
"""

import os
import pickle
from contextlib import ExitStack
from functools import partial
from subprocess import DEVNULL
from unittest import mock

import psutil
from processes import make_python_path_env, start_dask_cluster

from benchmarks import REPOSITORY_ROOT
from benchmarks.support.arguments import add_work_directory
from benchmarks.support.measurement import time_call
from flows.dask.executor import open_executor
from pipeline.common.progress import Progress
from pipeline.computation.state import Runtime
from pipeline.config.context import CommandOptions, resolve_context
from pipeline.graph.job import Job, JobResult, batch_jobs
from pipeline.planning.graph_selection import GraphFactory
from stages.core.types import VideoMetadata
from storage.archive.file import ArchiveFile

_WORKER_COUNT = 2
_WARMUP_JOB_COUNT = 50


def add_arguments(parser):
    """Add this benchmark's arguments to `parser`."""
    add_work_directory(parser)
    parser.add_argument("--videos", type=int, default=10_000)
    parser.add_argument("--minutes", type=float, default=5, help="of each video")
    parser.add_argument("--prefect", action="store_true", help="as tasks of a Prefect server")


def run_benchmark(arguments):
    """Print the total time, each process's CPU time per batch, and the size of a batch."""
    directory = arguments.work_directory
    with ExitStack() as stack:
        if arguments.prefect:
            from flows.server.prefect_server import start_persistent_server

            os.environ["PREFECT_HOME"] = str(directory / "scheduling-prefect")
            server = stack.enter_context(start_persistent_server(0))
            from prefect import flow  # reads PREFECT_HOME
            from prefect.settings import temporary_settings

            stack.enter_context(temporary_settings(server.to_settings()))
        env = make_python_path_env(REPOSITORY_ROOT)  # the workers import this module
        client = stack.enter_context(start_dask_cluster(directory, stderr=DEVNULL, env=env))
        client.run(_install_stub)
        report = partial(
            _report_dispatch,
            arguments,
            client.scheduler.address,
            client.run_on_scheduler(os.getpid),
        )
        if arguments.prefect:
            flow(lambda: report(server.url), name="scheduling")()
        else:
            report(None)


def _build_stub_results(jobs, *_):
    return [
        JobResult(
            job.content,
            VideoMetadata("ok", None, 7500, job.duration_s, 1920, 1080, 0.0),
            seconds_by_stage={step.stage.name: 1.0 for step in job.steps},
        )
        for job in jobs
    ]


def _install_stub():
    mock.patch("flows.dask.worker.run_interruptible_jobs", _build_stub_results).start()


def _report_dispatch(arguments, scheduler_address, scheduler_pid, api_url):
    store = arguments.work_directory / "scheduling-store"
    override = f"run.scheduler={scheduler_address}"
    context = resolve_context(CommandOptions(str(store), overrides=[override]), must_exist=False)
    context.store.update_manifest(format=1)
    graph, duration_s = GraphFactory(context).template, arguments.minutes * 60
    steps = tuple(step for step in graph.steps.values() if not step.is_per_camera)
    jobs = [
        Job(
            f"{i:032x}", steps, frozenset(), ArchiveFile(f"/archive/gate/{i}.mp4", 1, 1), duration_s
        )
        for i in range(arguments.videos)
    ]
    batches = batch_jobs(jobs, _WORKER_COUNT)
    processes = {"driver": psutil.Process(), "scheduler": psutil.Process(scheduler_pid)}
    with open_executor(api_url) as executor:
        runtime = Runtime(executor, Progress())
        options = runtime.get_execution_options(context, context.settings.sampling)
        list(executor.execute_jobs(jobs[:_WARMUP_JOB_COUNT], options))  # triggers the imports
        start_cpu_s = {name: _get_cpu_time(process) for name, process in processes.items()}
        results, seconds = time_call(lambda: list(executor.execute_jobs(jobs, options)))
        assert len(results) == len(jobs) and all(result.is_successful for result in results)
        del results  # or they would count in the driver's memory
    print(f"{len(jobs):,} videos in {len(batches):,} batches: {seconds:.1f} s")
    for name, process in processes.items():
        cpu_ms = 1000 * (_get_cpu_time(process) - start_cpu_s[name]) / len(batches)
        print(f"{name}: {cpu_ms:.1f} ms of CPU a batch, {process.memory_info().rss / 1e6:.0f} MB")
    payloads = batches[0], _build_stub_results(batches[0])
    batch_kb, results_kb = (len(pickle.dumps(payload)) / 1000 for payload in payloads)
    print(f"a batch is {batch_kb:.1f} kB, and its results {results_kb:.1f} kB")


def _get_cpu_time(process):
    return sum(process.cpu_times()[:2])
