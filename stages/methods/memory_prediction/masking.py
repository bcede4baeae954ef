"""The foreground prediction error of each frame, from the arrays of the `errors` stage."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stages.core.arrays import Columns
from stages.core.zones import ZoneSettings
from stages.methods.memory_prediction.settings import ERROR_GRID_SIZE

_MIN_MASK_FRACTION = 0.001  # a smaller mask is noise, not foreground


def compute_masked_errors(
    errors: Columns, rows: slice, mask_index: int, zones: ZoneSettings
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return each frame's MSE within its mask (frames,), and the error grids (frames, 16, 24).

    `mask_index` indexes `BACKGROUND_MODES`. The MSE of an empty mask is 0.
    """
    is_in_zone = zones.get_unmasked_cells(ERROR_GRID_SIZE)
    grids = (errors["frame_error"][rows][:, mask_index] / 127.5) ** 2 * is_in_zone
    fraction = (errors["frame_share"][rows][:, mask_index] / 255 * is_in_zone).mean(axis=(1, 2))
    mse = grids.mean(axis=(1, 2)) / np.maximum(fraction, 1e-9) * (fraction > _MIN_MASK_FRACTION)
    return mse, grids
