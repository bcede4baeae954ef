"""`memory-prediction`: trains a frame predictor on normal footage, and scores its error."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from stages.core.arrays import Columns
from stages.core.device import Hardware
from stages.core.schemas import SCORES_SCHEMA
from stages.core.settings import Section
from stages.core.stage import (
    PixelStage,
    SnippetModel,
    Stage,
    StageContext,
    TableStage,
    TransformFunction,
)
from stages.core.zones import get_zone_sections
from stages.methods.memory_prediction.masking import compute_masked_errors
from stages.methods.memory_prediction.settings import (
    BACKGROUND_MODES,
    MemoryPredictionSettings,
    PredictionSettings,
)
from stages.training.method import (
    Method,
    StoredModel,
    TrainingContext,
    TrainingExample,
    TrainingResult,
)
from stages.video.sampling import compute_view_fps
from storage.errors import UsageError

if TYPE_CHECKING:
    from stages.methods.memory_prediction.errors import PredictionErrorExtractor

_BLOCK_FRAMES = 1024


def _load_scorer(
    model: StoredModel[Any], settings: PredictionSettings, context: StageContext
) -> TransformFunction:
    from stages.core.regions import apply_median_filter, build_frame_columns, find_peak_boxes

    alarm_error = model.card["metrics"]["alarm_errors"][settings.background]
    mask_index = BACKGROUND_MODES.index(settings.background)

    def score_video(inputs: Mapping[str, Columns]) -> dict[str, Any]:
        """The score's logit decreases linearly with the PSNR, and is 0 at `alarm_error`."""
        errors, blocks = inputs["errors"], []
        for start in range(0, len(errors["frame_index"]), _BLOCK_FRAMES):
            rows = slice(start, start + _BLOCK_FRAMES)
            mse, grids = compute_masked_errors(errors, rows, mask_index, context.sections["zones"])
            blocks.append((mse, find_peak_boxes(np.sqrt(grids))))
        mse, boxes = map(np.concatenate, zip(*blocks, strict=True))
        columns = build_frame_columns(errors, boxes)
        z = (apply_median_filter(mse, columns["start_s"], settings.smoothing_s) / alarm_error) ** 2
        return columns | {"score": z / (1 + z), "label": ["unpredicted change"] * len(z)}

    return score_video


def _load_extractor(model: StoredModel[Any], hardware: Hardware) -> "PredictionErrorExtractor":
    from stages.methods.memory_prediction.errors import PredictionErrorExtractor

    return PredictionErrorExtractor(model, hardware)


def _load_errors_stage(model: StoredModel[Any], _: Section, context: StageContext) -> SnippetModel:
    recipe, sampling = model.card["features"], context.sections["sampling"]
    trained_fps = compute_view_fps(recipe["frames.fps"], recipe["sampling.fps"])
    if compute_view_fps(recipe["frames.fps"], sampling.fps) != trained_fps:
        raise UsageError(
            f"{model.name} was trained at another frame rate: sampling.fps was "
            f"{recipe['sampling.fps']} and is {sampling.fps}"
        )
    return _load_extractor(model, context.hardware)


def _build_stages(model: StoredModel[MemoryPredictionSettings]) -> list[Stage[Any]]:
    """Return `errors` and the scorer. `errors` reads the decoder, so scoring caches no frames."""
    version = MEMORY_PREDICTION.version
    return [
        PixelStage(
            name="errors",
            version=version,
            settings=Section,
            is_compressed=True,
            load=partial(_load_errors_stage, model),
        ),
        TableStage(
            name=model.name,
            version=version,
            settings=PredictionSettings,
            section="prediction",
            extra_sections=get_zone_sections,
            reads=("errors",),
            schema=SCORES_SCHEMA,
            load=partial(_load_scorer, model),
        ),
    ]


def _train_model(
    context: TrainingContext[MemoryPredictionSettings], examples: Sequence[TrainingExample]
) -> TrainingResult:
    from stages.methods.memory_prediction.trainer import train_memory_prediction

    return train_memory_prediction(context, examples)


def _get_train_defaults(settings: MemoryPredictionSettings, example_count: int) -> dict[str, Any]:
    steps, learning_rate = (60_000, 1e-4) if settings.preset == "paper" else (4000, 1e-3)
    common = {"batch": 4, "weight_decay": 0, "validation_share": 0.1}
    return common | {"steps": steps, "learning_rate": learning_rate}


MEMORY_PREDICTION: Method[MemoryPredictionSettings] = Method(
    name="memory-prediction",
    version=1,
    settings=MemoryPredictionSettings,
    reads=lambda settings: ("frames",),
    train=_train_model,
    build_stages=_build_stages,
    needs_anomalies=False,
    get_train_defaults=_get_train_defaults,
    load_prediction_renderer=_load_extractor,
)
