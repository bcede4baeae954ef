import numpy as np
import pytest

from pipeline.config.loader import apply_overrides
from stages.core.schemas import BOX_COLUMNS
from stages.core.stage import Signal
from stages.scoring.combined import combine_signals
from storage.errors import UsageError


def make_rows(scores, **columns):
    starts = np.arange(len(scores))
    spans = {"start_frame": starts, "end_frame": starts + 1, "start_s": starts, "end_s": starts + 1}
    return spans | {"score": np.array(scores)} | columns


@pytest.mark.parametrize(
    ("uses_fallback", "expected_label", "expected_x0"), [(False, "", np.nan), (True, "fast", 5)]
)
def test_signal_without_label_or_box(uses_fallback, expected_label, expected_x0):
    signals = {"motion": Signal(is_fallback=True), "plain": Signal(uses_fallback=uses_fallback)}
    boxes = {name: np.float32([5, 5]) for name in BOX_COLUMNS}
    inputs = {
        "calibration": {"signal": [*signals], "level": [1, 1], "scale": [1, 1]},
        "motion": make_rows([0.9, 0.1], label=np.array(["fast"] * 2, object), **boxes),
        "plain": make_rows([0.1, 0.9], label=np.ma.masked_all(2, object)),
    }
    combined = combine_signals(signals.get, inputs)
    assert list(combined["signal"]) == ["motion", "plain"]
    assert list(combined["label"]) == ["fast", expected_label]
    np.testing.assert_equal(combined["x0"], [5, expected_x0])


def test_signal_is_ignored_outside_its_rows():
    inputs = {
        "calibration": {"signal": ["dense", "sparse"], "level": [1, 1], "scale": [1, 1]},
        "dense": make_rows([0.1, 0.1, 0.1]),
        "sparse": {name: column[1:2] for name, column in make_rows([0.9] * 3).items()},
    }
    combined = combine_signals(lambda _: Signal(), inputs)
    assert list(combined["signal"]) == ["dense", "sparse", "dense"]


def test_signals_are_sorted_and_must_be_scorers_or_models():
    settings = apply_overrides({}, ["combined.signals=[yard,text,gate,scene,text]"])
    assert settings.combined.signals == ("scene", "text", "gate", "yard")
    for name in ("combined", "calibration", "motion", "events"):
        with pytest.raises(UsageError, match=f"'{name}' is not one of scene, rules, text"):
            apply_overrides({}, [f"combined.signals={name}"])
