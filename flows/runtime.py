"""Setting up a process, before the libraries are imported."""

import _thread
import atexit
import gc
import logging
import os
import signal
import sys
import threading
import time
import warnings

from pipeline.execution.process_state import GC_THRESHOLDS

PROCESS_START_S = time.monotonic()
_SIGINT_RESEND_DELAY_S = 0.05
_NO_TELEMETRY_ENVIRONMENT = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
}
# For a worker, before it starts. Otherwise glibc releases freed memory immediately, so that each
# tensor incurs page faults; and only its first arena gets huge pages, which are faster.
ALLOCATOR_ENVIRONMENT = {
    "MALLOC_TRIM_THRESHOLD_": str(256 << 20),
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_ARENA_MAX": "1",
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
}
_QUIET_ENVIRONMENT = {
    "PYTHONWARNINGS": "ignore",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    # These libraries install their own stderr handlers.
    "DIFFUSERS_VERBOSITY": "critical",
    "HF_HUB_VERBOSITY": "critical",
    "PREFECT_INTERNAL_LOGGING_LEVEL": "CRITICAL",
    "TRANSFORMERS_VERBOSITY": "critical",
}


def is_debugging() -> bool:
    """Return whether NIGHTSIFT_DEBUG is set."""
    return os.environ.get("NIGHTSIFT_DEBUG", "0") not in ("", "0")


def disable_telemetry() -> None:
    """Turn off the libraries' telemetry unless the user set it, and proxies for loopback."""
    for name, value in _NO_TELEMETRY_ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    # Requests to the temporary server must not be sent to the user's proxy.
    no_proxy = os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or "localhost"
    if no_proxy != "*" and "127.0.0.1" not in no_proxy.split(","):
        os.environ["no_proxy"] = f"{no_proxy},127.0.0.1"


def suppress_library_logs() -> None:
    """Keep log records and warnings off stderr. Records still reach a run's log."""
    if is_debugging():
        return
    os.environ.update(_QUIET_ENVIRONMENT)
    warnings.simplefilter("ignore")
    for logger in list(logging.root.manager.loggerDict.values()):
        if isinstance(logger, logging.Logger):  # on a worker, Dask's are already configured
            logger.handlers.clear()
            logger.propagate = True
    # Prefect and Dask add no console handler if the root logger has a handler with a formatter.
    handler = logging.NullHandler()
    handler.setFormatter(logging.Formatter())
    logging.root.handlers = [handler]


def raise_gc_thresholds() -> None:
    """Collect garbage less often, and not at exit."""
    gc.set_threshold(*GC_THRESHOLDS)
    atexit.register(gc.freeze)


def install_interrupt_hook() -> None:
    """Send SIGINT again whenever Python discards a KeyboardInterrupt as unraisable.

    That happens in `__del__`, in weakref callbacks and in `gc.callbacks`, where Dask has one.
    """
    previous_hook, main_thread_id = sys.unraisablehook, threading.get_ident()

    def resend_sigint() -> None:
        time.sleep(_SIGINT_RESEND_DELAY_S)  # an exception inside the hook is discarded too
        signal.pthread_kill(main_thread_id, signal.SIGINT)

    def handle_unraisable(unraisable: "sys.UnraisableHookArgs") -> None:
        if issubclass(unraisable.exc_type, KeyboardInterrupt):
            # Not threading.Thread: the interrupted code may hold that module's locks.
            _thread.start_new_thread(resend_sigint, ())
        else:
            previous_hook(unraisable)

    sys.unraisablehook = handle_unraisable
