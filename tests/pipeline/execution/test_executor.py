"""InProcessExecutor: progress, the deadline, errors and process-wide state."""

import gc
import logging
import os
import shutil
import subprocess
import sys
import warnings
from dataclasses import replace
from types import SimpleNamespace

import cv2
import pytest
import torch

from pipeline.common.progress import Progress
from pipeline.execution.executor import InProcessExecutor
from pipeline.execution.process_state import use_worker_settings
from storage.errors import UsageError


class CallbackProgress(Progress):
    """Calls `on_progress(completed, total)` while videos are processed."""

    def __init__(self, on_progress):
        self._on_progress, self._total = on_progress, None

    def start_phase(self, activity, total=None):
        self._total = total if activity.startswith("Processing") else None

    def set_completed(self, done):
        if self._total:
            self._on_progress(done, self._total)


def get_thread_counts():
    return torch.get_num_threads(), cv2.getNumThreads()


@pytest.fixture
def three_threads():
    torch_count, opencv_count = get_thread_counts()
    torch.set_num_threads(3)
    cv2.setNumThreads(3)
    yield
    torch.set_num_threads(torch_count)
    cv2.setNumThreads(opencv_count)


def test_progress_increases_to_its_total(text_project):
    text_project.add("a.mp4", "b.mp4", "c.mp4")
    fractions = []
    text_project.run(progress=CallbackProgress(lambda done, total: fractions.append(done / total)))
    assert fractions == sorted(fractions)
    assert (fractions[0], fractions[-1]) == (0, pytest.approx(1))
    assert len(set(fractions)) > 3


@pytest.mark.slow
def test_deadline_interrupts_a_batch_and_keeps_finished_videos(text_project):
    class FirstVideoDeadline(SimpleNamespace):
        @property
        def has_passed(self):
            return bool(text_project.files("cache/events/*/*.parquet"))

    def execute_jobs(jobs, options):
        deadline = FirstVideoDeadline(is_set=True)
        return InProcessExecutor().execute_jobs(jobs, replace(options, deadline=deadline))

    text_project.add("a.mp4", "b.mp4", "c.mp4", frames=600)
    summary = text_project.run("run.batch_frames=1", execute_jobs=execute_jobs)
    assert (summary["videos"]["processed"], summary["postponed"]) == (1, 2)
    assert not text_project.files(".unfinished/*")
    assert text_project.run()["decoded"] == 2


def test_missing_or_corrupt_model_raises_usage_error(text_project, tiny_xclip, tmp_path):
    model_directory = shutil.copytree(tiny_xclip, tmp_path / "model")
    text_project.configure(str(tiny_xclip), str(model_directory))
    text_project.add("a.mp4")
    (model_directory / "model.safetensors").write_bytes(b"truncated")
    with pytest.raises(UsageError, match="does not load"):
        text_project.run()
    shutil.rmtree(model_directory)
    with pytest.raises(UsageError, match="does not exist"):
        text_project.run()


def test_run_restores_process_state(text_project, three_threads):
    def get_state():
        loggers = map(logging.getLogger, ("", "flows", "pipeline", "stages", "storage"))
        return (
            get_thread_counts(),
            cv2.utils.logging.getLogLevel(),
            gc.get_threshold(),
            dict(os.environ),
            warnings.filters[:],
            [(logger.level, logger.handlers[:]) for logger in loggers],
        )

    text_project.add("a.mp4")
    text_project.run()  # libraries change the environment and the filters when they are imported
    text_project.add("b.mp4")
    expected_state, thread_counts = get_state(), set()
    text_project.run(progress=CallbackProgress(lambda *_: thread_counts.add(get_thread_counts())))
    assert thread_counts == {(1, 1)}
    assert get_state() == expected_state
    assert get_thread_counts() == (3, 3)


def test_overlapping_runs_restore_state_when_the_last_one_ends(three_threads):
    first, second = use_worker_settings(), use_worker_settings()
    first.__enter__()
    with second:
        first.__exit__(None, None, None)
        assert get_thread_counts() == (1, 1)
    assert get_thread_counts() == (3, 3)


@pytest.mark.slow
def test_torch_gets_its_default_thread_count_if_the_run_imported_it():
    script = """
from concurrent.futures import ThreadPoolExecutor
from pipeline.execution.process_state import use_worker_settings
from stages.core.device import Hardware
with use_worker_settings(), ThreadPoolExecutor() as pool:
    pool.submit(Hardware("cpu").get_torch_device).result()
import torch
print(torch.get_num_threads())
"""
    env = os.environ | {"MKL_NUM_THREADS": "2", "MKL_DYNAMIC": "false", "OMP_NUM_THREADS": "2"}
    assert subprocess.check_output([sys.executable, "-c", script], env=env, text=True) == "2\n"
