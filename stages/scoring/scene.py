"""The `scene` scorer: how unusual the motion is for this camera and this region of the frame.

The `usual_motion` stage fits each camera. The score is z / (1 + z), with z = ratio / margin.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import Field

from stages.core.arrays import Columns, compute_covered_duration_s
from stages.core.schemas import SCORES_SCHEMA, compute_odds
from stages.core.settings import Section
from stages.core.stage import (
    MIN_BASELINE_DURATION_S,
    CameraStage,
    FitFunction,
    Signal,
    StageContext,
    TableStage,
    TransformFunction,
)
from stages.core.zones import get_zone_sections
from stages.features.motion.encoding import MOTION_GRID_SIZE

_FEATURE_LABELS = {"speed": "fast movement", "size": "large object"}


class SceneSettings(Section):
    """The [scene] section."""

    margin: float = Field(default=1.5, gt=0)
    """An object this many times as fast or as large as is normal for its region scores 0.5."""

    smoothing_s: float = Field(default=1.5, ge=0, le=60)
    """Window of the median filter on scores. An anomaly under half as long is suppressed."""


def _load_fit(settings: Section, context: StageContext) -> FitFunction:
    from stages.features.motion.statistics import fit_motion_statistics

    def fit(videos: Iterable[Mapping[str, Columns]]) -> dict[str, Any]:
        durations_s = []

        def iter_motion() -> Iterator[Columns]:
            for video in videos:
                durations_s.append(compute_covered_duration_s(video["motion"]))
                yield video["motion"]

        normal_levels = fit_motion_statistics(iter_motion(), context.sections["zones"])
        if sum(durations_s) < MIN_BASELINE_DURATION_S:
            return {name: [] for name in _FEATURE_LABELS}
        return {
            name: grid.ravel() for name, grid in zip(_FEATURE_LABELS, normal_levels, strict=True)
        }

    return fit


def _load(settings: SceneSettings, context: StageContext) -> TransformFunction:
    from stages.core.regions import apply_median_filter, build_frame_columns
    from stages.features.motion.statistics import compute_deviation_ratios

    def score(inputs: Mapping[str, Columns]) -> dict[str, Any]:
        """Return a row for each frame, or no rows while the baseline is too short."""
        motion, fitted = inputs["motion"], inputs["usual_motion"]
        if not len(fitted["speed"]):
            return {name: [] for name in SCORES_SCHEMA.names}
        normal_levels = np.stack(
            [fitted[name].reshape(MOTION_GRID_SIZE[::-1]) for name in _FEATURE_LABELS]
        )
        deviations = compute_deviation_ratios(motion, normal_levels, context.sections["zones"])
        rows = build_frame_columns(motion, deviations["box"])
        ratio = apply_median_filter(
            deviations["ratio"].astype(np.float64), rows["start_s"], settings.smoothing_s
        )
        labels = np.array(list(_FEATURE_LABELS.values()), object)
        return rows | {
            "score": ratio / (ratio + settings.margin),
            "label": labels[deviations["feature"]],
        }

    return score


USUAL_MOTION = CameraStage(
    name="usual_motion",
    version=1,
    settings=Section,
    extra_sections=get_zone_sections,
    reads=("motion",),
    schema=pa.schema([(name, pa.float64()) for name in _FEATURE_LABELS]),
    load=_load_fit,
    is_model_feature=False,
)
SCENE = TableStage(
    name="scene",
    version=1,
    settings=SceneSettings,
    reads=("motion", "usual_motion"),
    schema=SCORES_SCHEMA,
    load=_load,
    is_model_feature=False,
    signal=Signal(
        transform=compute_odds,
        false_alarm_weight=0.6,
        default_level=1.2,
        default_scale=0.05,
        min_level=0.85,
        is_fallback=True,
    ),
)
