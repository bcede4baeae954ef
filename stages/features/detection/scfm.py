"""SCFM: confidences of different rules are not comparable, so each is divided by a threshold.

    z(t, k) = p(t, k) / η(k)

A frame keeps the rule with the largest z: a match if z ≥ 1, else a fallback. A snippet's targets
are its M best frames. The `thresholds` stage takes η from the camera's baseline. Where
detections have been confirmed, their mean confidence is the η that ranks targets. It is never used
for alarms: half of the true detections lie below it.
"""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import Field

from stages.core.arrays import Columns, compute_covered_duration_s
from stages.core.settings import Section
from stages.core.stage import MIN_BASELINE_DURATION_S, CameraStage, FitFunction, StageContext
from stages.features.detection.detections import reshape_by_frame_and_rule
from stages.features.detection.detector import get_threshold_bounds


class ScfmSettings(Section):
    """The [scfm] section."""

    keyed_if_changed = ("confirmed",)

    quantile: float = Field(default=0.9, ge=0, le=1)
    """The quantile of a rule's confidence on the camera's baseline that sets its threshold."""

    margin: float = Field(default=2.0, gt=0)
    """The factor from that quantile to the threshold."""

    thresholds: dict[str, Annotated[float, Field(gt=0, le=1)]] = Field(default_factory=dict)
    """Fixed thresholds by rule, such as { bicycle = 0.05 }."""

    confirmed: dict[str, Annotated[float, Field(gt=0, le=1)]] = Field(default_factory=dict)
    """The mean confidence of true detections, by rule. `train scfm` takes it from the marks."""


def select_targets(
    confidence: NDArray[Any], thresholds: NDArray[Any], offsets: NDArray[Any], count: int
) -> tuple[NDArray[np.intp], NDArray[np.intp], NDArray[Any]]:
    """Return the frame rows, rule indices and z of each snippet's targets, as (snippets, count).

    `confidence` is (frames, rules). Targets are in descending z; too few frames are repeated.
    """
    z = confidence / thresholds
    rule, best = z.argmax(axis=1), z.max(axis=1)
    frame_counts = np.diff(offsets)
    ranked = np.lexsort((-best, np.arange(len(frame_counts)).repeat(frame_counts)))
    rows = ranked[offsets[:-1, None] + np.arange(count) % frame_counts[:, None]]
    return rows, rule[rows], best[rows]


def _load(settings: ScfmSettings, context: StageContext) -> FitFunction:
    rules = context.sections["rules"].prompts
    bounds = get_threshold_bounds(context.sections["detector"], context.weights["cells"])

    def fit(videos: Iterable[Mapping[str, Columns]]) -> dict[str, Any]:
        confidences, duration_s = [], 0.0
        for video in videos:
            confidences.append(reshape_by_frame_and_rule(video["detections"], "confidence"))
            duration_s += compute_covered_duration_s(video["cells"])
        quantiles = np.quantile(np.concatenate(confidences), settings.quantile, axis=0)
        fitted = (quantiles * settings.margin).clip(*bounds)
        if duration_s < MIN_BASELINE_DURATION_S:  # else a clip would be its own baseline
            fitted[:] = np.sqrt(np.prod(bounds))
        alarms = [settings.thresholds.get(*pair) for pair in zip(rules, fitted, strict=True)]
        ranking = [settings.confirmed.get(*pair) for pair in zip(rules, alarms, strict=True)]
        return {"rule": rules, "threshold": alarms, "ranking": ranking}

    return fit


THRESHOLDS = CameraStage(
    name="thresholds",
    version=1,
    settings=ScfmSettings,
    section="scfm",
    reads=("cells", "detections"),
    shared_weights=("cells",),
    schema=pa.schema(
        [("rule", pa.string()), ("threshold", pa.float64()), ("ranking", pa.float64())]
    ),
    load=_load,
    is_model_feature=False,
)
