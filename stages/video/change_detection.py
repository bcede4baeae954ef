"""Detect static scenes, ignoring noise and a timestamp overlay.

Each frame is compared with the frame at the last change, not with the previous frame, so that the
difference from arbitrarily slow motion accumulates.
"""

from collections import deque
from itertools import combinations
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from stages.core.types import Size, compute_size_at_height
from stages.video.dead_time import DeadTimeCounter

PixelArray = NDArray[Any]

_LUMA_THRESHOLD, _CHROMA_THRESHOLD = 10, 16
_MAX_NOISE_LEVEL = 18  # below the foreground threshold of the `motion` stage
_MIN_ANALYSIS_HEIGHT, _MAX_DOWNSCALE_FACTOR = 240, 4.5  # a 20-pixel object keeps 4 pixels
_OVERLAY_MARGIN, _MAX_OVERLAY_HEIGHT = 0.2, 0.1  # fractions of the frame height
_OVERLAY_ASPECT_RATIO = 4.5  # the width of MM:SS, in digit heights
_TICK_TOLERANCE_S = 0.25
_OVERLAY_TIMEOUT_S = 5.0  # without a tick, after which the mask is removed
_BLACK_LEVEL, _MIN_NONBLACK_FRACTION = 16, 0.02


def compute_analysis_size(width: int, height: int) -> Size:
    """Return the size at which frames of the given display size are compared."""
    return compute_size_at_height(
        max(_MIN_ANALYSIS_HEIGHT, 2 * round(height / _MAX_DOWNSCALE_FACTOR / 2)), width, height
    )


def _threshold_difference(difference: PixelArray) -> PixelArray:
    """Return the mask of changed pixels. Noise raises the per-pixel threshold, not the 5×5 one."""
    noise_level = min(4 * np.quantile(difference[::6, ::6], 0.9) + 3, _MAX_NOISE_LEVEL)
    is_pixel_changed = difference >= max(int(noise_level), _LUMA_THRESHOLD)
    return (is_pixel_changed | (cv2.blur(difference, (5, 5)) >= _LUMA_THRESHOLD)).view(np.uint8)


class _Box(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int

    def overlaps(self, other: "_Box") -> bool:
        matches_horizontally = self.left < other.right and other.left < self.right
        return matches_horizontally and self.top < other.bottom and other.top < self.bottom

    def contains(self, other: "_Box") -> bool:
        matches_horizontally = self.left <= other.left and other.right <= self.right
        return matches_horizontally and self.top <= other.top and other.bottom <= self.bottom

    def crop(self, pixels: PixelArray) -> PixelArray:
        return pixels[self.top : self.bottom, self.left : self.right]


def _are_digits(patches: list[PixelArray]) -> bool:
    """Return whether the same region at consecutive ticks shows counting digits.

    A blinking light repeats an earlier state, or only changes in brightness. Digits all differ,
    and some change adds strokes while it removes others.
    """
    differences = [first.astype(np.int16) - second for first, second in combinations(patches, 2)]
    contrasts = [np.abs(difference).max() for difference in differences]
    are_distinct = min(contrasts) >= max(_LUMA_THRESHOLD, max(contrasts) / 5)
    return are_distinct and any(
        min(difference.max(), -difference.min()) >= max(_LUMA_THRESHOLD, contrast / 4)
        for difference, contrast in zip(differences, contrasts, strict=True)
    )


class _TimestampOverlayDetector:
    """Masks a timestamp overlay: digits near the top or bottom edge that change every second."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.keep_mask = np.full(shape, 255, np.uint8)  # 0 where digits have changed
        self._seconds_box: _Box | None = None
        self._ticks: deque[tuple[float, _Box, PixelArray]] = deque(maxlen=3)
        self._last_tick_s = 0.0
        self._expired_box: _Box | None = None  # the overlay can resume only in this region

    def expire_mask(self, frame: PixelArray, previous: PixelArray, time_s: float) -> None:
        """Remove the mask once the seconds digit has not changed for `_OVERLAY_TIMEOUT_S`."""
        if (seconds_box := self._seconds_box) is None:
            return
        difference = cv2.absdiff(seconds_box.crop(frame), seconds_box.crop(previous))
        if difference.max() >= _LUMA_THRESHOLD:
            self._last_tick_s = time_s
        elif time_s - self._last_tick_s > _OVERLAY_TIMEOUT_S:
            self.keep_mask.fill(255)
            self._seconds_box, self._expired_box = None, seconds_box
            self._ticks.clear()

    def absorb_tick(
        self, changed: PixelArray, frame: PixelArray, previous: PixelArray, time_s: float
    ) -> bool:
        """Return whether `changed` is a tick of the overlay, and if so mask those pixels."""
        difference = cv2.absdiff(frame, previous)
        left, top, width, height = cv2.boundingRect(changed)
        box = _Box(left, top, left + width, top + height)
        if self._seconds_box is None:
            self._locate_seconds_digit(box, frame, difference, time_s)
        seconds_box = self._seconds_box
        if seconds_box is None or seconds_box.crop(difference).max() < _LUMA_THRESHOLD:
            return False
        # Mask only the minutes and seconds, which occlude the scene behind them anyway.
        digit_height = seconds_box.bottom - seconds_box.top
        overlay_width, margin = round(digit_height * _OVERLAY_ASPECT_RATIO), digit_height // 3 + 1
        overlay_box = _Box(
            seconds_box.right - overlay_width,
            seconds_box.top - margin,
            seconds_box.right + margin,
            seconds_box.bottom + margin,
        )
        if is_tick := overlay_box.contains(box):
            self.keep_mask[cv2.dilate(changed, np.ones((5, 5), np.uint8)) > 0] = 0
        return is_tick

    def _locate_seconds_digit(
        self, box: _Box, frame: PixelArray, difference: PixelArray, time_s: float
    ) -> None:
        ticks, height = self._ticks, len(difference)
        if ticks and time_s - ticks[-1][0] < _TICK_TOLERANCE_S and box.overlaps(ticks[-1][1]):
            return  # the encoder is still sharpening the digit
        is_at_edge = min(box.bottom, height - box.top) <= _OVERLAY_MARGIN * height
        is_text_height = box.bottom - box.top <= _MAX_OVERLAY_HEIGHT * height
        is_text_region = is_at_edge and is_text_height
        if not (is_text_region and box.crop(difference).max() >= 2 * _LUMA_THRESHOLD):
            ticks.clear()
            return
        if ticks and (
            abs(time_s - ticks[-1][0] - 1) > _TICK_TOLERANCE_S or not box.overlaps(ticks[-1][1])
        ):
            ticks.clear()
        ticks.append((time_s, box, frame))
        if len(ticks) == ticks.maxlen:
            lefts, tops, rights, bottoms = zip(*(tick_box for _, tick_box, _ in ticks), strict=True)
            seconds_box = _Box(min(lefts), min(tops), max(rights), max(bottoms))
            patches = [seconds_box.crop(tick_frame) for _, _, tick_frame in ticks]
            if seconds_box.overlaps(self._expired_box or seconds_box) and _are_digits(patches):
                self._seconds_box, self._last_tick_s = seconds_box, time_s


class ChangeDetector:
    """Detects changes and dead time in frames of `size`, which must be passed in order."""

    def __init__(self, size: Size) -> None:
        self._overlay = _TimestampOverlayDetector(size[::-1])
        self._reference: PixelArray | None = None
        self._previous: PixelArray = self._overlay.keep_mask.copy()
        self._reference_chroma: PixelArray | None = None
        self._last_snippet_frame: PixelArray | None = None
        self._dead_time = DeadTimeCounter()

    @property
    def dead_s(self) -> float:
        """The total duration for which the video was black or frozen."""
        return self._dead_time.dead_s

    def reset_reference(self) -> None:
        """Discard the reference frame, so that the next frame counts as changed."""
        self._reference = self._reference_chroma = None

    def is_static(self, gray: PixelArray, time_s: float) -> bool:
        """Return whether `gray` matches the reference frame, which it replaces otherwise."""
        frame, previous = cv2.blur(gray, (3, 3)), self._previous
        self._previous = frame
        self._overlay.expire_mask(frame, previous, time_s)
        if self._reference is not None:
            difference = self._subtract_masked(frame, self._reference)
            if (
                difference.max() < _LUMA_THRESHOLD
                or not (changed := _threshold_difference(difference)).any()
            ):
                return True
            if self._overlay.absorb_tick(changed, frame, previous, time_s):
                return True
        self._reference, self._reference_chroma = frame, None
        return False

    def is_chroma_unchanged(self, rgb: PixelArray) -> bool:
        """Return whether the chroma of `rgb` matches the reference, which it replaces otherwise.

        This detects changes at constant luma, so it is needed only for static frames.
        """
        planes = cv2.split(cv2.blur(cv2.cvtColor(rgb, cv2.COLOR_RGB2YCrCb), (3, 3)))
        chroma = np.stack(planes[1:])
        if self._reference_chroma is None:
            self._reference_chroma = chroma
        differences = map(self._subtract_masked, chroma, self._reference_chroma)
        if max(difference.max() for difference in differences) < _CHROMA_THRESHOLD:
            return True
        self._reference_chroma = chroma
        return False

    def accumulate_frozen_time(
        self, duration_s: float, is_static: bool, has_keyframe: bool
    ) -> None:
        """Add a snippet to `dead_s`, after its last frame has been passed to `is_static`."""
        frame = self._previous
        if np.count_nonzero(frame > _BLACK_LEVEL) < _MIN_NONBLACK_FRACTION * frame.size:
            self._dead_time.add_black(duration_s)
        elif is_static and self._last_snippet_frame is not None:
            difference = float(self._subtract_masked(frame, self._last_snippet_frame).mean())
            self._dead_time.add_static(duration_s, difference, has_keyframe)
        else:
            self._dead_time.add_changed(duration_s)
        self._last_snippet_frame = frame

    def _subtract_masked(self, frame: PixelArray, other: Any) -> PixelArray:
        return cv2.bitwise_and(cv2.absdiff(frame, other), self._overlay.keep_mask)
