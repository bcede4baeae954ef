"""Training `open-vocabulary`, optionally with synthetic anomalies."""

from base64 import b64encode
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from stages.methods.open_vocabulary.features import FrameFeatures
from stages.methods.open_vocabulary.knowledge import build_text_knowledge
from stages.methods.open_vocabulary.network import OpenVocabularyNetwork
from stages.methods.open_vocabulary.settings import OpenVocabularySettings
from stages.methods.open_vocabulary.synthesis.splicing import add_spliced_windows
from stages.text.prompts import compute_class_vectors
from stages.training.method import FeatureShapes, TrainingContext, TrainingExample, TrainingResult
from stages.training.mil_bags import MilModelSpec
from stages.training.mil_trainer import train_mil_network


def train_open_vocabulary(
    context: TrainingContext[OpenVocabularySettings], examples: Sequence[TrainingExample]
) -> TrainingResult:
    """Train the network, and return it with its classes and their vectors for the model card."""
    knowledge = build_text_knowledge(context, examples)
    text_shapes = {name: [*array.shape] for name, array in knowledge.get_network_arrays().items()}

    def build_network(
        settings: OpenVocabularySettings, shapes: FeatureShapes
    ) -> OpenVocabularyNetwork:
        network = OpenVocabularyNetwork(
            settings, {**shapes, **text_shapes}, knowledge.trained_axis_indices
        )
        network.set_knowledge(knowledge)
        return network

    spec = MilModelSpec(
        lambda _, inputs: FrameFeatures(inputs["embeddings"], knowledge.change_axes), build_network
    )
    if synthetic := context.synthetic:
        clips = [
            (clip.label, FrameFeatures(clip.rows, knowledge.change_axes).read(slice(None)))
            for clip in synthetic.clips
        ]
        augment_batch = partial(add_spliced_windows, clips, synthetic.videos_per_batch)
        spec = replace(spec, augment_batch=augment_batch)
    result = train_mil_network(spec, context, examples)
    vectors = compute_class_vectors(context.weights["embeddings"], knowledge.class_names)
    encoded_vectors = [b64encode(vector.astype("<f4").tobytes()).decode() for vector in vectors]
    card_fields = {
        "known": knowledge.knowledge_classes,
        "taught": knowledge.trained_axis_indices,
        "names": dict(zip(knowledge.class_names, encoded_vectors, strict=True)),
    }
    return replace(result, shapes={**result.shapes, **text_shapes}, card_fields=card_fields)
