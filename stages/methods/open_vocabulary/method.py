"""`open-vocabulary`: class-agnostic detection, and classification among any class names."""

from base64 import b64decode
from collections.abc import Mapping, Sequence
from functools import partial
from math import ceil
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stages.core.arrays import Columns
from stages.core.schemas import SCORES_SCHEMA
from stages.core.stage import Stage, StageContext, TableStage, TransformFunction
from stages.methods.open_vocabulary.features import FrameFeatures
from stages.methods.open_vocabulary.settings import OpenVocabularySettings, VocabularySettings
from stages.text.prompts import compute_class_vectors, deduplicate_classes, require_text_encoder
from stages.training.method import (
    Method,
    StoredModel,
    TrainingContext,
    TrainingExample,
    TrainingResult,
)
from stages.training.model_scorer import load_model, score_in_blocks


def _train_model(
    context: TrainingContext[OpenVocabularySettings], examples: Sequence[TrainingExample]
) -> TrainingResult:
    from stages.methods.open_vocabulary.trainer import train_open_vocabulary

    return train_open_vocabulary(context, examples)


def _resolve_classes(
    model: StoredModel[Any], settings: VocabularySettings, context: StageContext
) -> tuple[list[str], NDArray[np.float32]]:
    """Return the class names and their vectors. The card's default classes need no text encoder."""
    if names := deduplicate_classes(settings.classes):
        return names, compute_class_vectors(context.weights["embeddings"], names)
    encoded_vectors = model.card["names"]
    vectors = [np.frombuffer(b64decode(text), "<f4") for text in encoded_vectors.values()]
    return list(encoded_vectors), np.stack(vectors)


def _load_scorer(
    model: StoredModel[OpenVocabularySettings], settings: VocabularySettings, context: StageContext
) -> TransformFunction:
    import torch

    from stages.methods.open_vocabulary.network import OpenVocabularyNetwork

    device = context.hardware.get_torch_device()
    build_network = partial(OpenVocabularyNetwork, trained_axis_indices=model.card["taught"])
    network = load_model(build_network, model).to(device)
    class_names, vectors = _resolve_classes(model, settings, context)
    class_vectors = torch.from_numpy(vectors).to(device)

    def predict(batch: Any) -> dict[str, Any]:
        logits, class_logits = network.detect_and_classify(batch, class_vectors)
        probability, class_index = class_logits.softmax(dim=-1).max(dim=-1)
        return {"logit": logits, "probability": probability, "class_index": class_index}

    def score_video(inputs: Mapping[str, Columns]) -> dict[str, Any]:
        embeddings = inputs["embeddings"]
        features = FrameFeatures(embeddings, network.watched.cpu().numpy())
        columns = score_in_blocks(features, embeddings, predict, network.receptive_field, device)
        columns["label"] = np.array(class_names, object)[columns.pop("class_index")]
        return columns

    return score_video


def _build_stages(model: StoredModel[OpenVocabularySettings]) -> list[Stage[Any]]:
    scorer = TableStage(
        name=model.name,
        version=OPEN_VOCABULARY.version,
        settings=VocabularySettings,
        section="vocabulary",
        reads=("embeddings",),
        shared_weights=("embeddings",),
        schema=SCORES_SCHEMA,
        load=partial(_load_scorer, model),
    )
    return [scorer]


def _get_train_defaults(settings: OpenVocabularySettings, example_count: int) -> dict[str, Any]:
    """Return the paper's schedule: 20 epochs in batches of 64."""
    return {"learning_rate": 1e-4, "steps": 20 * max(ceil(example_count / 64), 2)}


OPEN_VOCABULARY: Method[OpenVocabularySettings] = Method(
    name="open-vocabulary",
    version=1,
    settings=OpenVocabularySettings,
    reads=lambda settings: ("embeddings",),
    train=_train_model,
    build_stages=_build_stages,
    get_train_defaults=_get_train_defaults,
    validate_weights=require_text_encoder,
    supports_synthesis=True,
)
