"""The process-wide settings that running jobs changes, and restoring them afterwards."""

import gc
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from threading import Lock

from stages.core.device import get_initial_torch_thread_count
from stages.video.threads import limit_opencv_threads

# Prefect and torch create millions of long-lived objects, and traversing them costs seconds.
GC_THRESHOLDS = (100_000, 50, 100)


class _SavedState:
    """Reference-counted, since blocks can be nested, or overlap on several threads."""

    lock = Lock()
    reference_count = 0
    restore_stack = ExitStack()


@contextmanager
def preserve_process_state() -> Iterator[None]:
    """Restore the settings of torch, OpenCV and the garbage collector when the last block exits."""
    with _SavedState.lock:
        if not _SavedState.reference_count:
            torch = sys.modules.get("torch")  # importing it takes seconds, and may be unnecessary
            stack = _SavedState.restore_stack
            stack.callback(_restore_torch_threads, torch.get_num_threads() if torch else None)
            stack.callback(gc.set_threshold, *gc.get_threshold())
        _SavedState.reference_count += 1
    try:
        yield
    finally:
        with _SavedState.lock:
            _SavedState.reference_count -= 1
            if not _SavedState.reference_count:
                _SavedState.restore_stack.close()


@contextmanager
def use_worker_settings() -> Iterator[None]:
    """Give this process the settings of a worker, under `preserve_process_state`."""
    import cv2

    with preserve_process_state():
        with _SavedState.lock:
            if cv2.getNumThreads() != 1 or cv2.utils.logging.getLogLevel():
                stack = _SavedState.restore_stack
                stack.callback(cv2.setNumThreads, cv2.getNumThreads())
                stack.callback(cv2.utils.logging.setLogLevel, cv2.utils.logging.getLogLevel())
                limit_opencv_threads()
        gc.set_threshold(*GC_THRESHOLDS)
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(1)  # loading a model does this too, but it may be cached
        yield


def _restore_torch_threads(thread_count: int | None) -> None:
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(thread_count or get_initial_torch_thread_count())
