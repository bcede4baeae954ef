"""Faults in the files of an archive and a store, in the scenario of the property test."""

import time
from collections import Counter
from contextlib import contextmanager
from functools import partial
from unittest import mock

from fault_scenario import FaultScenario
from store_damage import FILE_PATTERNS

ARCHIVE_FAULTS = {
    "file overwritten": FaultScenario.overwrite_video,
    "file overwritten, half recorded": FaultScenario.overwrite_video_partially,
    "file grown": FaultScenario.grow_video,
    "file remuxed": FaultScenario.remux_video,
    "file touched": FaultScenario.touch_video,
    "file renamed": FaultScenario.rename_video,
    "names rotated": FaultScenario.rotate_names,
    "file deleted": FaultScenario.delete_video,
    "archive unmounted": FaultScenario.unmount_archive,
}
FAULTS = ARCHIVE_FAULTS | {
    f"damaged {kind}": partial(FaultScenario.corrupt_store, kind=kind) for kind in FILE_PATTERNS
}
COMMANDS = [
    *[FaultScenario.run] * 4,
    FaultScenario.rescore,
    FaultScenario.verify,
    FaultScenario.collect_garbage,
    FaultScenario.forget_video,
]
_USER_ACTIONS = [FaultScenario.add_video, FaultScenario.mark_event, FaultScenario.remount_archive]
_FAULTS_PER_EPISODE = 12


def inject_random_faults(scenario, rng, count, faults=FAULTS):
    """Return the kinds of up to `count` faults: one that does not apply is skipped."""
    kinds = (rng.choice(list(faults)) for _ in range(count))
    return [kind for kind in kinds if faults[kind](scenario, rng.choice)]


def run_episode(scenario, rng, max_count, injected_kinds):
    """Alternate up to three faults with a command, and append each fault to `injected_kinds`."""
    count = min(max_count, _FAULTS_PER_EPISODE)
    while (remaining_count := count - len(injected_kinds)) > 0:
        rng.choice(_USER_ACTIONS)(scenario, rng.choice)
        fault_count = min(rng.randint(1, 3), remaining_count)
        injected_kinds += inject_random_faults(scenario, rng, fault_count)
        rng.choice(COMMANDS)(scenario, rng.choice)
    scenario.recover_store()


@contextmanager
def report_history(scenario):
    """Attach the scenario's actions to any exception, so that it can be reproduced."""
    try:
        yield
    except Exception as error:
        error.add_note("\n".join(scenario.history))
        raise


def _prepare_scenario(directory):
    return FaultScenario(directory / "scenario").save_snapshot(directory / "snapshot")


def alter_files(fixture, rng, count):
    """Run every command in this process. Return the number of faults injected, by kind."""
    restore_scenario, counts = _prepare_scenario(fixture.directory / "files"), Counter()
    excused_counts = Counter()
    while counts.total() < count:
        scenario, injected_kinds = restore_scenario(), []
        with report_history(scenario):
            run_episode(scenario, rng, count - counts.total(), injected_kinds)
        counts.update(injected_kinds)
        excused_counts.update(scenario.checker.excused_counts)
    print(
        f"files: the faults destroyed every copy of {excused_counts['events']} events "
        f"and {excused_counts['marks']} marks"
    )
    return counts


def kill_recovering_runs(fixture, rng, count):
    """Kill the driver of a whole command that is handling altered files, then run again."""
    restore_scenario, killed_count = _prepare_scenario(fixture.directory / "recovery"), 0

    def call_after_killed_run(command):
        nonlocal killed_count
        store = scenario.checker.root
        with fixture.start_run(store, scenario.archive.path, "--config", scenario.config) as run:
            _wait_for_store_changes(store, run, rng.randint(1, 6))
            killed_count += run.kill_driver()
        command()

    while killed_count < count:
        scenario = restore_scenario()
        with report_history(scenario):
            inject_random_faults(scenario, rng, 4)
            scenario.remount_archive()
            with mock.patch.object(scenario, "call_command", call_after_killed_run):
                scenario.run()
            scenario.recover_store()
    return {"driver killed after files were altered": killed_count}


def _wait_for_store_changes(store, run, count):
    """Return after `count` polls have seen a new or replaced file, or when `run` ends."""
    directories = [store, *store.glob("tables/*"), *store.glob("cache/*/*")]
    previous_times = None
    while count >= 0 and not run.has_ended():
        times = [directory.exists() and directory.stat().st_mtime_ns for directory in directories]
        count -= times != previous_times
        previous_times = times
        time.sleep(0.002)
