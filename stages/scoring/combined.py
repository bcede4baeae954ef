"""The `combined` scorer: the rarest of its signals, each calibrated on the camera's baseline.

Each signal gets a share of the false alarms, so their sum is the rate that a score represents.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import Field, field_validator

from stages.core.arrays import Columns, compute_covered_duration_s
from stages.core.schemas import BOX_COLUMNS, SCORES_SCHEMA
from stages.core.settings import Section
from stages.core.stage import MIN_BASELINE_DURATION_S, CameraStage, Signal, TableStage
from stages.core.types import SPAN_COLUMNS
from stages.scoring.calibration import (
    ExponentialTail,
    compute_block_maxima,
    compute_calibrated_score,
    fit_tail,
)

SignalLookup = Callable[[str], Signal]

_CALIBRATION, _COMBINED = "calibration", "combined"
# A model is trained on this site, so it weighs as much as the built-in signals together.
# Its logit of 0 is a probability of 0.5.
_MODEL_SIGNAL = Signal(false_alarm_weight=1.0, uses_fallback=True)
_MAX_SCALE_FACTOR = 3  # a fitted scale stays within this factor of the default scale


def build_combined_stages(
    built_in_signals: Mapping[str, Signal],
    plugin_signals: Mapping[str, Signal],
    non_scorer_names: Collection[str],
) -> tuple[CameraStage[Any], TableStage[Any]]:
    """Return the `calibration` and `combined` stages for the registered scorers.

    `built_in_signals` is the default of combined.signals, in order of temporal resolution.
    A name that belongs to no stage is taken to be a trained model.
    """
    signals = {**built_in_signals, **plugin_signals}

    class CombinedSettings(Section):
        signals: tuple[str, ...] = Field(default=tuple(built_in_signals), min_length=1)
        """The scorers to fuse, including plugins and trained models. Others are not computed."""

        @field_validator("signals")
        @classmethod
        def _sort_signals(cls, names: tuple[str, ...]) -> tuple[str, ...]:
            if invalid := sorted({*names} & {*non_scorer_names, _CALIBRATION, _COMBINED}):
                raise ValueError(f"'{invalid[0]}' is not one of {', '.join(signals)}, or a model")
            other_names = sorted({*names} - built_in_signals.keys())
            return (*(name for name in built_in_signals if name in names), *other_names)

    def get_signal(name: str) -> Signal:
        return signals.get(name, _MODEL_SIGNAL)

    calibration = CameraStage(
        name=_CALIBRATION,
        version=1,
        settings=CombinedSettings,
        section=_COMBINED,
        reads=lambda settings: settings.signals,
        schema=pa.schema({"signal": pa.string(), "level": pa.float64(), "scale": pa.float64()}),
        load=lambda settings, _: partial(fit_calibration, get_signal, settings.signals),
    )
    combined = TableStage(
        name=_COMBINED,
        version=1,
        settings=CombinedSettings,
        reads=lambda settings: (*settings.signals, _CALIBRATION),
        schema=SCORES_SCHEMA,
        load=lambda *_: partial(combine_signals, get_signal),
        is_calibrated=True,
    )
    return calibration, combined


def fit_calibration(
    get_signal: SignalLookup, names: tuple[str, ...], videos: Iterable[Mapping[str, Columns]]
) -> dict[str, Any]:
    """Return the level and scale of each signal's tail on the baseline `videos`."""
    maxima: dict[str, list[NDArray[Any]]] = {name: [] for name in names}
    durations_s = dict.fromkeys(names, 0.0)
    for video in videos:
        for name, rows in video.items():
            values = get_signal(name).transform(rows["score"])
            maxima[name].append(compute_block_maxima(rows["start_s"], values))
            durations_s[name] += compute_covered_duration_s(rows)
    tails = [
        _fit_signal_tail(get_signal(name), np.concatenate(maxima[name]), durations_s[name])
        for name in names
    ]
    return {
        "signal": names,
        "level": [tail.level for tail in tails],
        "scale": [tail.scale for tail in tails],
    }


def _fit_signal_tail(signal: Signal, maxima: NDArray[Any], duration_s: float) -> ExponentialTail:
    scale = signal.default_scale
    if duration_s < MIN_BASELINE_DURATION_S:
        return ExponentialTail(signal.default_level, scale)
    scale_bounds = scale / _MAX_SCALE_FACTOR, scale * _MAX_SCALE_FACTOR
    tail = fit_tail(maxima, duration_s / 3600, scale_bounds)
    return replace(tail, level=max(tail.level, signal.min_level))


def combine_signals(get_signal: SignalLookup, inputs: Mapping[str, Columns]) -> dict[str, Any]:
    """Return a row for each row of the first signal, with the label and box of the rarest one."""
    calibration = inputs[_CALIBRATION]
    fitted_tails = map(ExponentialTail, calibration["level"], calibration["scale"])
    tails = dict(zip(calibration["signal"], fitted_tails, strict=True))
    signals = {name: get_signal(name) for name in tails if len(inputs[name]["score"])}
    if not signals:
        return {name: [] for name in SCORES_SCHEMA.names}
    names = list(signals)
    spans = {column: inputs[names[0]][column] for column in SPAN_COLUMNS}
    rows = {
        name: np.searchsorted(inputs[name]["start_frame"], spans["start_frame"], "right") - 1
        for name in names
    }
    weights = np.array([signal.false_alarm_weight for signal in signals.values()])
    neg_log_rates = np.log(weights / weights.sum())[:, None] + [
        tails[name].compute_neg_log_rate(signal.transform(inputs[name]["score"]))[rows[name]]
        for name, signal in signals.items()
    ]
    for index, name in enumerate(names[1:], 1):  # a plugin may omit rows
        is_past_end = spans["start_frame"] >= inputs[name]["end_frame"][rows[name]]
        neg_log_rates[index, is_past_end | (rows[name] < 0)] = -np.inf
    rarest_indices = neg_log_rates.argmax(axis=0)

    def select_from_rarest(column: str, default: Any) -> NDArray[Any]:
        values = {
            name: _fill_nulls(inputs[name][column][rows[name]], default)
            for name in names
            if column in inputs[name] and np.ma.count(inputs[name][column])
        }
        fallback = next((values[name] for name in values if signals[name].is_fallback), default)
        choices = [
            values.get(name, fallback if signal.uses_fallback else default)
            for name, signal in signals.items()
        ]
        return np.asarray(np.choose(rarest_indices, choices))

    nan = np.float32("nan")
    return {
        **spans,
        "score": compute_calibrated_score(neg_log_rates.max(axis=0)),
        "signal": np.array(names, object)[rarest_indices],
        "label": select_from_rarest("label", np.array("", object)),
        "probability": pa.array(select_from_rarest("probability", nan), from_pandas=True),
        **{column: select_from_rarest(column, nan) for column in BOX_COLUMNS},
        "box_frame": select_from_rarest("box_frame", spans["start_frame"]),
    }


def _fill_nulls(values: NDArray[Any], default: Any) -> NDArray[Any]:
    return np.where(np.ma.getmaskarray(values), default, np.ma.getdata(values))
