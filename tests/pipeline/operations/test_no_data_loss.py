"""The invariant of tests/support/loss_checker.py, under generated sequences of faults."""

import shutil

import pytest
from fault_scenario import FaultScenario
from hypothesis import HealthCheck, Phase, note, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test
from store_damage import FILE_PATTERNS

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def restore_scenario(tmp_path_factory):
    directory = tmp_path_factory.mktemp("no_data_loss")
    return FaultScenario(directory / "scenario").save_snapshot(directory / "snapshot")


def make_rule(action):
    """Return a rule that calls `action` with arguments that Hypothesis draws."""

    def apply_action(machine, data):
        action(machine.scenario, lambda options: data.draw(st.sampled_from(options)))

    apply_action.__name__ = action.__name__
    return rule(data=st.data())(apply_action)


def corrupt_store(scenario, choose):
    for _ in range(choose([1, 2, 3])):
        scenario.corrupt_store(choose, choose(list(FILE_PATTERNS)))


class StoreMachine(RuleBasedStateMachine):
    """Every command checks the invariant as it ends."""

    def __init__(self, scenario):
        super().__init__()
        self.scenario = scenario

    add_video = make_rule(FaultScenario.add_video)
    overwrite_video = make_rule(FaultScenario.overwrite_video)
    overwrite_video_partially = make_rule(FaultScenario.overwrite_video_partially)
    grow_video = make_rule(FaultScenario.grow_video)
    remux_video = make_rule(FaultScenario.remux_video)
    touch_video = make_rule(FaultScenario.touch_video)
    rename_video = make_rule(FaultScenario.rename_video)
    rotate_names = make_rule(FaultScenario.rotate_names)
    delete_video = make_rule(FaultScenario.delete_video)
    unmount_archive = make_rule(FaultScenario.unmount_archive)
    remount_archive = make_rule(FaultScenario.remount_archive)
    corrupt_store = make_rule(corrupt_store)
    mark_event = make_rule(FaultScenario.mark_event)
    run = make_rule(FaultScenario.run)
    rescore = make_rule(FaultScenario.rescore)
    verify = make_rule(FaultScenario.verify)
    collect_garbage = make_rule(FaultScenario.collect_garbage)
    forget_video = make_rule(FaultScenario.forget_video)

    def teardown(self):
        try:
            self.scenario.recover_store()
        finally:
            note("\n".join(self.scenario.history))


def test_no_fault_sequence_loses_an_event_or_a_mark(restore_scenario):
    @seed(0)
    def make_machine():
        return StoreMachine(restore_scenario())

    run_state_machine_as_test(
        make_machine,
        settings=settings(
            max_examples=20,
            stateful_step_count=20,
            phases=[Phase.generate],  # shrinking takes minutes, and the history is short
            suppress_health_check=list(HealthCheck),
        ),
    )


def test_checker_detects_lost_event(restore_scenario):
    checker = restore_scenario().checker
    min(checker.root.glob("tables/events/*.parquet")).unlink()
    with pytest.raises(AssertionError, match="lost event"):
        checker.check_losses()


def test_checker_detects_lost_mark(restore_scenario):
    checker = restore_scenario().checker
    shutil.rmtree(checker.root / "marks")
    with pytest.raises(AssertionError, match="lost mark"):
        checker.check_losses()
