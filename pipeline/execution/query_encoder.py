"""Embedding phrases and images with the backbone of a store."""

from collections.abc import Iterable, Sequence
from typing import cast

import numpy as np
from numpy.typing import NDArray

from pipeline.config.schema import Settings
from pipeline.execution.stage_loader import load_step
from pipeline.graph.builder import Graph, Step
from stages.core.device import Hardware
from stages.core.math import l2_normalize
from stages.core.stage import SnippetModel
from stages.registry import get_search_stage
from stages.retrieval.quantization import iter_snippet_vectors
from stages.text.prompts import (
    DEFAULT_NORMAL_PHRASES,
    compute_group_vectors,
    compute_phrase_vectors,
    require_text_encoder,
)
from stages.video.images import RgbImage, build_image_snippet
from storage.errors import UsageError
from storage.store.layout import Store


def build_embeddings_step(store: Store, settings: Settings) -> Step:
    """Return the step of the stage that search reads."""
    manifest = store.read_manifest()
    graph = Graph(settings, store, manifest.weights, lambda fitted_on: (), manifest.imported)
    return graph.add_stage(get_search_stage().name)


def embed_phrases(step: Step, phrases: Sequence[str]) -> NDArray[np.float32]:
    """Return a unit vector for each phrase, after subtracting the mean of the normal phrases.

    With that common component, the same blurred clips would match every query.
    """
    require_text_encoder(step.weights)
    weights = step.weights[step.stage.name]
    [normal_vectors] = compute_group_vectors(weights, [DEFAULT_NORMAL_PHRASES])
    return l2_normalize(compute_phrase_vectors(weights, phrases) - normal_vectors.mean(axis=0))


def embed_images(
    step: Step, settings: Settings, snippets: Iterable[Sequence[RgbImage]]
) -> NDArray[np.float32]:
    """Return a unit vector for each sequence of images in `snippets`."""
    embedder = load_embedder(step, settings)
    outputs = (embedder([build_image_snippet(embedder, images)], [{}])[0] for images in snippets)
    return np.concatenate([next(iter_snippet_vectors(rows)) for rows in outputs])


def load_embedder(step: Step, settings: Settings) -> SnippetModel:
    """Return the model of `step`. Raise UsageError if the features were imported."""
    if not step.weights:
        raise UsageError("this store holds imported features, and has no model for images")
    return cast(
        SnippetModel, load_step(step, Hardware(settings.run.device, settings.run.precision))
    )
