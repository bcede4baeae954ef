"""The `rules` scorer: each snippet's best z from SCFM, as z / (1 + z): a match is 0.5 or more."""

from collections.abc import Mapping
from typing import Any

from stages.core.arrays import Columns, compute_frame_offsets
from stages.core.schemas import BOX_COLUMNS, SCORES_SCHEMA, compute_odds
from stages.core.settings import Section
from stages.core.stage import Signal, StageContext, TableStage, TransformFunction
from stages.core.types import SPAN_COLUMNS
from stages.features.detection.detections import reshape_by_frame_and_rule
from stages.features.detection.scfm import select_targets
from stages.scoring.calibration import suppress_spikes


def score_rules(inputs: Mapping[str, Columns]) -> dict[str, Any]:
    """Return each snippet's score, with the rule and box of its best detection."""
    cells, detections = inputs["cells"], inputs["detections"]
    confidence = reshape_by_frame_and_rule(detections, "confidence")
    targets = select_targets(
        confidence, inputs["thresholds"]["threshold"], compute_frame_offsets(cells), 1
    )
    row, rule, z = (values[:, 0] for values in targets)
    source_columns = {"label": "rule", "box_frame": "frame"} | {name: name for name in BOX_COLUMNS}
    return {
        **{name: cells[name][:] for name in SPAN_COLUMNS},
        **{
            name: reshape_by_frame_and_rule(detections, source)[row, rule]
            for name, source in source_columns.items()
        },
        "score": z / (1 + z),
    }


def _load(settings: Section, context: StageContext) -> TransformFunction:
    return score_rules


RULES = TableStage(
    name="rules",
    version=1,
    settings=Section,
    reads=("cells", "detections", "thresholds"),
    schema=SCORES_SCHEMA,
    load=_load,
    signal=Signal(
        transform=lambda scores: suppress_spikes(compute_odds(scores)),
        false_alarm_weight=0.3,
        default_level=1.5,
        default_scale=0.15,
        min_level=1.0,
    ),
)
