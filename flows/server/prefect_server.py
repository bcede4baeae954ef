"""A Prefect server on loopback, with a password, that ends with its parent even after `kill -9`.

Prefect's ephemeral mode imports the server twice per command, migrates the user's database, and
shares it between concurrent runs. The temporary server here has a private, empty database.
"""

import gc
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from flows.runtime import is_debugging
from flows.server.auth import PrefectApi, generate_auth_string, load_or_create_auth_string
from storage.errors import NightsiftError, UsageError, format_error

_SHUTDOWN_TIMEOUT_S = 3
_AUTH_VARIABLES = ("PREFECT_SERVER_API_AUTH_STRING", "PREFECT_API_AUTH_STRING")


def start_temporary_server() -> AbstractContextManager[PrefectApi]:
    """Start a server for one command, on a free port, and yield its API."""
    return _start_server("temporary", 0, lambda port: generate_auth_string())


def start_persistent_server(port: int) -> AbstractContextManager[PrefectApi]:
    """Start a server with schedules, the UI and a database in PREFECT_HOME, and yield its API."""
    return _start_server("persistent", port, load_or_create_auth_string)


@contextmanager
def _start_server(
    kind: str, port: int, get_auth_string: Callable[[int], str]
) -> Iterator[PrefectApi]:
    """Yield the API immediately: requests wait in the socket until the server is up."""
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise UsageError(
            f"cannot listen on 127.0.0.1:{port} ({os.strerror(error.errno or 0)}): give another "
            "--port, or set PREFECT_API_URL to the server that runs there"
        ) from error
    with listener:
        port = listener.getsockname()[1]
        api = PrefectApi(f"http://127.0.0.1:{port}/api", get_auth_string(port))
        server = subprocess.Popen(
            # -P keeps a flows/ in the working directory from being imported.
            [sys.executable, "-P", "-m", __name__, kind, str(listener.fileno())],
            env=os.environ | dict.fromkeys(_AUTH_VARIABLES, api.auth_string),
            pass_fds=[listener.fileno()],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,  # carries only the cause of a failure
            stderr=sys.stderr if is_debugging() else subprocess.DEVNULL,
            start_new_session=True,  # so that it outlives a signal long enough to clean up
        )
    with server:  # closes its stdin, then waits
        try:
            yield api
        except Exception as error:
            assert server.stdout
            has_exited = select.select([server.stdout], [], [], 0)[0]
            if has_exited and not isinstance(error, NightsiftError):
                cause = server.stdout.readline().decode().strip() or f"status {server.wait()}"
                raise NightsiftError(f"Prefect's {kind} server failed: {cause}") from error
            raise


def _run_temporary_server(listener: socket.socket) -> None:
    from importlib.metadata import version

    from platformdirs import user_cache_path

    home = Path(tempfile.mkdtemp(prefix="nightsift-prefect-"))

    def remove_home() -> None:
        shutil.rmtree(home, ignore_errors=True)

    _exit_with_parent(remove_home)
    database = home / "prefect.db"
    template = user_cache_path("nightsift") / f"prefect-{version('prefect')}.db"
    os.environ.update(
        PREFECT_HOME=str(home),
        PREFECT_SERVER_DATABASE_CONNECTION_URL=f"sqlite+aiosqlite:///{database}",
        PREFECT_SERVER_UI_ENABLED="false",
    )
    try:
        if template.exists():
            shutil.copyfile(template, database)
        else:
            _migrate_database(database, template)
        # With no lifespan it starts no services and no queue, which one flow run does not need.
        _run_server(listener, lifespan="off", ephemeral=True, webserver_only=True)
    finally:
        remove_home()


def _run_persistent_server(listener: socket.socket) -> None:
    def shut_down() -> None:
        os.kill(os.getpid(), signal.SIGTERM)
        threading.Event().wait(_SHUTDOWN_TIMEOUT_S)

    _exit_with_parent(shut_down)
    origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
    os.environ["PREFECT_API_URL"] = f"{origin}/api"
    os.environ["PREFECT_SERVER_UI_API_URL"] = "/api"
    # Prefect's default lets any web page in the user's browser start runs.
    os.environ.setdefault("PREFECT_SERVER_CORS_ALLOWED_ORIGINS", origin)
    _run_server(listener, lifespan="on")


def _run_server(listener: socket.socket, lifespan: Any, **options: Any) -> None:
    import uvicorn
    from prefect.server.api.server import create_app
    from starlette.middleware.trustedhost import TrustedHostMiddleware

    app = TrustedHostMiddleware(create_app(**options), ["127.0.0.1", "localhost"])
    gc.freeze()
    gc.enable()
    uvicorn.Server(uvicorn.Config(app, log_level="error", lifespan=lifespan)).run([listener])


def _migrate_database(database: Path, template: Path) -> None:
    """The template only saves time, so a read-only cache directory is not an error."""
    import asyncio
    import sqlite3

    from prefect.server.database import provide_database_interface

    asyncio.run(provide_database_interface().create_db())
    with suppress(OSError, sqlite3.Error), closing(sqlite3.connect(database)) as connection:
        template.parent.mkdir(parents=True, exist_ok=True)
        temporary_path = template.with_suffix(f".{os.getpid()}")
        connection.execute("VACUUM INTO ?", [str(temporary_path)])
        temporary_path.replace(template)


def _exit_with_parent(cleanup: Callable[[], None]) -> None:
    def wait_for_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        cleanup()
        os._exit(0)

    threading.Thread(target=wait_for_parent, daemon=True).start()


def _main(kind: str, descriptor: int) -> None:
    gc.disable()  # collecting takes a third of the time of the imports
    # Both stay open until the process exits, so the parent has the cause before a request fails.
    listener = socket.socket(fileno=os.dup(descriptor))
    cause_pipe = os.dup(sys.stdout.fileno())
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    try:
        (_run_persistent_server if kind == "persistent" else _run_temporary_server)(listener)
    except Exception as error:
        os.write(cause_pipe, f"{format_error(error)}\n".encode(errors="replace"))
        raise


if __name__ == "__main__":
    _main(sys.argv[1], int(sys.argv[2]))
