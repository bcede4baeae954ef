"""The positions of time fields in a path, and the arithmetic that reads them."""

import re
from dataclasses import dataclass, field
from datetime import date
from enum import Enum
from functools import lru_cache

from pipeline.common.clock import DAY_S
from pipeline.layout.lexing.vocabulary import MONTHS

# Ten-digit numbers outside 2011 to 2033 are identifiers, or dates such as 2026030122.
EPOCH_RANGE = range(1_300_000_000, 2_000_000_000)

_EPOCH_ORDINAL = date(1970, 1, 1).toordinal()
_MONTH_NUMBERS = {
    name: number for number, month in enumerate(MONTHS, 1) for name in (month, month[:3])
}
_SHORT_YEARS = range(10, 50)
_SEXAGESIMAL = {"": 0} | {f"{value:0{width}}": value for value in range(60) for width in (1, 2)}
_OFFSET = re.compile(r"[ _]?(?:Z|UTC|GMT)?(?:([-+])(\d\d?)[-:]?(00|30|45)?)?", re.IGNORECASE)
ABSENT = slice(0, 0)


class Certainty(Enum):
    """How much the archive must confirm before digits are read as a time."""

    CERTAIN = "certain"
    LIKELY = "likely"  # a time unless the other paths contradict it
    POSSIBLE = "possible"  # a time only if the other paths confirm it


@dataclass(frozen=True, eq=False, slots=True)
class Clock:
    """One candidate reading of all paths with the same shape. Slices index the path."""

    spans: tuple[tuple[int, int], ...]  # all the text that belongs to the date and time
    date: tuple[slice, slice, slice] | None = None  # in path order
    orders: tuple[str, ...] = ("ymd",)  # the possible meanings of `date`
    hour: slice | None = None
    minute: slice = field(default_factory=lambda: ABSENT)
    second: slice = field(default_factory=lambda: ABSENT)
    meridiem: str = ""  # "am", "pm" or ""
    offset: slice | None = None
    epoch: slice | None = None
    repeated_date: tuple[slice, slice, slice] | None = None  # must equal `date`
    certainty: Certainty = Certainty.CERTAIN
    signature: str = ""  # equal for clocks of the same format

    @property
    def has_time(self) -> bool:
        """Whether the clock has a time of day, and not only a date."""
        return self.hour is not None or self.epoch is not None

    @property
    def time_span(self) -> slice:
        """The slice from the hour to the last time field."""
        return (
            slice(self.hour.start, max(self.minute.stop, self.second.stop)) if self.hour else ABSENT
        )

    def read_seconds(self, path: str, order: str) -> int | None:
        """Return the wall time in seconds since 1970 (UTC for an epoch), or None if invalid."""
        if self.date is None:
            epoch = int(path[self.epoch or ABSENT])
            return epoch if epoch in EPOCH_RANGE else None
        first, second, third = self.date
        day_s = parse_date(path[first], path[second], path[third], order)
        if day_s is None or self.hour is None:
            return day_s
        if self.repeated_date:
            parts = [path[part] for part in self.repeated_date]
            if all(parse_date(*parts, other) != day_s for other in ("ymd", "dmy", "mdy")):
                return None
        try:
            hour = _SEXAGESIMAL[path[self.hour]]
            seconds = _SEXAGESIMAL[path[self.minute]] * 60 + _SEXAGESIMAL[path[self.second]]
        except KeyError:
            return None
        if self.meridiem and hour <= 12:
            hour = hour % 12 + (12 if self.meridiem == "pm" else 0)
        return day_s + hour * 3600 + seconds if hour < 24 else None


@lru_cache(maxsize=16384)
def parse_date(first: str, second: str, third: str, order: str) -> int | None:
    """Return the date's midnight in seconds since 1970, or None if it is invalid in `order`."""
    texts = dict(zip(order, (first, second, third), strict=True))
    try:
        year = int(texts["y"])
        if len(texts["y"]) == 2 and year in _SHORT_YEARS:
            year += 2000
        day = date(year, parse_month(texts["m"]), int(texts["d"]))
    except ValueError:
        return None
    return (day.toordinal() - _EPOCH_ORDINAL) * DAY_S if 1900 <= year < 2100 else None


def parse_month(text: str) -> int:
    """Return the number of a month given in digits or by its English name."""
    return _MONTH_NUMBERS.get(text.lower()) or int(text)


@lru_cache(maxsize=256)
def parse_offset(text: str) -> int | None:
    """Return the seconds east of UTC in text such as Z, +02:00 or GMT-5, or None if invalid."""
    if not (match := _OFFSET.fullmatch(text)):
        return None
    sign, hours, minutes = match.groups("0")
    seconds = int(hours) * 3600 + int(minutes) * 60
    if seconds > 14 * 3600 or (seconds and "-" in text[1:-2] and text[0] == "-"):
        return None  # in -01-00 the sign has been replaced too
    return -seconds if sign == "-" else seconds
