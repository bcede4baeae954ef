"""Helpers for scorers that score each frame on a grid: boxes, smoothing and output rows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from stages.core.arrays import Columns, compute_frame_spans
from stages.core.schemas import BOX_COLUMNS

_PEAK_FRACTION = 0.6


def find_peak_boxes(grids: NDArray[Any]) -> NDArray[np.float32]:
    """Return the box, in fractions, of the high cells that are connected to each grid's peak.

    `grids` is (frames, rows, columns). The box of an all-zero grid is NaN.
    """
    frames, rows, columns = grids.shape
    boxes = np.full((frames, 4), np.nan, np.float32)
    per_frame_structure = np.pad(np.ones((1, 3, 3)), ((1, 1), (0, 0), (0, 0)))
    is_high = grids > _PEAK_FRACTION * grids.max(axis=(1, 2), keepdims=True)
    regions = ndimage.label(is_high, per_frame_structure)[0].reshape(frames, -1)
    extents = ndimage.find_objects(regions.reshape(grids.shape))
    peaks = regions[np.arange(frames), grids.reshape(frames, -1).argmax(axis=1)]
    for frame in np.flatnonzero(peaks):
        _, y_slice, x_slice = extents[peaks[frame] - 1]
        boxes[frame] = x_slice.start, y_slice.start, x_slice.stop, y_slice.stop
    return np.asarray(boxes / (columns, rows, columns, rows), np.float32)


def apply_median_filter(values: NDArray[Any], time_s: NDArray[Any], seconds: float) -> NDArray[Any]:
    """Return the running median, which removes peaks under half of `seconds` and keeps edges."""
    step_s = np.median(np.diff(time_s)) if len(time_s) > 1 else seconds
    radius = max(min(round(seconds / max(step_s, 1e-3) / 2 - 0.25), (len(values) - 1) // 2), 0)
    # The window is clamped at both ends, as padding would double the duration of a spike there.
    centers = np.arange(len(values)).clip(radius, len(values) - 1 - radius)
    return np.asarray(ndimage.median_filter(values, 2 * radius + 1)[centers])


def build_frame_columns(stored: Columns, boxes: NDArray[Any]) -> dict[str, Any]:
    """Return the span and pixel box columns of a score row for each frame in `stored`."""
    pixels = (boxes * np.tile(stored["size"][0], 2)).astype(np.float32)
    spans = compute_frame_spans(stored)
    corners = dict(zip(BOX_COLUMNS, pixels.T, strict=True))
    return {**spans, **corners, "box_frame": spans["start_frame"]}
