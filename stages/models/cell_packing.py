"""Quantization of OWL-ViT's cells, and text queries against the quantized cells.

A cell with the unit class embedding e has the confidence sigmoid((e · q + shift) · scale) for the
unit query q. The cells of a frame are similar, so each is stored as the frame's mean plus a
residual with 4 bits per component.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stages.core.arrays import ArrayRows

_STEP_PER_STD = 0.335  # minimizes the squared error for 16 uniform levels of a normal variable
_ZERO_LEVEL = 7.5


def pack_cells(
    embedding: NDArray[Any], shift: NDArray[Any], scale: NDArray[Any], box: NDArray[Any]
) -> ArrayRows:
    """Return the quantized cells as arrays with one row per frame.

    `embedding` is (frames, cells, d), `shift` and `scale` are (frames, cells), and `box` is
    (frames, cells, 4).
    """
    mean = embedding.mean(axis=1).astype(np.float16)
    residual = embedding - mean[:, None]
    step = np.maximum(residual.std(axis=2) * _STEP_PER_STD, 1e-6)
    step = np.maximum(step, np.abs(residual).max(axis=2) / 12).astype(np.float16)
    levels = np.rint(residual / step[..., None] + _ZERO_LEVEL).clip(0, 15).astype(np.uint8)
    low, high = np.split(levels, 2, axis=2)
    return {
        "frame_mean": mean,
        "frame_levels": low | high << 4,
        "frame_step": step,
        "frame_shift": shift.astype(np.float32),
        "frame_scale": scale.astype(np.float16),
        "frame_box": np.rint(box * 65535).astype(np.uint16),
    }


def find_best_cells(
    cells: ArrayRows, queries: NDArray[np.float32], is_masked: NDArray[np.bool_] | None = None
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Return each query's highest confidence (frames, queries) and its box (frames, queries, 4).

    `cells` is the result of `pack_cells`. Cells where `is_masked` is true are ignored.
    """
    packed = cells["frame_levels"]
    levels = np.concatenate([packed & 15, packed >> 4], axis=2).astype(np.float32)
    mean = cells["frame_mean"].astype(np.float32)
    # One query at a time, so that its result is bit-identical whatever the other queries are.
    cosine = np.stack(
        [
            (levels @ q - np.float32(_ZERO_LEVEL) * q.sum()) * cells["frame_step"]
            + (mean @ q)[:, None]
            for q in queries
        ],
        axis=2,
    )
    logits = (cosine + cells["frame_shift"][..., None]) * cells["frame_scale"][..., None]
    if is_masked is not None:
        logits[is_masked] = -np.inf
    box = np.take_along_axis(cells["frame_box"], logits.argmax(axis=1)[..., None], axis=1)
    return 1 / (1 + np.exp(-logits.max(axis=1).clip(-60))), (box / 65535).astype(np.float32)
