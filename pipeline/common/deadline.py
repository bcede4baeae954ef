"""`--deadline`: when a run stops computing."""

import math
import re
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from pipeline.common.clock import parse_iso_timestamp
from storage.errors import UsageError

_DURATION = re.compile(r"(?:(?P<h>[\d.]+)h)?(?:(?P<m>[\d.]+)m(?:in)?)?(?:(?P<s>[\d.]+)s)?")
_UNIT_S = {"h": 3600, "m": 60, "s": 1}
# The time that is reserved for publishing: this fraction of the window, up to a maximum.
_RESERVE_FRACTION, _MAX_RESERVE_S = 0.1, 300


@dataclass(frozen=True)
class Deadline:
    """The time after which unfinished work is left for the next run."""

    stop_at: float = math.inf  # seconds since the epoch

    @property
    def is_set(self) -> bool:
        """Whether there is a deadline at all."""
        return self.stop_at < math.inf

    @property
    def remaining_s(self) -> float:
        """The seconds until the deadline, which are negative after it."""
        return self.stop_at - time.time()

    @property
    def has_passed(self) -> bool:
        """Whether work must stop."""
        return self.remaining_s <= 0


NO_DEADLINE = Deadline()


def parse_deadline(
    text: str | None, timezone: str, now: float, scheduled_at: float | None = None
) -> Deadline:
    """Return when to stop computing so as to publish by `text`.

    A time of day or a duration is counted from `scheduled_at` if the run starts later than that.
    """
    if text is None:
        return NO_DEADLINE
    start = datetime.fromtimestamp(min(scheduled_at or now, now), ZoneInfo(timezone))
    end = _parse_timestamp(text.strip(), start)
    # Not against `now` alone: a datetime is rounded to microseconds, and so may lie just after it.
    if end <= max(start.timestamp(), now):
        origin = f" for the run scheduled at {start:%Y-%m-%d %H:%M %Z}" if scheduled_at else ""
        raise UsageError(f"--deadline {text} has passed{origin}")
    return Deadline(end - min((end - now) * _RESERVE_FRACTION, _MAX_RESERVE_S))


def _parse_timestamp(text: str, now: datetime) -> float:
    with suppress(ValueError):
        if text and (parts := _DURATION.fullmatch(text.lower().replace(" ", ""))):
            return now.timestamp() + sum(float(parts[u] or 0) * s for u, s in _UNIT_S.items())
        if clock := re.fullmatch(r"(\d\d?):(\d\d)(?::(\d\d))?", text):
            hour, minute, second = map(int, clock.groups("0"))
            today = now.replace(hour=hour, minute=minute, second=second, microsecond=0, fold=0)
            return (today if today > now else today + timedelta(days=1)).timestamp()
        return parse_iso_timestamp(text, now.tzinfo or UTC)
    raise UsageError(f"--deadline {text}: write 06:00, 4h30m or 2026-03-01T06:00")
