"""How the values of one slot vary over time: as several cameras do, or as a counter does."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import pairwise

from pipeline.common.clock import DAY_S

COINCIDENCE_S = 2
_MAX_CAMERA_COUNT = 256
_MIN_COUNTER_VALUES = 5
# Shorter than a day, within which neither an hour nor a daily counter repeats.
_RECURRENCE_S = 12 * 3600
_NEARBY_S = 3600


class Series:
    """The (start time, value) pairs of a slot among paths that are one camera so far."""

    def __init__(self, pairs: Iterable[tuple[int, str]]) -> None:
        self.pairs = sorted(set(pairs))
        self.times: dict[str, list[int]] = defaultdict(list)
        for seconds, value in self.pairs:
            self.times[value].append(seconds)
        self.value_count = len(self.times)

    @property
    def is_recurring(self) -> bool:
        """Whether the values occur at least twice on average."""
        return len(self.pairs) >= 2 * self.value_count

    @property
    def longest_run(self) -> int:
        """The number of start times of the most frequent value."""
        return max(map(len, self.times.values()))

    @property
    def is_counter(self) -> bool:
        """Whether there are many values, and nothing shows that they are in use together."""
        is_concurrent = (self.is_recurring and self.is_parallel) or (
            self.is_interleaved and not self.is_increasing
        )
        return self.value_count >= _MIN_COUNTER_VALUES and not is_concurrent

    @cached_property
    def is_parallel(self) -> bool:
        """Whether values record simultaneously, which one camera cannot."""
        if not 2 <= self.value_count <= _MAX_CAMERA_COUNT:
            return False
        coinciding = {
            pair
            for first, second in pairwise(self.pairs)
            if first[1] != second[1] and second[0] - first[0] <= COINCIDENCE_S
            for pair in (first, second)
        }
        if 2 * len(coinciding) >= len(self.pairs) - self.longest_run + 1 and len(coinciding) > 1:
            return True
        # Continuous recorders that are out of phase: each is periodic, and their union is not.
        periodic = [times for times in self.times.values() if _is_periodic(times)]
        union = sorted(seconds for times in periodic for seconds in times)
        return len(periodic) >= 2 and self.is_interleaved and not _is_periodic(union)

    @cached_property
    def is_interleaved(self) -> bool:
        """Whether values usually return soon after another value was in use."""
        if not (self.is_recurring and 2 <= self.value_count <= _MAX_CAMERA_COUNT):
            return False
        last_seen: dict[str, int] = {}
        return_count = quick_return_count = 0
        for (previous_s, previous), (seconds, value) in pairwise(self.pairs):
            last_seen[previous] = previous_s
            if value != previous and value in last_seen:
                return_count += 1
                quick_return_count += seconds - last_seen[value] <= _RECURRENCE_S
        return 2 * quick_return_count >= max(return_count, self.value_count)

    @property
    def is_overlapping(self) -> bool:
        """Whether two values are in use during the same period, as far as the paths show."""
        spans = sorted((times[0], times[-1]) for times in self.times.values())
        margin_s = _NEARBY_S if self.longest_run == 1 else 0
        return any(later[0] <= earlier[1] + margin_s for earlier, later in pairwise(spans))

    @property
    def is_increasing(self) -> bool:
        """Whether the values never decrease within a day."""
        return all(
            (len(earlier), earlier) <= (len(later), later)
            for (earlier_s, earlier), (later_s, later) in pairwise(self.pairs)
            if earlier_s // DAY_S == later_s // DAY_S
        )


def _is_periodic(times: Sequence[int]) -> bool:
    gaps = sorted(later - earlier for earlier, later in pairwise(times))
    if len(gaps) < 3:
        return False
    median = gaps[len(gaps) // 2]
    return sum(abs(gap - median) <= COINCIDENCE_S for gap in gaps) >= 0.75 * len(gaps)
