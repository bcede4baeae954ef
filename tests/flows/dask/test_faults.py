"""A short version of `python -m benchmarks soak`. Each fault function makes its own assertions."""

import random
import re

import pytest

from benchmarks.soak import process_faults
from benchmarks.soak.fixture import FAULTY_VIDEO, SoakFixture
from pipeline.monitoring.run_table import list_recent_runs
from storage.store.layout import Store

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def soak_fixture(tmp_path_factory):
    """`scene` has a baseline like the default scorer, and its workers do not import torch."""
    return SoakFixture(tmp_path_factory.mktemp("soak"), "scene")


def test_killed_drivers_and_workers_lose_no_finished_work(soak_fixture):
    process_faults.kill_processes(soak_fixture, random.Random(0), 2)


def test_worker_that_dies_at_startup_is_replaced(soak_fixture):
    process_faults.kill_starting_worker(soak_fixture, random.Random(0), 1)


def test_sigint_stops_a_run_whose_decoder_hangs(soak_fixture):
    process_faults.interrupt_runs(soak_fixture, random.Random(0), 1)


@pytest.mark.parametrize("fault", ["crash", "hang"])
def test_decoder_crash_or_hang_fails_one_video(soak_fixture, fault):
    process_faults.break_decoder(soak_fixture, random.Random(0), 1, fault)
    store = Store(soak_fixture.directory / "store")
    log = (store.root / list_recent_runs(store, 2)[1]["log"]).read_text()
    assert log.count("Segmentation fault" if fault == "crash" else "Timeout (0:00:05") == 2
    assert len(re.findall(r'sitecustomize.py", line \d+ in open', log)) >= 2
    assert re.search(rf"died, with \['\S+{FAULTY_VIDEO}'\]", log)
    assert re.search(r"worker tls://\S+ pipeline.execution.decode_pass: decoding", log)


def test_concurrent_runs_are_serialized_and_two_workers_share_the_work(soak_fixture):
    process_faults.start_concurrent_runs(soak_fixture, random.Random(0), 1)
