"""The `crops` stage: ResNet-50 features of every rule's best box.

Its key includes the rules but not their thresholds: SCFM selects from its output afterwards.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from stages.core.arrays import ArrayRows, SnippetInputs, build_frame_rows
from stages.core.networks import RuleQueryFunction
from stages.core.settings import Section
from stages.core.stage import PixelStage, StageContext
from stages.core.types import Size, Snippet, View
from stages.core.weights import ModelReference
from stages.core.zones import ZoneSettings
from stages.features.detection.detector import load_rule_query

_MAX_SOURCE_SIDE = 1280  # the maximum side of the frame that is cropped

CropEncodeFunction = Callable[[NDArray[np.uint8], NDArray[np.float32]], NDArray[np.float32]]


class CropSettings(Section):
    """The [crops] section."""

    model: ModelReference = "timm/resnet50.a1_in1k"
    """A bottleneck ResNet in timm's or torchvision's layout: an id, directory, file or URL."""

    side: int = Field(default=128, ge=32, le=512)
    """Side in pixels to which each crop is scaled."""


def _compute_source_size(width: int, height: int) -> Size:
    scale = min(1, _MAX_SOURCE_SIDE / max(width, height))
    return max(1, round(width * scale)), max(1, round(height * scale))


class CropFeatureExtractor:
    """Encodes the best box of each rule in each frame that the detector processed."""

    def __init__(
        self, query_rules: RuleQueryFunction, encode: CropEncodeFunction, precision: str
    ) -> None:
        self.precision = precision
        self._query_rules, self._encode = query_rules, encode
        # All sampled frames: only the detector's rows tell which of them it processed.
        self.view = View(_compute_source_size)

    def __call__(
        self, snippets: Sequence[Snippet], inputs: Sequence[SnippetInputs]
    ) -> list[ArrayRows]:
        """Return the rows of each snippet."""
        return [
            self._encode_snippet(snippet, rows)
            for snippet, rows in zip(snippets, inputs, strict=True)
        ]

    def _encode_snippet(self, snippet: Snippet, inputs: SnippetInputs) -> ArrayRows:
        detector_rows = [rows for rows in inputs.values() if len(rows["frame_index"])]
        index = np.concatenate([rows["frame_index"] for rows in detector_rows])
        order = index.argsort()
        confidence, box = (
            np.concatenate(parts)[order]
            for parts in zip(*map(self._query_rules, detector_rows), strict=True)
        )
        frames = snippet.views[self.view]
        positions = np.searchsorted(frames.index, index[order])
        return {
            **snippet.span_row(),
            **build_frame_rows(frames.index[positions], frames.time_s[positions]),
            "frame_confidence": confidence,
            "frame_box": (box * np.tile(snippet.size, 2)).astype(np.float32),
            "frame_features": self._encode(frames.rgb[positions], box).astype(np.float16),
        }


def _load(settings: CropSettings, context: StageContext) -> CropFeatureExtractor:
    from stages.models.crop_encoder import CropEncoder

    rules = context.sections["rules"].prompts
    # Without zones, so that changing them needs no footage.
    query_rules = load_rule_query(
        context.sections["detector"], context.weights["cells"], rules, ZoneSettings()
    )
    encoder = CropEncoder(context.weights["crops"].resolve_path(), settings.side, context.hardware)
    return CropFeatureExtractor(
        query_rules, encoder, context.hardware.get_precision(is_quantizable=False)
    )


def _get_extra_sections(settings: CropSettings) -> tuple[str, ...]:
    return ("rules",)


CROPS = PixelStage(
    name="crops",
    version=1,
    settings=CropSettings,
    extra_sections=_get_extra_sections,
    reads=("cells", "extra_cells"),
    weights_setting="model",
    shared_weights=("cells",),
    load=_load,
    is_extractable=False,
)
