"""Real servers and workers for a test, and waiting on them."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_LOOPBACK_OPTIONS = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]

# A shell starts background jobs with SIGINT ignored, which their children would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


def get_executable_path(name):
    return str(Path(sys.executable).with_name(name))


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def make_python_path_env(directory, **variables):
    """Return an environment with `directory` first on PYTHONPATH, and the `variables` variables."""
    paths = [str(directory), *filter(None, [os.environ.get("PYTHONPATH")])]
    return os.environ | {"PYTHONPATH": os.pathsep.join(paths), **variables}


def wait_until(condition, timeout_s=120):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"condition was still false after timeout_s={timeout_s}")
        time.sleep(0.1)
    return result


@contextmanager
def start_process(name, *arguments, **options):
    """Yield a process of the executable `name`, then kill its process group."""
    command = [get_executable_path(name), *map(str, arguments)]
    with subprocess.Popen(command, start_new_session=True, text=True, **options) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def start_dask_worker(client, name, directory, **options):
    arguments = ["--name", name, "--nthreads", 2, "--no-nanny", "--local-directory", directory]
    address = client.scheduler.address
    return start_process(
        "dask", "worker", address, *_LOOPBACK_OPTIONS, *arguments, cwd=directory, **options
    )


@contextmanager
def start_dask_cluster(directory, **options):
    """Yield a client of a `dask scheduler` with the workers "one" and "two"."""
    from distributed import Client

    port = find_free_port()
    with ExitStack() as stack:
        scheduler = start_process(
            "dask", "scheduler", "--port", port, *_LOOPBACK_OPTIONS, cwd=directory, **options
        )
        stack.enter_context(scheduler)
        client = Client(f"tcp://127.0.0.1:{port}", timeout=120, set_as_default=False)
        stack.enter_context(client)
        for name in ("one", "two"):
            stack.enter_context(start_dask_worker(client, name, directory, **options))
        client.wait_for_workers(2, timeout=120)
        yield client
