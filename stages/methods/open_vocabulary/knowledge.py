"""The text embeddings that initialize and supervise an open-vocabulary network."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from stages.core.math import l2_normalize
from stages.methods.open_vocabulary.settings import OpenVocabularySettings
from stages.text.projection import compute_whitened_axes
from stages.text.prompts import (
    compute_group_vectors,
    deduplicate_classes,
    expand_class_prompts,
    get_class_key,
)
from stages.training.method import TrainingContext, TrainingExample

Vectors = NDArray[np.float32]


@dataclass(frozen=True)
class TextKnowledge:
    """The classes of one training run, and their c-dimensional text embeddings."""

    class_names: list[str]  # the model's labels when vocabulary.classes is empty
    knowledge_classes: list[str]  # the anomaly class of each row of `axes`
    normal: Vectors  # (phrases, c)
    abnormal: Vectors  # (phrases, c)
    axes: Vectors  # (knowledge classes, c)
    trained_axis_indices: list[int]  # the axes with examples, in this run or a parent's
    class_keys: list[str]  # "normal", then the classes with examples in this run
    class_vectors: Vectors  # (class keys, c)
    real_weight: float  # λ: the weight of the real videos' loss, beside the synthetic videos'

    @cached_property
    def change_axes(self) -> Vectors:
        """The centered phrases (phrases, c), scaled to preserve a random vector's norm."""
        phrases = np.concatenate([self.normal, self.abnormal])
        phrases -= phrases.mean(axis=0)
        return np.asarray(phrases * (phrases.shape[1] / max((phrases**2).sum(), 1e-12)) ** 0.5)

    def get_network_arrays(self) -> dict[str, Vectors]:
        """Return the initial values of the network's tensors, by attribute name."""
        return {
            "normal": self.normal,
            "abnormal": self.abnormal,
            "axes": self.axes,
            "watched": self.change_axes,
        }


def build_text_knowledge(
    context: TrainingContext[OpenVocabularySettings], examples: Sequence[TrainingExample]
) -> TextKnowledge:
    """Embed the phrases in the settings, and the classes of `examples` and synthetic clips."""
    settings, synthetic, parent = context.method_settings, context.synthetic, context.parent_card
    labels = sorted({example.label for example in examples} - {""})
    synthetic_labels = [clip.label for clip in synthetic.clips] if synthetic else []
    trained_classes = deduplicate_classes([*labels, *synthetic_labels])
    trained_keys = [get_class_key(name) for name in trained_classes]
    # A continued model keeps its parent's knowledge classes.
    knowledge_classes = parent.get("known") or deduplicate_classes([*settings.abnormal, *labels])
    trained_axis_indices = {
        index for index, name in enumerate(knowledge_classes) if get_class_key(name) in trained_keys
    }
    normal, *class_phrases = compute_group_vectors(
        context.weights["embeddings"],
        [list(settings.normal), *map(expand_class_prompts, [*knowledge_classes, *trained_classes])],
    )
    abnormal = class_phrases[: len(knowledge_classes)]
    trained_phrases = [normal, *class_phrases[len(knowledge_classes) :]]
    return TextKnowledge(
        class_names=deduplicate_classes(
            [*trained_classes, *parent.get("names", ()), *knowledge_classes]
        ),
        knowledge_classes=knowledge_classes,
        normal=normal,
        abnormal=np.concatenate(abnormal),
        axes=compute_whitened_axes(abnormal, normal).astype(np.float32),
        trained_axis_indices=sorted(trained_axis_indices.union(parent.get("taught", ()))),
        class_keys=["normal", *trained_keys],
        class_vectors=l2_normalize(np.stack([phrases.mean(axis=0) for phrases in trained_phrases])),
        real_weight=synthetic.real_weight if synthetic else 1.0,
    )
