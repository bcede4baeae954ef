"""Measure for how long a video is black or frozen.

Between keyframes, an encoder can drop all sensor noise, so a static scene repeats exactly as a
frozen one does. A keyframe encodes the sensor's image again: it differs from the previous frame if
the camera is live, and repeats it if the source is frozen.
"""

_MIN_FROZEN_S = 30
# Mean absolute differences between the last frames of consecutive snippets, in 8-bit levels.
_MAX_FROZEN_DIFFERENCE = 0.1
_MAX_REPEATED_KEYFRAME_DIFFERENCE = 0.03
_MAX_EXACT_DIFFERENCE = 0.002


class DeadTimeCounter:
    """Sums black and frozen time. Call one `add_` method for each snippet, in order."""

    def __init__(self) -> None:
        self._closed_s = 0.0
        self._has_keyframe_noise = False  # anywhere in the video so far
        self._start_span(0.0)

    @property
    def dead_s(self) -> float:
        """The total duration for which the video was black or frozen."""
        is_confirmed = self._has_repeated_keyframe or (
            self._is_exact and not self._has_keyframe_noise
        )
        is_frozen = is_confirmed and self._span_s >= _MIN_FROZEN_S
        return round(self._closed_s + (self._span_s if is_frozen else 0), 3)

    def add_black(self, duration_s: float) -> None:
        """Add a black snippet, which always counts as dead time."""
        self._closed_s = self.dead_s + duration_s
        self._start_span(0.0)

    def add_changed(self, duration_s: float) -> None:
        """Add a snippet that differs from the previous one, which starts a new span."""
        self._closed_s = self.dead_s
        self._start_span(duration_s)

    def add_static(self, duration_s: float, difference: float, has_keyframe: bool) -> None:
        """Add a static snippet, which extends the span unless it has sensor noise.

        `difference` is the mean absolute difference from the previous snippet's last frame.
        """
        if difference > _MAX_FROZEN_DIFFERENCE:
            self._has_keyframe_noise |= has_keyframe
            self.add_changed(duration_s)
            return
        self._span_s += duration_s
        self._is_exact &= difference <= _MAX_EXACT_DIFFERENCE
        if has_keyframe and difference <= _MAX_REPEATED_KEYFRAME_DIFFERENCE:
            self._has_repeated_keyframe = True

    def _start_span(self, duration_s: float) -> None:
        self._span_s, self._is_exact, self._has_repeated_keyframe = duration_s, True, False
