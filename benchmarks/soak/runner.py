"""Fault injection: checks that nothing is lost, duplicated or leaked.

    unshare --user --map-root-user --mount python -m benchmarks soak WORK

`unshare` lets the full-disk fault mount a small file system. The bucket faults need SeaweedFS's
`weed` on PATH. Every group of faults ends with the check of tests/support/loss_checker.py.
"""

import random
import shutil
import time
from collections import Counter
from functools import partial

from benchmarks.soak.bucket_faults import disconnect_bucket, fail_listings
from benchmarks.soak.file_faults import alter_files, kill_recovering_runs
from benchmarks.soak.fixture import SoakFixture
from benchmarks.soak.process_faults import (
    break_decoder,
    fill_disk,
    interrupt_runs,
    kill_processes,
    kill_starting_worker,
    start_concurrent_runs,
)
from benchmarks.support.arguments import add_part_selection, add_work_directory

_WHOLE_COMMAND, _IN_PROCESS = "whole command", "in process"
# Group -> its function, how it runs nightsift, and its number of faults per 1,000.
_FAULT_GROUPS = {
    "kills": (kill_processes, _WHOLE_COMMAND, 40),
    "recovery-kills": (kill_recovering_runs, _WHOLE_COMMAND, 15),
    "startup-kill": (kill_starting_worker, _WHOLE_COMMAND, 1),
    "ctrl-c": (partial(interrupt_runs, timeout_s=5), _WHOLE_COMMAND, 8),
    "crash": (partial(break_decoder, fault="crash"), _WHOLE_COMMAND, 1),
    "hang": (partial(break_decoder, fault="hang"), _WHOLE_COMMAND, 1),
    "two-runs": (start_concurrent_runs, _WHOLE_COMMAND, 1),
    "full-disk": (fill_disk, _WHOLE_COMMAND, 4),
    "outage": (disconnect_bucket, _WHOLE_COMMAND, 4),
    "listings": (fail_listings, _IN_PROCESS, 40),
    "files": (alter_files, _IN_PROCESS, 885),
}


def add_arguments(parser):
    """Add this benchmark's arguments to `parser`."""
    add_work_directory(parser)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--faults", type=int, default=1000, help="in all groups; at least 1 in each"
    )
    add_part_selection(parser, _FAULT_GROUPS)
    parser.add_argument("--scorer", default="scene", help="of the second night's whole commands")


def _print_counts(counts_by_mode):
    for mode, counts in counts_by_mode.items():
        print(f"\n{counts.total():5,}  {mode}")
        for kind, count in sorted(counts.items()):
            print(f"{count:5,}    {kind}")
    print(f"\n{sum(counts.total() for counts in counts_by_mode.values()):5,}  faults in all")


def run_benchmark(arguments):
    """Inject the selected groups of faults, and print their counts. A failed check raises."""
    shutil.rmtree(directory := arguments.work_directory / "soak", ignore_errors=True)
    fixture = SoakFixture(directory, arguments.scorer)
    counts_by_mode = {_WHOLE_COMMAND: Counter(), _IN_PROCESS: Counter()}
    shortfall = 0  # faults whose command had already ended; added to the next group
    for name in arguments.only:
        inject_faults, mode, per_thousand = _FAULT_GROUPS[name]
        count = max(1, round(arguments.faults * per_thousand / 1000)) + shortfall
        start_s = time.monotonic()
        counts = Counter(inject_faults(fixture, random.Random(f"{arguments.seed} {name}"), count))
        counts_by_mode[mode] += counts
        shortfall = count - counts.total()
        elapsed_s = time.monotonic() - start_s
        print(f"{name}: passed {counts.total():,} in {elapsed_s:.0f} s", flush=True)
    _print_counts(counts_by_mode)
