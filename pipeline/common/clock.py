"""Parse and validate timestamps, and define an archive's latest day."""

import time
from collections.abc import Iterable
from datetime import UTC, datetime, tzinfo

DAY_S = 24 * 3600
# A clock that was never set reads 1904, 1970 or 2000.
_MIN_PLAUSIBLE_TIMESTAMP = datetime(2001, 1, 1, tzinfo=UTC).timestamp()


def parse_iso_timestamp(text: str, timezone: tzinfo) -> float:
    """Return an ISO 8601 date or time in epoch seconds. `timezone` applies if it has no offset."""
    parsed = datetime.fromisoformat(text)
    return parsed.replace(tzinfo=parsed.tzinfo or timezone).timestamp()


def is_plausible_timestamp(timestamp: float) -> bool:
    """Return whether `timestamp` is between 2001 and a day from now, to allow for time zones."""
    return _MIN_PLAUSIBLE_TIMESTAMP <= timestamp <= time.time() + DAY_S


def find_latest_timestamp(timestamps: Iterable[float]) -> float:
    """Return the latest plausible timestamp, capped at the present; the present if none is."""
    now = time.time()
    return min(max(filter(is_plausible_timestamp, timestamps), default=now), now)


def find_latest_day_start(starts: Iterable[float]) -> float:
    """Return the time from which a video belongs to the latest 24 hours of footage."""
    return find_latest_timestamp(starts) - DAY_S
