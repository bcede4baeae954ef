"""The stacks of a worker that crashes or hangs during a batch.

Such a process cannot send anything, so `faulthandler` writes to a file in the store's
temporary directory, which another process on that machine reads afterwards.
"""

import faulthandler
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from storage.store.layout import Store


@contextmanager
def open_stack_dump(store: Store, task_key: str) -> Iterator[TextIO]:
    """Yield the file that a fatal signal dumps to. It remains only if the process dies."""
    path = _get_dump_path(store, task_key)
    try:
        with path.open("w") as file:
            faulthandler.enable(file)
            try:
                yield file
            finally:
                faulthandler.disable()
    finally:
        path.unlink(missing_ok=True)


def pop_stack_dump(store: Store, task_key: str) -> str | None:
    """Read and delete a batch's dump. Return None if this machine does not have it."""
    path = _get_dump_path(store, task_key)
    try:
        dump = path.read_text(errors="replace")
    except FileNotFoundError:
        return None
    path.unlink(missing_ok=True)
    return dump


def _get_dump_path(store: Store, task_key: str) -> Path:
    return store.make_temporary_path().with_name(f"{task_key}.stacks")
