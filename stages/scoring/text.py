"""The `text` scorer: the projection of footage on the axes from normal to anomaly phrases.

With each class's logit along its whitened axis, for the mean frame embedding of a snippet,

    score = sigmoid(sum over c of softmax(logit / 0.2)_c · logit_c)

A score is independent of other snippets and videos.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from stages.core.arrays import Columns
from stages.core.schemas import SCORES_SCHEMA, compute_logit
from stages.core.settings import Section
from stages.core.stage import Signal, StageContext, TableStage
from stages.core.types import SPAN_COLUMNS
from stages.features.embeddings import iter_mean_frame_embeddings
from stages.scoring.calibration import suppress_spikes
from stages.text.projection import TEMPERATURE, compute_axis_logits, compute_whitened_axes
from stages.text.prompts import (
    DEFAULT_ANOMALIES,
    DEFAULT_NORMAL_PHRASES,
    Phrase,
    compute_group_vectors,
    expand_class_prompts,
    require_text_encoder,
)


class TextSettings(Section):
    """The [text] section."""

    anomalies: tuple[Phrase, ...] = Field(default=DEFAULT_ANOMALIES, min_length=1, max_length=200)
    """Anomaly classes to detect. Each is an event label; common ones expand to several phrases."""

    normal: tuple[Phrase, ...] = Field(
        default=DEFAULT_NORMAL_PHRASES, min_length=1, max_length=1000
    )
    """Descriptions of normal footage."""


class TextScorer:
    """Computes the score and label of each snippet from its frame embeddings."""

    def __init__(
        self, labels: Sequence[str], anomalies: Sequence[NDArray[Any]], normal: NDArray[Any]
    ) -> None:
        """`anomalies` has (phrases, d) unit vectors for each label, and `normal` likewise."""
        self._axes = compute_whitened_axes(anomalies, normal)
        self._labels = np.array(labels, object)

    def __call__(self, inputs: Mapping[str, Columns]) -> dict[str, Any]:
        """Return the score columns of one video."""
        embeddings = inputs["embeddings"]
        blocks = iter_mean_frame_embeddings(embeddings)
        logits = np.concatenate([compute_axis_logits(self._axes, x) for x in blocks])
        weights = np.exp((logits - logits.max(axis=1, keepdims=True)) / TEMPERATURE)
        return {
            **{name: embeddings[name][:] for name in SPAN_COLUMNS},
            "score": 1 / (1 + np.exp(-np.average(logits, axis=1, weights=weights))),
            "label": self._labels[logits.argmax(axis=1)],
        }


def _load(settings: TextSettings, context: StageContext) -> TextScorer:
    groups = [*map(expand_class_prompts, settings.anomalies), list(settings.normal)]
    *anomalies, normal = compute_group_vectors(context.weights["embeddings"], groups)
    return TextScorer(settings.anomalies, anomalies, normal)


TEXT = TableStage(
    name="text",
    version=1,
    settings=TextSettings,
    reads=("embeddings",),
    shared_weights=("embeddings",),
    validate_weights=require_text_encoder,
    schema=SCORES_SCHEMA,
    load=_load,
    signal=Signal(
        transform=lambda scores: suppress_spikes(compute_logit(scores)),
        false_alarm_weight=0.1,
        default_level=-0.5,
        default_scale=0.2,
        min_level=-1.0,
        uses_fallback=True,  # it has no box, so it takes that of the motion
    ),
)
