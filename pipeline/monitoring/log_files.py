"""Capturing log records, with credentials removed, and a run's log file in the store."""

import logging
import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from pipeline.common.formatting import escape_unprintable
from storage.errors import NightsiftError, format_error
from storage.fs.paths import is_remote
from storage.store.layout import Store

_PACKAGES = ("flows", "pipeline", "stages", "storage")
_RECORD_FORMAT = "%(asctime)s %(levelname)s %(name)s: %(message)s"
_UPLOAD_INTERVAL_S = 60
_URL = re.compile(r"\S*:/\S*")
_SECRET_VARIABLE = re.compile(r"SECRET|TOKEN|PASSWORD|AUTH_STRING|CONNECTION_STRING|KEY(_ID)?$")
_MIN_SECRET_LENGTH = 6  # shorter values are flags, such as TOKENIZERS_PARALLELISM=false


def redact_credentials(text: str) -> str:
    """Remove passwords and queries of URLs, and the values of secret environment variables."""
    for name, value in os.environ.copy().items():
        if len(value) >= _MIN_SECRET_LENGTH and _SECRET_VARIABLE.search(name.upper()):
            text = text.replace(value, f"${name}")
    return _URL.sub(lambda url: format_error(ValueError(url[0])), text)


class _RedactingHandler(logging.Handler):
    """Passes each record to `write` as text that holds no credentials or control characters."""

    def __init__(self, write: Callable[[str], None], record_format: str) -> None:
        super().__init__(logging.INFO)
        self._write = write
        self.formatter = logging.Formatter(record_format, "%Y-%m-%dT%H:%M:%SZ")
        self.formatter.converter = time.gmtime

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno < logging.WARNING and record.name.partition(".")[0] not in _PACKAGES:
            return
        try:
            lines = redact_credentials(self.format(record)).split("\n")
            with suppress(OSError):  # a full disk is reported by the write that it stops
                self._write("\n  ".join(map(escape_unprintable, lines)))
        except Exception:
            self.handleError(record)


@contextmanager
def capture_logs(write: Callable[[str], None], record_format: str) -> Iterator[None]:
    """Pass nightsift's records from INFO up, and libraries' from WARNING up, to `write`."""
    handler = _RedactingHandler(write, record_format)
    with ExitStack() as stack:
        for logger in map(logging.getLogger, _PACKAGES):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(min(logger.getEffectiveLevel(), logging.INFO))
        logging.root.addHandler(handler)
        stack.callback(logging.root.removeHandler, handler)
        yield


@contextmanager
def write_log_file(store: Store, path: Path) -> Iterator[None]:
    """Capture this process's records in `path`, a file of `store`."""
    with ExitStack() as stack:
        if is_remote(path):
            write_line = stack.enter_context(_upload_periodically(store, path))
        else:
            path.parent.mkdir(exist_ok=True)

            def write_line(text: str) -> None:
                with path.open("a", encoding="utf-8") as file:
                    file.write(f"{text}\n")

        stack.enter_context(capture_logs(write_line, _RECORD_FORMAT))
        yield


@contextmanager
def _upload_periodically(store: Store, path: Path) -> Iterator[Callable[[str], None]]:
    """Yield a function that appends a record. Objects have no append, so each upload is whole."""
    records: list[str] = []
    uploaded_count = -1
    has_ended = threading.Event()

    def upload_records() -> None:
        nonlocal uploaded_count
        if len(snapshot := records.copy()) > uploaded_count:
            # The run reports an unreachable bucket or a lost lease at its next write.
            with suppress(OSError, NightsiftError):
                store.write_file(path, "".join(f"{text}\n" for text in snapshot).encode())
                uploaded_count = len(snapshot)

    def upload_until_ended() -> None:
        while not has_ended.wait(_UPLOAD_INTERVAL_S):
            upload_records()

    upload_records()
    uploader = threading.Thread(target=upload_until_ended, daemon=True)
    uploader.start()
    try:
        yield records.append
    finally:
        has_ended.set()
        uploader.join()
        upload_records()
