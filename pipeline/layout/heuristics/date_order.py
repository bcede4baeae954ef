"""Choose between the day-first, month-first and year-first readings of dates."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from itertools import pairwise

from pipeline.common.clock import DAY_S
from pipeline.layout.heuristics.observation import Observation
from storage.errors import UsageError

_ORDER_NAMES = {"ymd": "year first", "dmy": "day first", "mdy": "month first"}
_CLOCK_ERROR_S = 2 * DAY_S  # covers any time zone, and the length of a recording
_RECENT_S = 3 * 365 * DAY_S
_MIDNIGHT_GAP_S = 3 * 3600

Readings = dict[str, list[int]]  # by order: the wall time of each observation


def read_in_valid_orders(observations: Sequence[Observation]) -> Readings:
    """Return the wall times in each order that makes the most dates valid. Invalid ones are 0."""
    clock = observations[0].reading.clock
    readings = {
        order: [
            (obs.reading.clock and obs.reading.clock.read_seconds(obs.path, order)) or 0
            for obs in observations
        ]
        for order in (clock.orders if clock else ())
    }
    invalid_count = min(times.count(0) for times in readings.values())
    return {order: times for order, times in readings.items() if times.count(0) == invalid_count}


def narrow_orders(readings: Readings, observations: Sequence[Observation]) -> Readings:
    """Return the readings that modification times, then the sequence of dates, leave possible."""
    modified = [obs.modified_s for obs in observations]

    def get_ages(times: list[int]) -> list[float]:
        return [end - start for start, end in zip(times, modified, strict=True) if start and end]

    checks: list[Callable[[list[int]], bool]] = [
        lambda times: all(age > -_CLOCK_ERROR_S for age in get_ages(times)),
        lambda times: 2 * sum(abs(age) < _CLOCK_ERROR_S for age in get_ages(times)) > len(times),
        _has_consecutive_days,
        lambda times: any(age < _RECENT_S for age in get_ages(times)),
    ]
    for check in checks:
        readings = {order: times for order, times in readings.items() if check(times)} or readings
    return readings


def are_equivalent(readings: Readings) -> bool:
    """Whether all orders give the same times, as they do for 03-03-2026."""
    return len({tuple(times) for times in readings.values()}) == 1


def build_ambiguity_error(readings: Readings, observations: Sequence[Observation]) -> UsageError:
    """Return an error that shows each reading of the first ambiguous path."""
    columns = list(zip(*readings.values(), strict=True))
    index = next(index for index, times in enumerate(columns) if len(set(times)) > 1)
    choices = " or ".join(
        f"{datetime.fromtimestamp(times[index], UTC):%Y-%m-%d %H:%M:%S} "
        f"({_ORDER_NAMES[order]}: --set archive.date_order={order})"
        for order, times in readings.items()
    )
    return UsageError(f"the date in '{observations[index].path}' is ambiguous: it is {choices}")


def _has_consecutive_days(times: list[int]) -> bool:
    """Whether there are three days in a row, or recordings on both sides of a midnight."""
    days = {seconds // DAY_S for seconds in times}
    return any({day + 1, day + 2} <= days for day in days) or any(
        later - earlier <= _MIDNIGHT_GAP_S and later // DAY_S > earlier // DAY_S
        for earlier, later in pairwise(sorted(times))
    )
