"""SIGINT that arrives where Python cannot propagate an exception."""

import subprocess
import sys

import pytest

_SCRIPT = """
import gc, signal, time
from flows import cli

def send_sigint(*arguments):
    gc.callbacks.clear()
    signal.raise_signal(signal.SIGINT)

class InterruptedFinalizer:
    __del__ = send_sigint

class FailingFinalizer:
    def __del__(self):
        raise ValueError("error in finalizer")

def run_command():
    try:
        {statement}
        time.sleep({timeout_s})
    except KeyboardInterrupt:
        raise SystemExit(130)

signal.signal(signal.SIGINT, signal.default_int_handler)
cli.app = run_command
cli.main()
"""


def run_as_command(statement, timeout_s):
    script = _SCRIPT.format(statement=statement, timeout_s=timeout_s)
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)


@pytest.mark.parametrize(
    "statement", ["gc.callbacks.append(send_sigint); gc.collect()", "InterruptedFinalizer()"]
)
def test_sigint_in_a_gc_callback_or_finalizer_stops_the_command(statement):
    result = run_as_command(statement, timeout_s=10)
    assert (result.returncode, result.stderr) == (130, "")


def test_other_unraisable_exceptions_are_still_reported():
    result = run_as_command("FailingFinalizer()", timeout_s=0.2)
    assert result.returncode == 0
    assert "ValueError: error in finalizer" in result.stderr
