"""The `cells` stage: the detector's features. `extra_cells` adds frames for trained models."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby

import numpy as np

from stages.core.arrays import ArrayRows, SnippetInputs, build_frame_rows
from stages.core.networks import Detector
from stages.core.stage import PixelStage, StageContext, get_model_precision
from stages.core.types import Snippet, View
from stages.features.detection.detector import DetectorSettings, is_mdetr, load_detector

_BATCH_SIZES = {"cpu": 4, "cuda": 32}


class DetectorFeatureExtractor:
    """Runs a detector on `frames` frames per snippet, in batches of equally sized frames."""

    def __init__(
        self, detector: Detector, batch_size: int, frames: int, excluded_frame_count: int = 0
    ) -> None:
        self._detector, self._batch_size = detector, batch_size
        self.precision = get_model_precision(detector)
        self.view = View(detector.get_input_size, frames, excluded_frame_count)

    def __call__(
        self, snippets: Sequence[Snippet], inputs: Sequence[SnippetInputs]
    ) -> list[ArrayRows]:
        """Return the rows of each snippet."""
        frame_batches = [snippet.views[self.view] for snippet in snippets]
        outputs: list[ArrayRows] = []
        images = (image for frames in frame_batches for image in frames.rgb)
        for _, same_size_images in groupby(images, key=np.shape):
            pixels = np.stack(list(same_size_images))
            for start in range(0, len(pixels), self._batch_size):
                batch = pixels[start : start + self._batch_size]
                outputs.append(self._detector.extract_features(batch))
        ends = np.cumsum([len(frames.rgb) for frames in frame_batches])[:-1]
        features = {
            name: np.split(np.concatenate([rows[name] for rows in outputs]), ends)
            for name in (outputs[0] if outputs else ())
        }
        return [
            {
                **snippet.span_row(),
                "size": np.array([snippet.size], np.int32),
                **build_frame_rows(frames.index, frames.time_s),
                **{name: parts[index] for name, parts in features.items()},
            }
            for index, (snippet, frames) in enumerate(zip(snippets, frame_batches, strict=True))
        ]


def _load(name: str, settings: DetectorSettings, context: StageContext) -> DetectorFeatureExtractor:
    rules = context.sections.get("rules")
    detector = load_detector(settings, context.weights[name], context.hardware, rules)
    batch_size = _BATCH_SIZES[context.hardware.get_torch_device().type]
    if name == "cells":
        return DetectorFeatureExtractor(detector, batch_size, settings.frames)
    return DetectorFeatureExtractor(
        detector, batch_size, max(0, settings.target_frames - settings.frames), settings.frames
    )


def _get_extra_sections(settings: DetectorSettings) -> tuple[str, ...]:
    return ("rules",) if is_mdetr(settings.model) else ()


CELLS = PixelStage(
    name="cells",
    version=1,
    settings=DetectorSettings,
    section="detector",
    unkeyed_settings=("target_frames",),
    extra_sections=_get_extra_sections,
    weights_setting="model",
    load=partial(_load, "cells"),
)
# Separate from `cells`, so that adding a trained model processes no frame twice.
EXTRA_CELLS = replace(
    CELLS,
    name="extra_cells",
    unkeyed_settings=(),
    load=partial(_load, "extra_cells"),
    is_extractable=False,
)
