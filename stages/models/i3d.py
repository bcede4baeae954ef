"""pytorchvideo's I3D ResNet-50 (Kinetics-400, 8 frames), as a snippet backbone."""

import sys
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from stages.core.device import Hardware
from stages.core.types import Size, View, sample_uniform_indices
from stages.models.checkpoints import load_network
from stages.models.preprocessing import PixelNormalizer, to_numpy
from stages.models.resnet import fold_batch_norms

# Upstream preprocessing: 8 frames, the short side resized to 256, and a center crop.
_FRAME_COUNT, _SIDE = 8, 256
_MEAN, _STD = (0.45,) * 3, (0.225,) * 3


def build_i3d() -> Any:
    """Return a randomly initialized I3D ResNet-50."""
    # pytorchvideo imports torchvision, without declaring it, for a head that I3D does not have.
    stub: Any = SimpleNamespace(RoIAlign=None)
    sys.modules.setdefault("torchvision.ops", stub)
    try:
        from pytorchvideo.models.hub.resnet import i3d_r50
    finally:
        if sys.modules["torchvision.ops"] is stub:
            del sys.modules["torchvision.ops"]
    return i3d_r50()


def _compute_input_size(width: int, height: int) -> Size:
    short_side = min(width, height)
    return width * _SIDE // short_side, height * _SIDE // short_side


class I3dBackbone:
    """Embeds snippets with I3D, which has no frame embeddings and no text encoder."""

    view = View(_compute_input_size, _FRAME_COUNT)

    def __init__(self, checkpoint: Path, hardware: Hardware) -> None:
        device, dtype = hardware.get_torch_device(), hardware.get_torch_dtype()
        self.precision = hardware.get_precision(is_quantizable=False)
        network = load_network(checkpoint, "I3D-R50", lambda tensors: build_i3d())
        fold_batch_norms(network)
        self._body = torch.nn.Sequential(*network.blocks[:-1]).to(device, dtype)
        self._pool = network.blocks[-1].pool
        self._normalize = PixelNormalizer(_MEAN, _STD, device, dtype)

    @torch.inference_mode()
    def embed(
        self, snippets: Sequence[NDArray[np.uint8]]
    ) -> list[tuple[NDArray[np.float32], NDArray[np.float32]]]:
        """Return each snippet's pooled features (d,), and empty frame embeddings (0, d).

        The features are the input of the upstream classifier.
        """
        crops = [
            _crop_center(snippet[sample_uniform_indices(len(snippet), _FRAME_COUNT)])
            for snippet in snippets
        ]
        clips = (
            self._normalize(np.concatenate(crops)).unflatten(0, (-1, _FRAME_COUNT)).transpose(1, 2)
        )
        # The pool has no bf16 kernel on CPUs.
        vectors = to_numpy(self._pool(self._body(clips).float()).mean((2, 3, 4)))
        return [(vector, vectors[:0]) for vector in vectors]


def _crop_center(rgb: NDArray[np.uint8]) -> NDArray[np.uint8]:
    top, left = ((side - _SIDE) // 2 for side in rgb.shape[1:3])
    return rgb[:, top : top + _SIDE, left : left + _SIDE]
