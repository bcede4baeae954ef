"""A cluster's current workers: validating each, and allocating its share of its host."""

import itertools
import logging
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

from distributed import Client

from flows.dask.stack_dumps import pop_stack_dump
from flows.dask.version_check import check_plugin_versions, check_version, get_running_version
from flows.dask.worker import HostInfo, get_host_info
from pipeline.execution.batch_runner import MAX_DECODE_THREADS
from stages.core.device import Hardware
from stages.registry import get_plugin_versions
from storage.errors import NightsiftError, format_error
from storage.store.layout import Store

logger = logging.getLogger(__name__)

SCHEDULER_LOST_MESSAGE = "the connection to the Dask scheduler was lost; finished videos are kept"


@dataclass(frozen=True)
class WorkerInfo:
    """A worker that passed the version and store checks."""

    address: str
    host: str
    host_info: HostInfo
    gpu_index: int


class WorkerPool:
    """The workers of `client`, as of the last `refresh_workers`."""

    def __init__(self, client: Client, store: Store, hardware: Hardware) -> None:
        self._client, self._store, self._hardware = client, store, hardware
        self.workers: dict[str, WorkerInfo] = {}  # by address
        self.paused_addresses: set[str] = set()  # of workers that start no new task
        self.worker_count_by_host: Counter[str] = Counter()  # the maximum seen or expected
        self._allocations: dict[WorkerInfo, Hardware] = {}

    def refresh_workers(self) -> None:
        """Drop departed workers and register new ones. Raise NightsiftError for an unusable one."""
        if self._client.status != "running":
            raise NightsiftError(SCHEDULER_LOST_MESSAGE)
        states = self._client.scheduler_info(n_workers=-1)["workers"]
        names = {address: _format_worker_name(address, s["name"]) for address, s in states.items()}
        self.workers = {a: worker for a, worker in self.workers.items() if a in states}
        paused = {a for a, state in states.items() if state["status"] not in ("init", "running")}
        for address in paused - self.paused_addresses:
            logger.warning("%s is %s", names[address], states[address]["status"])
        self.paused_addresses = paused
        self.worker_count_by_host |= Counter(state["host"] for state in states.values())

        added = [address for address in states if address not in self.workers]
        for address, version in self._run_on_workers(added, get_running_version).items():
            check_version(names[address], version)
        if get_plugin_versions():
            for address, versions in self._run_on_workers(added, get_plugin_versions).items():
                check_plugin_versions(names[address], versions)
        host_infos = self._run_on_workers(added, get_host_info, self._store, self._hardware)
        for address, host_info in host_infos.items():
            self._register_worker(address, names[address], states[address]["host"], host_info)

    def list_active_workers(self) -> list[WorkerInfo]:
        """Return the workers that are not paused."""
        return [w for w in self.workers.values() if w.address not in self.paused_addresses]

    def allocate_hardware(self, worker: WorkerInfo) -> Hardware:
        """Return the worker's share of its host. It is constant, or models would be reloaded."""
        if worker not in self._allocations:
            host_info = worker.host_info
            thread_count = max(1, host_info.cpu_count // self.worker_count_by_host[worker.host])
            self._allocations[worker] = replace(
                self._hardware,
                device=self._hardware.device if host_info.gpu_count else "cpu",
                decode_threads=min(thread_count, MAX_DECODE_THREADS),
                model_threads=thread_count,
                gpu_index=worker.gpu_index,
            )
        return self._allocations[worker]

    def fetch_stack_dump(self, host: str, task_key: str) -> str | None:
        """Return a dead worker's dump, if this machine or a live worker on `host` can read it."""
        if (dump := pop_stack_dump(self._store, task_key)) is not None:
            return dump
        addresses = [a for a, worker in self.workers.items() if worker.host == host][:1]
        responses = self._run_on_workers(addresses, pop_stack_dump, self._store, task_key)
        return next((str(response or "") for response in responses.values()), None)

    def _register_worker(
        self, address: str, name: str, host: str, host_info: HostInfo | Exception
    ) -> None:
        if isinstance(host_info, Exception):
            raise NightsiftError(f"{name} cannot run jobs: {format_error(host_info)}")
        if not host_info.has_store_access:
            raise NightsiftError(
                f"{name} finds no store at {self._store.root}: every worker "
                "needs the store and the archive at the same paths"
            )
        used_indices = {worker.gpu_index for worker in self.workers.values() if worker.host == host}
        gpu_index = next(index for index in itertools.count() if index not in used_indices)
        self.workers[address] = WorkerInfo(address, host, host_info, gpu_index)
        logger.info("%s joined: %s", name, host_info)

    def _run_on_workers(self, addresses: list[str], *call: Any) -> dict[str, Any]:
        """Return the result or exception of `call` on each worker that is still connected."""
        if not addresses:
            return {}
        responses = self._client.run(*call, workers=addresses, on_error="return")
        return {a: response for a, response in responses.items() if not _is_disconnect(response)}


def _is_disconnect(response: object) -> bool:
    return isinstance(response, OSError) and response.errno is None


def _format_worker_name(address: str, name: object) -> str:
    return f"the worker {address}" if name == address else f"the worker '{name}' ({address})"
