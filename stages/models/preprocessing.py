"""Conversion between NumPy arrays and the tensors of networks."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from storage.errors import UsageError

IMAGENET_MEAN_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class PixelNormalizer:
    """Converts uint8 RGB frames to tensors standardized by a per-channel `mean` and `std`."""

    def __init__(
        self, mean: Sequence[float], std: Sequence[float], device: torch.device, dtype: torch.dtype
    ) -> None:
        self._scale = (1 / (255 * torch.tensor(std))).to(device)
        self._shift = (-torch.tensor(mean) / torch.tensor(std)).to(device)
        self._dtype = dtype

    @classmethod
    def from_directory(
        cls, directory: Path, device: torch.device, dtype: torch.dtype
    ) -> "PixelNormalizer":
        """Read the mean and std from `processor_config.json` or `preprocessor_config.json`."""
        from transformers import ImageProcessingMixin

        try:
            config, _ = ImageProcessingMixin.get_image_processor_dict(
                directory, local_files_only=True
            )
            mean, std = config["image_mean"], config["image_std"]
        except (OSError, KeyError) as error:
            raise UsageError(
                f"the model in {directory} has no processor_config.json or "
                "preprocessor_config.json with image_mean and image_std: save its processor there"
            ) from error
        return cls(mean, std, device, dtype)

    def __call__(self, rgb: NDArray[np.uint8]) -> torch.Tensor:
        """Convert (n, height, width, 3) uint8 to (n, 3, height, width) on the device."""
        frames = torch.from_numpy(rgb)
        frames = frames.pin_memory() if self._scale.is_cuda else frames
        pixels = frames.to(self._scale.device, non_blocking=True).float()
        return pixels.mul_(self._scale).add_(self._shift).to(self._dtype).permute(0, 3, 1, 2)


def to_numpy(tensor: torch.Tensor) -> NDArray[np.float32]:
    """Return `tensor` as a float32 array in host memory."""
    return tensor.float().cpu().numpy()
