from datetime import UTC, datetime

import pytest

from pipeline.common.deadline import parse_deadline
from storage.errors import UsageError


@pytest.mark.parametrize(
    ("deadline", "seconds"),
    [
        ("6:00", 6 * 3600 - 300),  # the clocks go forward that night
        ("23:30", 1620),
        ("4h 30m", 16200 - 300),
        ("1.5H", 5400 - 300),
        ("100s", 90),
        ("2026-03-29T00:00+00:00", 7200 - 300),
    ],
)
def test_parse_deadline_accepts_times_and_durations(deadline, seconds):
    now = datetime(2026, 3, 28, 22, tzinfo=UTC).timestamp()
    assert parse_deadline(deadline, "Europe/Paris", now).stop_at - now == seconds


@pytest.mark.parametrize("deadline", ["06:00", "4h"])
def test_deadline_counts_from_scheduled_time(deadline):
    def get_timestamp(hour, minute=0):
        return datetime(2026, 3, 1, hour, minute, tzinfo=UTC).timestamp()

    scheduled_at = get_timestamp(2)
    started_late = parse_deadline(deadline, "UTC", get_timestamp(5), scheduled_at).stop_at
    assert started_late == get_timestamp(5, 55)
    with pytest.raises(UsageError, match="has passed for the run scheduled at 2026-03-01 02:00"):
        parse_deadline(deadline, "UTC", get_timestamp(6, 1), scheduled_at)
    started_early = parse_deadline(deadline, "UTC", get_timestamp(2), get_timestamp(23)).stop_at
    assert started_early == get_timestamp(5, 55)


@pytest.mark.parametrize("deadline", ["", "6", "25:00", "dawn", "0s", "1..h", "2020-01-01T06:00"])
def test_invalid_deadline_raises_usage_error(deadline):
    # time.time() is more precise than a datetime: these are exact, rounded down and rounded up.
    for now in (1.8e9, 1.8e9 + 2.4e-7, 1.8e9 + 7.2e-7):
        with pytest.raises(UsageError, match="--deadline"):
            parse_deadline(deadline, "UTC", now)
