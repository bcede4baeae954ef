"""Decoding frames in a child process, so that a decoder crash or hang affects no other frame.

The child is a plain subprocess. One from `multiprocessing` would import the parent's `__main__`
again, which reruns a script that has no guard.
"""

import faulthandler
import logging
import os
import subprocess
import sys
import threading
import traceback
from collections import Counter
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe

from storage.archive.file import ArchiveFile

logger = logging.getLogger(__name__)

_MAX_SIDE = 480
_DECODE_TIMEOUT_S = 120
_MAX_ATTEMPTS = 2  # per frame: the process may have been killed for another reason
_MAX_CRASHES_PER_FILE = 4
_CHILD_SOURCE = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    f"from {__name__} import serve_requests; serve_requests(int(sys.argv[1]))"
)


@dataclass(frozen=True)
class FrameRequest:
    """The frame at `time_s` of a video whose frames have `size`."""

    file: ArchiveFile
    time_s: float
    size: tuple[int, int]

    def decode_jpeg(self) -> bytes | None:
        """Decode in this process, and return a thumbnail, or None if there is no such frame."""
        from stages.video.encode import extract_jpeg

        return extract_jpeg(self.file, self.time_s, self.size, _MAX_SIDE)


class FrameDecoderProcess:
    """Starts its process on first use, and again after a crash."""

    def __init__(self) -> None:
        self._child: tuple[subprocess.Popen[bytes], Connection] | None = None
        self._crash_counts: Counter[str] = Counter()  # by path

    def decode_jpeg(self, request: FrameRequest) -> bytes | None:
        """Return None if decoding fails. Raise ChildProcessError if the process does not start."""
        path, time_s = request.file.path, request.time_s
        for _ in range(min(_MAX_ATTEMPTS, _MAX_CRASHES_PER_FILE - self._crash_counts[path])):
            connection = self._get_connection()
            try:
                connection.send(request)
                reply: bytes | str | None = connection.recv()
            except (EOFError, OSError):
                logger.warning("the decoder crashed or hung at %.1f s of %s", time_s, path)
                self._crash_counts[path] += 1
                self.close()
                continue
            if not isinstance(reply, str):
                return reply
            logger.warning("cannot decode %.1f s of %s\n%s", time_s, path, reply)
            break
        return None

    def close(self) -> None:
        """Kill the process, if it is running. It has no state to save."""
        if self._child:
            (process, connection), self._child = self._child, None
            with process, connection:
                process.kill()

    def _get_connection(self) -> Connection:
        if not self._child:
            connection, child_connection = Pipe()
            with child_connection:
                descriptor = child_connection.fileno()
                process = subprocess.Popen(
                    [sys.executable, "-c", _CHILD_SOURCE, str(descriptor), *map(str, sys.path)],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    pass_fds=[descriptor],
                )
            self._child = process, connection
            try:
                connection.recv()
            except (EOFError, OSError) as error:
                self.close()
                raise ChildProcessError("the thumbnail decoder process did not start") from error
        return self._child[1]


def serve_requests(descriptor: int) -> None:
    """Run the child: answer each FrameRequest with its result, or with a traceback as text."""

    def exit_with_parent() -> None:
        os.read(sys.stdin.fileno(), 1)  # returns when the parent exits, even after SIGKILL
        os._exit(0)

    threading.Thread(target=exit_with_parent, daemon=True).start()
    connection = Connection(descriptor)
    connection.send("ready")
    while True:
        request = connection.recv()
        faulthandler.dump_traceback_later(_DECODE_TIMEOUT_S, exit=True)
        try:
            reply = request.decode_jpeg()
        except Exception:
            reply = traceback.format_exc()
        faulthandler.cancel_dump_traceback_later()
        connection.send(reply)
