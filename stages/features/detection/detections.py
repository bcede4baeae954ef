"""The `detections` stage: every rule's best box in every processed frame, at any confidence."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from stages.core.arrays import Columns, iter_blocks
from stages.core.schemas import BOX_COLUMNS, BOX_FIELDS
from stages.core.stage import StageContext, TableStage, TransformFunction
from stages.core.zones import get_zone_sections
from stages.features.detection.detector import RuleSettings, load_rule_query

_BLOCK_SNIPPETS = 32

DETECTIONS_SCHEMA = pa.schema(
    [
        ("frame", pa.int64()),
        ("time_s", pa.float64()),
        ("rule", pa.string()),
        ("confidence", pa.float32()),
        *BOX_FIELDS,
    ]
)


def reshape_by_frame_and_rule(detections: Columns, column: str) -> NDArray[Any]:
    """Return `column` as (frames, rules). Each frame has one row per rule, in prompt order."""
    rule_count = np.count_nonzero(detections["frame"] == detections["frame"][0])
    return np.asarray(detections[column]).reshape(-1, rule_count)


def _load(settings: RuleSettings, context: StageContext) -> TransformFunction:
    rules = np.array(settings.prompts, object)
    detector, zones = context.sections["detector"], context.sections["zones"]
    query_rules = load_rule_query(detector, context.weights["cells"], settings.prompts, zones)

    def detect(inputs: Mapping[str, Columns]) -> dict[str, Any]:
        cells = inputs["cells"]
        results = map(query_rules, iter_blocks(cells, size=_BLOCK_SNIPPETS))
        confidence, box = map(np.concatenate, zip(*results, strict=True))
        pixels = (box * np.tile(cells["size"][0], 2)).reshape(-1, 4)
        return {
            "frame": cells["frame_index"][:].repeat(len(rules)),
            "time_s": cells["frame_time_s"][:].repeat(len(rules)),
            "rule": np.tile(rules, len(confidence)),
            "confidence": confidence.ravel(),
            **dict(zip(BOX_COLUMNS, pixels.T.astype(np.float32), strict=True)),
        }

    return detect


DETECTIONS = TableStage(
    name="detections",
    version=1,
    settings=RuleSettings,
    section="rules",
    extra_sections=get_zone_sections,
    reads=("cells",),
    shared_weights=("cells",),
    schema=DETECTIONS_SCHEMA,
    load=_load,
    is_published=True,
    is_model_feature=False,
)
