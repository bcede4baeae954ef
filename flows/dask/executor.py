"""The executor that runs jobs on the scheduler in run.scheduler, or on a local cluster."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from pipeline.execution.executor import ExecutionOptions, Executor, fetch_weights
from pipeline.graph.job import Job, JobResult
from storage.errors import NightsiftError, UsageError, format_error

if TYPE_CHECKING:
    from distributed import Client, LocalCluster

    from flows.dask.dispatcher import BatchDispatcher

_prestarted_cluster: ContextVar["LocalCluster | None"] = ContextVar("cluster", default=None)


@contextmanager
def prestart_cluster() -> Iterator[None]:
    """Start the local cluster now, for a flow that will begin once Prefect is ready."""
    from flows.dask.local_cluster import start_local_cluster

    with start_local_cluster() as cluster:
        token = _prestarted_cluster.set(cluster)
        try:
            yield
        finally:
            _prestarted_cluster.reset(token)


@contextmanager
def open_executor(persistent_api_url: str | None = None) -> Iterator[Executor]:
    """Yield a Dask executor. Batches are reported as tasks to the Prefect API, if one is given."""
    with ExitStack() as stack:
        yield _DaskExecutor(stack, persistent_api_url)


class _DaskExecutor:
    """Connects when it first has jobs, and registers the cleanup on `stack`."""

    def __init__(self, stack: ExitStack, api_url: str | None) -> None:
        self._stack, self._api_url = stack, api_url
        self._dispatcher: BatchDispatcher | None = None

    def execute_jobs(self, jobs: Sequence[Job], options: ExecutionOptions) -> Iterator[JobResult]:
        scheduler = options.run_settings.scheduler
        self._dispatcher = self._dispatcher or self._create_dispatcher(scheduler)
        if not scheduler:
            fetch_weights(jobs, options.progress)
        options.progress.start_phase("Starting workers")
        return self._dispatcher.execute_jobs(jobs, options)

    def _create_dispatcher(self, scheduler: str) -> "BatchDispatcher":
        from distributed import Client

        from flows.dask.dispatcher import BatchDispatcher
        from flows.dask.local_cluster import start_local_cluster
        from flows.dask.worker import process_videos

        stack, api_url = self._stack, self._api_url
        client_class: Any = Client
        task: Callable[[bytes], list[JobResult]] = process_videos
        # A Prefect task costs each worker a second, so only if workers can reach a persistent API.
        if api_url and (not scheduler or _is_loopback(scheduler) or not _is_loopback(api_url)):
            from prefect import Task
            from prefect.cache_policies import NO_CACHE
            from prefect_dask.client import PrefectDaskClient

            client_class = PrefectDaskClient
            # The store is the cache. Prefect's cache would be keyed by the flow run.
            task = Task(task, name="process-videos", cache_policy=NO_CACHE, persist_result=False)
        if scheduler:
            client = stack.enter_context(_connect_to_scheduler(client_class, scheduler))
        else:
            cluster = _prestarted_cluster.get() or stack.enter_context(start_local_cluster())
            client = stack.enter_context(client_class(cluster, set_as_default=False))
        return BatchDispatcher(client, task)


@contextmanager
def _connect_to_scheduler(client_class: Any, scheduler: str) -> Iterator["Client"]:
    from distributed import Security

    from flows.dask.version_check import check_version, get_running_version

    if (
        scheduler.startswith("tls://")
        and not Security().get_connection_args("client")["ssl_context"]
    ):
        raise UsageError(
            f"--scheduler {scheduler} requires distributed.comm.tls.ca-file and .client.cert "
            "in Dask's configuration: see docs/operations.md"
        )
    try:
        client = client_class(scheduler, set_as_default=False)
    except ValueError as error:
        raise UsageError(f"--scheduler {scheduler}: write it as tls://HOST:8786") from error
    except OSError as error:
        raise NightsiftError(f"no Dask scheduler at {scheduler}: {format_error(error)}") from error
    with client:
        try:  # the scheduler unpickles each task's function, so it needs nightsift too
            remote_version = client.run_on_scheduler(get_running_version)
        except ImportError as error:
            remote_version = error
        check_version(f"the scheduler {scheduler}", remote_version)
        yield client


def _is_loopback(address: str) -> bool:
    host = urlsplit(address if "://" in address else f"//{address}").hostname or ""
    return host in ("localhost", "::1") or host.startswith("127.")
