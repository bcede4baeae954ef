"""Measuring the time and memory of subprocesses, and the time of calls."""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

NIGHTSIFT_EXECUTABLE = str(Path(sys.executable).with_name("nightsift"))
_MEMORY_SAMPLE_INTERVAL_S = 0.25
_POLL_INTERVAL_S = 0.01


@dataclass(frozen=True)
class Measurement:
    """The wall time, peak memory and output of a command."""

    seconds: float
    peak_mb: float  # resident, summed over the command's processes
    stdout: str

    @property
    def document(self):
        """`stdout`, parsed as JSON."""
        return json.loads(self.stdout)


def measure_command(*command) -> Measurement:
    """Run `command` and return its measurement. Exit with its stderr if it fails."""
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        start_s, last_sample_s, peak_bytes = time.perf_counter(), 0.0, 0
        process = subprocess.Popen(list(map(str, command)), stdout=stdout, stderr=stderr)
        while process.poll() is None:
            if time.perf_counter() - last_sample_s > _MEMORY_SAMPLE_INTERVAL_S:
                last_sample_s = time.perf_counter()
                with suppress(psutil.Error):
                    parent = psutil.Process(process.pid)
                    processes = [parent, *parent.children(recursive=True)]
                    peak_bytes = max(peak_bytes, sum(p.memory_info().rss for p in processes))
            time.sleep(_POLL_INTERVAL_S)
        seconds = time.perf_counter() - start_s
        stdout.seek(0)
        stderr.seek(0)
        if process.returncode:
            raise SystemExit(f"{command} failed:\n{stderr.read()}")
        return Measurement(seconds, peak_bytes / 1e6, stdout.read())


def measure_nightsift(*arguments, overrides=()) -> Measurement:
    """Return the measurement of `nightsift *arguments --json`, with a --set for each override."""
    options = [f"--set={override}" for override in overrides]
    return measure_command(NIGHTSIFT_EXECUTABLE, *arguments, *options, "--json")


def time_call(function, *arguments, **keywords):
    """Call `function`, and return its result and the elapsed seconds."""
    start_s = time.perf_counter()
    return function(*arguments, **keywords), time.perf_counter() - start_s
