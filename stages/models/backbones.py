"""Selects the class that runs a backbone's weights."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from stages.core.device import Hardware
from stages.core.networks import Backbone, BackbonePlugin
from stages.core.weights import Weights
from storage.errors import UsageError

if TYPE_CHECKING:
    from stages.models.clip import ClipBackbone


def load_backbone(weights: Weights, hardware: Hardware) -> Backbone:
    """Load the image or video encoder of `weights`."""
    if isinstance(weights.plugin, BackbonePlugin):
        return weights.plugin.load(weights.resolve_optional_path(), hardware)
    if weights.is_checkpoint:
        from stages.models.i3d import I3dBackbone

        return I3dBackbone(weights.resolve_path(), hardware)
    return _get_backbone_class(weights)(weights.resolve_path(), hardware)


def has_text_encoder(weights: Weights) -> bool:
    """Return whether `embed_phrases` supports `weights`. No file is read."""
    if isinstance(weights.plugin, BackbonePlugin):
        return weights.plugin.embed_phrases is not None
    return not weights.is_checkpoint


def embed_phrases(weights: Weights, phrases: Sequence[str]) -> NDArray[np.float32]:
    """Return (phrases, d) vectors in the space of the backbone's frame embeddings."""
    if isinstance(weights.plugin, BackbonePlugin):
        assert weights.plugin.embed_phrases
        return weights.plugin.embed_phrases(weights.resolve_optional_path(), phrases)
    return _get_backbone_class(weights).embed_phrases(weights.resolve_path(), phrases)


def _get_backbone_class(weights: Weights) -> type["ClipBackbone"]:
    from stages.models import clip

    classes = {
        "xclip": clip.XClipBackbone,
        "clip": clip.ClipBackbone,
        "siglip": clip.SiglipBackbone,
        "siglip2": clip.NaFlexSiglipBackbone,
    }
    model_type = json.loads((weights.resolve_path() / "config.json").read_bytes()).get("model_type")
    if model_type not in classes:
        raise UsageError(
            f"embeddings.backbone: {weights.source} is a '{model_type}' model; "
            f"the supported types are {', '.join(classes)}"
        )
    return classes[model_type]
