"""Faults in whole `nightsift run` commands. Each function returns the number injected, by kind."""

import json
import os
import signal
import subprocess
import time
from collections import Counter
from contextlib import ExitStack, suppress

import psutil
from processes import wait_until

from benchmarks.soak.fixture import FAULTY_VIDEO, SECOND_NIGHT

_STARTUP_S = 6  # about how long a run takes to write anything


def _wait_for_random_point(fixture, run, monitor, rng):
    """Wait into the startup, or for some more writes. Return False if `run` ended first."""
    if rng.random() < 0.2:
        time.sleep(rng.uniform(0, _STARTUP_S))
    else:
        monitor.wait_for_writes(run, rng.randint(1, fixture.write_count // 2))
        time.sleep(rng.uniform(0, 0.05))
    return not run.has_ended()


def _kill_processes_of_run(fixture, run, monitor, rng, max_count):
    counts = Counter()
    while counts.total() < max_count and _wait_for_random_point(fixture, run, monitor, rng):
        if rng.random() < 0.5 and (workers := run.list_workers()):
            with suppress(psutil.NoSuchProcess):
                rng.choice(workers).kill()
                counts["worker killed"] += 1
        else:
            counts["driver killed"] += run.kill_driver()
            break
    return counts


def kill_processes(fixture, rng, count):
    """Send SIGKILL to the driver or a worker `count` times, over as many nights as that takes."""
    counts = Counter()
    while counts.total() < count:
        with fixture.monitor_second_night() as (store, monitor):
            status = None
            while status != 0:
                with fixture.start_run(
                    store, "--set", f"run.workers={rng.choice([1, 1, 2])}"
                ) as run:
                    counts += _kill_processes_of_run(
                        fixture, run, monitor, rng, count - counts.total()
                    )
                # Status 3: two kills hit the same video, which the next run retries.
                status = run.process.returncode
                assert status in (0, 3, -signal.SIGKILL), run.stderr
    return counts


def kill_starting_worker(fixture, rng, count):
    """Send SIGKILL to a worker as it starts. The run must still succeed."""
    for _ in range(count):
        with fixture.monitor_second_night() as (store, _):
            with fixture.start_run(store) as run:
                wait_until(run.list_workers)[0].kill()
            assert run.process.returncode == 0, run.stderr
    return {"worker killed as it starts": count}


def interrupt_runs(fixture, rng, count, timeout_s=None):
    """Send SIGINT to the process group, as a terminal does: first while a decoder hangs."""
    with fixture.monitor_second_night() as (store, _):
        for index in range(count):
            with fixture.start_run(store, fault="hang") as run:
                if index:
                    time.sleep(rng.uniform(0.5, 1.5 * _STARTUP_S))
                else:
                    wait_until(fixture.has_triggered_fault)
                    connections = [c for p in fixture.list_processes() for c in p.net_connections()]
                    assert {connection.laddr.ip for connection in connections} == {"127.0.0.1"}
                os.killpg(run.process.pid, signal.SIGINT)
                sent_s = time.monotonic()
            elapsed_s = time.monotonic() - sent_s  # its children have closed their pipes too
            assert run.process.returncode in (130, -signal.SIGINT), run.stderr
            assert not timeout_s or elapsed_s < timeout_s, f"Ctrl-C took {elapsed_s:.1f} s"
        fixture.complete_run(store)
    return {"Ctrl-C": count}


def break_decoder(fixture, rng, count, fault):
    """Make a decoder "crash" or "hang". That must fail one video, in one run."""
    for _ in range(count):
        with fixture.monitor_second_night() as (store, _):
            arguments = "--set", "run.stall_timeout_s=5"
            summary = fixture.complete_run(store, *arguments, fault=fault, expected_status=3)
            [failure] = summary["failures"]
            assert failure["video"] == FAULTY_VIDEO, failure
            assert "crashed or hung" in failure["error"], failure
            assert summary["decoded"] == len(SECOND_NIGHT) - 1, summary
            assert fixture.run_in_process(fixture.archive, store).decoded == 1
    return {f"decoder {fault}": count}


def start_concurrent_runs(fixture, rng, count):
    """Start two runs on one store. One must do all the work, and the other none."""
    for _ in range(count):
        with fixture.monitor_second_night() as (store, _):
            with ExitStack() as stack:
                arguments = store, "--set", "run.workers=2"
                runs = [stack.enter_context(fixture.start_run(*arguments)) for _ in range(2)]
            decoded_counts = sorted(json.loads(run.stdout)["decoded"] for run in runs)
            assert decoded_counts == [0, len(SECOND_NIGHT)]
    return {"two runs at once": count}


def fill_disk(fixture, rng, count):
    """Fill a real file system at a random point of each run."""
    (disk := fixture.directory / "disk").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "soak", disk], check=True)
    try:
        with fixture.monitor_second_night(disk) as (store, monitor):
            for _ in range(count):
                with fixture.start_run(store) as run:
                    monitor.wait_for_writes(
                        run, rng.randint(0, fixture.write_count // max(count, 2))
                    )
                    with suppress(OSError), (disk / "filler").open("wb", buffering=0) as filler:
                        while not run.has_ended():
                            with suppress(OSError):
                                filler.write(bytes(1 << 20))
                            time.sleep(0.001)
                (disk / "filler").unlink()
                assert run.process.returncode == 1, (run.process.returncode, run.stderr)
                assert "No space left on device" in json.loads(run.stdout)["error"], run.stderr
            fixture.complete_run(store)
    finally:
        subprocess.run(["umount", disk], check=True)
    return {"disk full": count}
