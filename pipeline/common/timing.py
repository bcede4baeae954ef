"""Measure the duration of each phase of a run."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager


class Stopwatch:
    """Accumulates seconds by phase or stage name."""

    def __init__(self) -> None:
        self._durations_s: dict[str, float] = defaultdict(float)

    def add_durations(self, durations_s: Mapping[str, float]) -> None:
        """Add `durations_s` to the totals of the same names."""
        for phase, duration_s in durations_s.items():
            self._durations_s[phase] += duration_s

    @contextmanager
    def time_phase(self, phase: str) -> Iterator[None]:
        """Add the duration of the block to the total of `phase`."""
        started_s = time.monotonic()
        yield
        self._durations_s[phase] += time.monotonic() - started_s

    def get_durations(self) -> dict[str, float]:
        """Return the totals in seconds, rounded to two decimals."""
        return {phase: round(duration_s, 2) for phase, duration_s in self._durations_s.items()}
