"""The moving foreground of each frame, and its optical flow.

Foreground differs from the background, and has changed in two steps close together. The second
condition rejects a timestamp overlay, a camera bump and an infrared switch: each takes one step.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from stages.core.arrays import (
    COMPUTED_FLAG_ROW,
    REUSED_FLAG_ROW,
    ArrayRows,
    SnippetInputs,
    build_frame_rows,
)
from stages.core.types import FrameBatch, Snippet, View, compute_size_at_height
from stages.features.motion.background import FOREGROUND_THRESHOLD, BackgroundEstimator, Uint8Pixels
from stages.features.motion.encoding import MASK_SIZE, MOTION_GRID_SIZE, pack_velocity

_MOTION_THRESHOLD = 8
_RECENT_WINDOW_S = 0.65
_MAX_REPEAT_S = 0.55  # recorders repeat frames to fill their rate
_MAX_STEP_S = 1.1  # optical flow cannot match frames that are further apart
_CAMERA_SHAKE_FRACTION = 0.3
_BLOCK_ROWS, _MIN_BAND_ROWS = 16, 128  # a lower band has too few pyramid levels for fast objects


class MotionExtractor:
    """Computes the rows of the `motion` stage."""

    def __init__(self, fps: float, height: int) -> None:
        size = partial(compute_size_at_height, height)
        history_frames = max(3, round(fps * (_RECENT_WINDOW_S + _MAX_REPEAT_S)))
        self.view = View(
            size, fps=fps, is_grayscale=True, history_frames=history_frames, needs_context=True
        )

    def __call__(
        self, snippets: Sequence[Snippet], inputs: Sequence[SnippetInputs]
    ) -> list[ArrayRows]:
        """Return the rows of each snippet."""
        return [self._compute_rows(snippet) for snippet in snippets]

    def _compute_rows(self, snippet: Snippet) -> ArrayRows:
        frames = snippet.views[self.view]
        rows = {
            **snippet.span_row(),
            "size": np.array([snippet.size], np.int32),
            **build_frame_rows(frames.index, frames.time_s),
            **(REUSED_FLAG_ROW if snippet.is_reused else COMPUTED_FLAG_ROW),
        }
        count = len(frames.index)
        masks = np.zeros((count, *MASK_SIZE[::-1]), bool)
        share = np.zeros((count, *MOTION_GRID_SIZE[::-1]), np.uint8)
        velocity = np.zeros((*share.shape, 2), np.int8)
        if not snippet.is_reused:
            assert frames.history and frames.context
            differences = _FrameDifferences(
                FrameBatch.concatenate([frames.history, frames]),
                BackgroundEstimator(frames.context.rgb[..., 0]),
            )
            for row in range(count):
                if motion := differences.compute_motion(len(frames.history.index) + row):
                    masks[row], cells = motion
                    share[row] = np.rint(cells[..., 0] * 255)
                    velocity[row] = pack_velocity(cells[..., 1:] / np.maximum(cells[..., :1], 1e-6))
        packed = np.packbits(masks, axis=2)
        return {**rows, "frame_mask": packed, "frame_share": share, "frame_velocity": velocity}


class _FrameDifferences:
    """Consecutive frames. Step t leads from frame t − 1 to frame t."""

    def __init__(self, frames: FrameBatch, background: BackgroundEstimator) -> None:
        self._grayscale, self._time_s = frames.rgb[..., 0], frames.time_s
        self._background = background
        self._changes: dict[int, NDArray[Any] | None] = {0: None}
        self._flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
        self._flow.setFinestScale(1)
        self._flow.setPatchStride(4)
        self._flow.setGradientDescentIterations(4)
        self._flow.setVariationalRefinementIterations(3)

    def compute_motion(self, t: int) -> tuple[NDArray[Any], NDArray[Any]] | None:
        """Return the mask, and each cell's mean of mask × (1, velocity); None without motion."""
        t = self._find_original_frame(t)
        if t < 2:  # there is no history, so later frames are used
            t = min(2, len(self._grayscale) - 1)
        change = self._get_change_mask(t)
        if change is None:
            return None
        previous = self._find_original_frame(t - 1)
        step_s = self._time_s[t] - self._time_s[previous]
        recent_start = int(np.searchsorted(self._time_s, self._time_s[t] - _RECENT_WINDOW_S))
        recent_masks = map(self._get_change_mask, range(min(recent_start, t - 1), t))
        recent_changes = [mask for mask in recent_masks if mask is not None]
        if not (recent_changes and 0 < step_s <= _MAX_STEP_S):
            return None
        sustained = change & np.bitwise_or.reduce(recent_changes)
        if not sustained.any() or not (mask := self._compute_foreground(t, sustained)).any():
            return None
        is_shaking = cv2.countNonZero(sustained) > _CAMERA_SHAKE_FRACTION * sustained.size
        band = slice(None) if is_shaking else _find_flow_band(mask)
        flow = np.zeros((*mask.shape, 2), np.float32)  # from frame t back to the previous one
        frame, previous_frame = self._grayscale[t, band], self._grayscale[previous, band]
        flow[band] = self._flow.calc(frame, previous_frame, None)  # type: ignore[call-overload]
        if is_shaking:
            flow -= np.median(flow[::8, ::8], axis=(0, 1))
        weight = mask * np.float32(-1 / (step_s * len(mask)))
        weighted_flow = cv2.merge([mask, flow[..., 0] * weight, flow[..., 1] * weight])
        small_mask = cv2.resize(mask, MASK_SIZE, interpolation=cv2.INTER_AREA) >= 0.5
        return small_mask, cv2.resize(weighted_flow, MOTION_GRID_SIZE, interpolation=cv2.INTER_AREA)

    def _find_original_frame(self, t: int) -> int:
        """Return the index of the frame that frame t repeats, or t."""
        for first in range(t, -1, -1):
            if self._time_s[t] - self._time_s[first] > _MAX_REPEAT_S:
                return t
            if self._get_change_mask(first) is not None:
                return first
        return 0

    def _get_change_mask(self, t: int) -> NDArray[Any] | None:
        if t not in self._changes:
            self._changes[t] = _compute_change_mask(self._grayscale[t - 1], self._grayscale[t])
        return self._changes[t]

    def _compute_foreground(self, t: int, sustained_change: NDArray[Any]) -> NDArray[np.float32]:
        frame = self._grayscale[t]
        difference = _compute_difference(frame, self._background.estimate_background(frame))
        differs = _apply_threshold(difference, FOREGROUND_THRESHOLD, noise_factor=5)
        differs = cv2.morphologyEx(differs, cv2.MORPH_OPEN, np.ones((2, 2), np.uint8))
        count, labels = cv2.connectedComponents(differs)
        components, is_moving = np.asarray(labels, np.int32), np.zeros(count, np.float32)
        is_moving[components[sustained_change > 0]] = 1
        is_moving[0] = 0
        return np.asarray(is_moving.take(components))


def _find_flow_band(mask: NDArray[Any]) -> slice:
    """Return the rows to compute flow on: whole pyramid blocks, with a margin of one block."""
    first, last = np.flatnonzero(mask.any(axis=1))[[0, -1]] // _BLOCK_ROWS
    start = max(0, min((first - 1) * _BLOCK_ROWS, len(mask) - _MIN_BAND_ROWS))
    return slice(start, max((last + 2) * _BLOCK_ROWS, start + _MIN_BAND_ROWS))


def _compute_change_mask(before: Uint8Pixels, after: Uint8Pixels) -> NDArray[Any] | None:
    """Return the changed pixels, or None. It blurs, as a slow object changes only its edge."""
    differs = _apply_threshold(
        cv2.blur(_compute_difference(after, before), (3, 3)), _MOTION_THRESHOLD, noise_factor=2.5
    )
    return cv2.dilate(differs, np.ones((7, 7), np.uint8)) if differs.any() else None


def _compute_difference(frame: Uint8Pixels, other: Uint8Pixels) -> NDArray[Any]:
    """Return the absolute difference, compensated for a uniform change of brightness."""
    brightness_offset = float(np.median(frame[::8, ::8].astype(np.int16) - other[::8, ::8]))
    return cv2.absdiff(frame, cv2.addWeighted(other, 1, other, 0, brightness_offset))


def _apply_threshold(
    difference: NDArray[Any], min_threshold: int, noise_factor: float
) -> NDArray[Any]:
    threshold = max(min_threshold, noise_factor * float(np.median(difference[::8, ::8])))
    return cv2.threshold(difference, threshold, 1, cv2.THRESH_BINARY)[1]
