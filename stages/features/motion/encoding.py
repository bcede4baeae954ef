"""The arrays of the `motion` stage.

frame_mask      (frames, 120, 24)    192 columns, packed as bits
frame_share     (frames, 30, 48)     the foreground fraction of each cell, scaled to 255
frame_velocity  (frames, 30, 48, 2)  its mean x and y, in frame heights per second, packed
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

MOTION_GRID_SIZE, MASK_SIZE = (48, 30), (192, 120)
_MAX_SPEED = 2.0


def pack_velocity(velocity: NDArray[Any]) -> NDArray[np.int8]:
    """Return `velocity` as int8 on a square-root scale, which keeps low speeds precise."""
    root = np.sqrt(np.minimum(np.abs(velocity) / _MAX_SPEED, 1))
    return np.asarray(np.rint(127 * np.copysign(root, velocity)), np.int8)


def unpack_velocity(packed: NDArray[np.int8]) -> NDArray[np.float32]:
    """Return the velocity that `pack_velocity` encoded."""
    root = packed.astype(np.float32) / 127
    return np.asarray(root * np.abs(root) * _MAX_SPEED, np.float32)
