"""The `events` stage: merges runs of high scores."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from pydantic import Field, model_validator

from stages.core.arrays import Columns
from stages.core.schemas import PREDICTION_FIELDS, SCORES_SCHEMA
from stages.core.settings import Section
from stages.core.stage import StageContext, TableStage, TransformFunction
from stages.scoring.calibration import compute_score_threshold


class EventSettings(Section):
    """The [events] section."""

    threshold: float = Field(default=0.5, ge=0, le=1)
    """A score at or above this starts an event. For `combined`, 0.5 is one false alarm an hour."""

    false_alarms_per_hour: float = Field(default=0.0, ge=0, le=720)
    """For `combined`: sets the threshold from false alarms per camera-hour. 0 disables this."""

    merge_gap_s: float = Field(default=2.0, ge=0)
    """Events at most this many seconds apart are merged."""

    min_duration_s: float = Field(default=0.0, ge=0)
    """Shorter events are dropped."""

    @model_validator(mode="after")
    def _validate_single_threshold(self) -> "EventSettings":
        if self.false_alarms_per_hour and self.threshold != 0.5:
            raise ValueError(
                "give threshold or false_alarms_per_hour, not both (0 unsets the rate)"
            )
        return self


def find_events(settings: EventSettings, inputs: Mapping[str, Columns]) -> dict[str, Any]:
    """Return the event columns. An event has the score, label and box of its highest row.

    Short events are kept, as they may continue in the next file: `min_duration_s` applies later.
    """
    scores = inputs["scores"]
    start_s, end_s = scores["start_s"], scores["end_s"]
    high_rows = np.flatnonzero(scores["score"] >= settings.threshold)
    is_gap = start_s[high_rows[1:]] - end_s[high_rows[:-1]] > settings.merge_gap_s
    runs = [run for run in np.split(high_rows, np.flatnonzero(is_gap) + 1) if len(run)]
    first_rows = [run[0] for run in runs]
    last_rows = [run[-1] for run in runs]
    peak_rows = [run[scores["score"][run].argmax()] for run in runs]
    return {
        **{name: scores[name][first_rows] for name in ("start_frame", "start_s")},
        **{name: scores[name][last_rows] for name in ("end_frame", "end_s")},
        **{name: scores[name][peak_rows] for name, _ in PREDICTION_FIELDS if name in scores},
    }


def _load(settings: EventSettings, context: StageContext) -> TransformFunction:
    return partial(find_events, settings)


def _load_calibrated(settings: EventSettings, context: StageContext) -> TransformFunction:
    if rate := settings.false_alarms_per_hour:
        settings = settings.model_copy(update={"threshold": compute_score_threshold(rate)})
    return _load(settings, context)


EVENTS = TableStage(
    name="events",
    version=1,
    settings=EventSettings,
    unkeyed_settings=("false_alarms_per_hour",),
    reads=("scores",),  # bound to each scorer in turn
    schema=SCORES_SCHEMA,
    load=_load,
)
CALIBRATED_EVENTS = replace(EVENTS, unkeyed_settings=(), load=_load_calibrated)
