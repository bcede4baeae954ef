"""The inputs of the open-vocabulary network, computed from cached frame embeddings."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stages.core.arrays import ArrayRows, Columns, compute_frame_offsets
from stages.core.math import l2_normalize

_STATIC_SQUARED_STEP = 1e-4  # between two frames without motion


class FrameFeatures:
    """A `FeatureReader` of mean frame embeddings and their rate of change.

    Change is measured along `change_axes` (phrases, c), which attenuates noise and lighting.
    """

    def __init__(self, embeddings: Columns, change_axes: NDArray[np.float32]) -> None:
        self._embeddings, self._offsets = embeddings, compute_frame_offsets(embeddings)
        self._change_axes = change_axes

    def read(self, snippets: slice) -> ArrayRows:
        """Return "x" (n, c), and "change", "frames", "time_s" and "length_s", each (n,)."""
        start, end, _ = snippets.indices(len(self._offsets) - 1)
        frame_counts = np.diff(self._offsets[start : end + 1])
        overlap = min(self._offsets[start], 1)  # the previous frame, for the first difference
        rows = slice(self._offsets[start] - overlap, self._offsets[end])
        frames = l2_normalize(self._embeddings["frame"][rows].astype(np.float32))
        start_s, end_s = self._embeddings["start_s"][snippets], self._embeddings["end_s"][snippets]
        return {
            "x": l2_normalize(_sum_by_snippet(frames[overlap:], frame_counts)),
            "change": _compute_mean_log_step(frames @ self._change_axes.T, frame_counts),
            "frames": frame_counts.astype(np.float32),
            "time_s": start_s,
            "length_s": end_s - start_s,
        }

    def get_label_columns(self) -> Mapping[str, Any]:
        """Return no columns: the network predicts the label."""
        return {}


def _sum_by_snippet(values: NDArray[Any], frame_counts: NDArray[Any]) -> NDArray[Any]:
    return np.add.reduceat(values, frame_counts.cumsum() - frame_counts)


def _compute_mean_log_step(frames: NDArray[Any], frame_counts: NDArray[Any]) -> NDArray[np.float32]:
    """Return each snippet's mean log ‖frame − previous frame‖². The log limits a cut's weight."""
    steps = np.diff(frames, axis=0)
    log_steps = np.log(np.einsum("nd,nd->n", steps, steps) + _STATIC_SQUARED_STEP)
    if len(log_steps) < frame_counts.sum():  # a video's first frame has no previous frame
        first_step = log_steps[:1] if len(log_steps) else np.log(_STATIC_SQUARED_STEP)
        log_steps = np.append(first_step, log_steps)
    return np.asarray(_sum_by_snippet(log_steps, frame_counts) / frame_counts, np.float32)
