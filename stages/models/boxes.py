"""Bounding box format conversion."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def convert_to_corners(boxes: NDArray[Any]) -> NDArray[np.float32]:
    """Convert (..., 4) normalized centers and sizes to x0, y0, x1, y1, clipped to [0, 1]."""
    center, half_size = boxes[..., :2], boxes[..., 2:] / 2
    corners = np.concatenate([center - half_size, center + half_size], axis=-1)
    return corners.clip(0, 1).astype(np.float32)
