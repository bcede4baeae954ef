"""Crop boxes from frames, and encode the crops with a ResNet."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import interpolate

from stages.core.device import Hardware
from stages.models.checkpoints import load_network
from stages.models.preprocessing import IMAGENET_MEAN_STD, PixelNormalizer, to_numpy
from stages.models.resnet import ResNet, fold_batch_norms

_CONTEXT_SCALE = 1.3  # includes the surroundings of a box, such as a bicycle's rider
_MIN_CROP_SIDE = 16
_CROP_BATCH_SIZE = 32


class CropEncoder:
    """Encodes box crops, resized to `side` pixels, as average-pooled ResNet features."""

    def __init__(self, weights: Path, side: int, hardware: Hardware) -> None:
        device, self._dtype = hardware.get_torch_device(), hardware.get_torch_dtype()
        checkpoint = weights / "model.safetensors" if weights.is_dir() else weights
        network: Any = load_network(checkpoint, "a bottleneck ResNet", ResNet)
        fold_batch_norms(network)
        self._network = network.to(device, self._dtype, memory_format=torch.channels_last)
        self._normalize = PixelNormalizer(*IMAGENET_MEAN_STD, device, torch.float32)
        self._side = side

    @torch.inference_mode()
    def __call__(self, rgb: NDArray[np.uint8], boxes: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return (n, rules, channels) features of normalized `boxes` (n, rules, 4) in n frames."""
        crops = [
            self._crop_square(frame, box)
            for frame, frame_boxes in zip(rgb, boxes, strict=True)
            for box in frame_boxes
        ]
        features = [
            self._network(batch).float().mean((2, 3))
            for batch in torch.cat(crops).to(self._dtype).split(_CROP_BATCH_SIZE)
        ]
        return to_numpy(torch.cat(features)).reshape(*boxes.shape[:2], -1)

    def _crop_square(self, rgb: NDArray[np.uint8], box: NDArray[np.float32]) -> torch.Tensor:
        """Return a square crop centered on `box`, which preserves the object's aspect ratio."""
        size = np.array(rgb.shape[1::-1])
        top_left, bottom_right = box[:2] * size, box[2:] * size
        sides = np.minimum(
            max(_MIN_CROP_SIDE, round(float((bottom_right - top_left).max()) * _CONTEXT_SCALE)),
            size,
        )
        left, top = np.rint((top_left + bottom_right - sides) / 2).clip(0, size - sides).astype(int)
        square = self._normalize(rgb[None, top : top + sides[1], left : left + sides[0]])
        return interpolate(square, (self._side, self._side), mode="bilinear", antialias=True)
