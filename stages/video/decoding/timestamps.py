"""Normalize timestamps that start late, jump backward, repeat or are missing."""

# A smaller backward step comes from timestamps in decoding order, and needs no correction.
_MIN_RESET_S = 1.0


class TimestampNormalizer:
    """Assigns each frame, in display order, a time that starts at 0 and never decreases."""

    def __init__(self) -> None:
        self._origin_s: float | None = None
        self._last_timestamp_s: float | None = None
        self._time_s = 0.0
        self._next_time_s = 0.0

    def set_origin(self, timestamp_s: float) -> None:
        """Set the timestamp that maps to time 0, for a video whose first frames were lost."""
        self._origin_s = timestamp_s

    def normalize_timestamp(self, timestamp_s: float | None, duration_s: float) -> float:
        """Return the next frame's time in seconds, extrapolated if `timestamp_s` is None."""
        if timestamp_s is None or timestamp_s == self._last_timestamp_s:
            self._time_s = self._next_time_s
        else:
            if self._origin_s is None or timestamp_s - self._origin_s < self._time_s - _MIN_RESET_S:
                self._origin_s = timestamp_s - self._next_time_s
            self._time_s = max(self._time_s, timestamp_s - self._origin_s)
            self._last_timestamp_s = timestamp_s
        self._next_time_s = self._time_s + duration_s
        return round(self._time_s, 6)
