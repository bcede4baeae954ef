"""Find the candidate clocks of a shape: a path whose digits have all been replaced by 0."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from pipeline.layout.lexing.clock import ABSENT, Certainty, Clock
from pipeline.layout.lexing.vocabulary import MONTHS

_MONTH_NAME = "(?i:" + "|".join(f"{month[:3]}(?:{month[3:]})?" for month in MONTHS) + ")"
_AFTER_YEAR = r"(?:[-_./ ]|[Yy年]/?|/(?i:month|mm?)=)"
_AFTER_MONTH = r"(?:[-_./ ]|[Mm月]/?|/(?i:day|dd?)=)"
_DATE_END = r"(?=(?:\d{2}|\d{4}|\d{6}|\d{9}|\d{12})?(?!\d))"  # a time may follow directly
_EQUAL_SEPARATORS = r"\d+(?:-\d+-|_\d+_|\.\d+\.|/\d+/| \d+ )"
_NAMED_DIRECTORY = rf"(?!{_MONTH_NAME}/)[^/\d=][^/=]*/"  # between fields: 2026/gate/03/01
_ANY_ORDER = ("ymd", "dmy", "mdy")
# Each has three groups, in path order. Earlier formats take precedence.
_DATE_FORMATS = [
    (re.compile(rf"(?<![\d#])(?=({pattern}))"), orders)
    for pattern, orders in (
        (rf"(\d{{4}})(\d\d)/?(\d\d){_DATE_END}", ("ymd",)),
        (r"(\d{4})(\d\d)[-_.](\d\d)(?=[-_T ]\d\d[-_.:]?\d\d[-_.:]?\d\d(?!\d))", ("ymd",)),
        (rf"(\d{{4}}){_AFTER_YEAR}(\d\d){_AFTER_MONTH}?(\d\d){_DATE_END}", ("ymd",)),
        (rf"(\d{{4}}){_AFTER_YEAR}(\d\d?){_AFTER_MONTH}(\d\d?)(?!\d)", ("ymd",)),
        (rf"(\d{{4}})/{_NAMED_DIRECTORY}(\d\d)[-_./]?(\d\d)(?=/)", ("ymd",)),
        (rf"(\d{{4}})[-_./]?(\d\d)/{_NAMED_DIRECTORY}(\d\d)(?=/)", ("ymd",)),
        (rf"(\d{{4}})[-_./ ]?({_MONTH_NAME})[-_./ ]?(\d\d?)(?!\d)", ("ymd",)),
        (rf"(\d\d?)[-_. ]?({_MONTH_NAME})[-_., ]{{0,2}}(\d{{4}})(?!\d)", ("dmy",)),
        (rf"(?<![a-z])({_MONTH_NAME})[-_. ]?(\d\d?)[-_., ]{{1,2}}(\d{{4}})(?!\d)", ("mdy",)),
        (rf"(?={_EQUAL_SEPARATORS})(\d\d?)\D(\d\d?)\D(\d{{4}})(?!\d)", ("dmy", "mdy")),
        (rf"(\d\d)(\d\d)(\d{{4}}){_DATE_END}", ("dmy", "mdy")),
        (rf"(\d\d)[-_. ]?({_MONTH_NAME})[-_. ]?(\d\d)(?!\d)", ("dmy", "ymd")),
        (r"(\d\d)/(\d\d)/(\d\d)(?!\d)", ("ymd",)),
        (rf"(?={_EQUAL_SEPARATORS})(\d\d?)[-_.](\d\d?)[-_.](\d\d)(?!\d)", _ANY_ORDER),
        (r"(\d\d)(\d\d)(\d\d)(?:(?!\d)|(?=\d{6}(?!\d)))", _ANY_ORDER),
    )
]
_AFTER_HOUR = r"(?:[-_.:/ ]|[hH时時]/?|/(?i:minute|min)=)"
_AFTER_MINUTE = r"(?:[-_.:/ ]|[mM分]|/(?i:second|sec)=)"
_MERIDIEM = r"(?i:[ap]\.?m\.?)(?![A-Za-z])"
_SECOND_END = r"(?:\.\d{1,9}(?![\d.]\d)|\d{3}|\d{6})?(?!\d)(?:[sS秒](?![a-z]))?"
_FULL_TIME = (
    rf"(?P<h>\d\d|\d(?=\D)){_AFTER_HOUR}?(?P<m>\d\d){_AFTER_MINUTE}?(?P<s>\d\d){_SECOND_END}"
)
_SHORT_TIME = rf"(?P<h>\d\d|\d(?=\D)){_AFTER_HOUR}?(?P<m>\d\d)(?!\d)(?:[mM分](?![a-z]))?"
_AFTER_DATE = (
    rf"[Dd日]?(?:[-_ ]?{_MERIDIEM})?(?:[-_., ]at[-_ ]|/(?i:hour|hh?|time)=|[-_.,/@Tt ]{{0,3}})"
)
_ADJACENT_FULL_TIME = re.compile(_AFTER_DATE + _FULL_TIME)
_ADJACENT_SHORT_TIME = re.compile(_AFTER_DATE + _SHORT_TIME)
_ADJACENT_HOUR = re.compile(rf"{_AFTER_DATE}(?P<h>\d\d)[hH时時]?(?=/)")
_HOUR_DIRECTORY = re.compile(r"/(?:(?i:hour|hh?)=)?(?P<h>\d\d)[hH]?(?=/)")
_SEPARATE_TIME = re.compile(
    rf"(?<![\d#])(?P<h>\d\d?)(?:(?P<separator>[-_.:/])(?P<m>\d\d)(?P=separator)|[hH](?P<m2>\d\d)[mM])"
    rf"(?P<s>\d\d){_SECOND_END}"
)
_COMPACT_TIME = re.compile(r"(?<![\d#])(?P<h>\d\d)(?P<m>\d\d)(?P<s>\d\d)(?:\d{3})?(?![\d#])")
_IDENTIFIER_PREFIX = re.compile(r"(?:[a-z]|[A-Z]{2}|(?i:event|evt|seq|(?<![a-z])id)[-_ =])$")
_NAME_SHORT_TIME = re.compile(r"(?<![\d#])(?P<h>\d\d)[-_.:hH]?(?P<m>\d\d)(?![\d#])(?=[^/]*$)")
_MINUTE_WITH_UNITS = re.compile(r"(?P<m>\d\d)[mM](?P<s>\d\d)[sS](?=[^/]*$)")
_MINUTE_AND_SECOND = re.compile(r"(?<![\d#])(?P<m>\d\d)[-_.:]?(?P<s>\d\d)(?![\d#])(?=[^/]*$)")
_MINUTE_AND_SECOND_ALONE = re.compile(r"(?P<m>\d\d)[-_.:](?P<s>\d\d)")
_MINUTE_ALONE = re.compile(r"/(?P<m>\d\d)$")
_EPOCH = re.compile(r"(?<![\d#])(\d{10})(?:\d{3}){0,3}(?:\.\d+)?(?![\d#])")
_TIME_SUFFIX = re.compile(
    rf"(?:[-_ ]?(?P<meridiem>{_MERIDIEM}))?"
    r"(?P<offset>Z(?![A-Za-z])|[ _]?(?:UTC|GMT)(?:[-+]\d\d?(?::?\d\d)?(?!\d)|(?![A-Za-z]))"
    r"|[-+]\d\d[-:]?\d\d(?![-:.]?\d))?"
)
_REGULAR_DATE = re.compile(r"(?!(?<=[^/])\d{4}/)\d{4}([-_./])\d\d\1\d\d(?!\d)")
_REGULAR_TIMESTAMP = re.compile(
    rf"{_REGULAR_DATE.pattern}[-_.T ]\d\d(?:[hH]|([-_.:]?)\d\d\2\d\d)"
    r"|(?<=/)\d{4}[-_.]\d\d[-_.]\d\d"
)
_DIRECTORY_IN_DATE = re.compile(f"/{_NAMED_DIRECTORY}")
_MERIDIEM_BEFORE = re.compile(rf"(?<![A-Za-z]){_MERIDIEM}")


class _Date(NamedTuple):
    span: tuple[int, int]
    parts: tuple[slice, slice, slice]
    orders: tuple[str, ...]
    has_full_year: bool


def find_clocks(shape: str) -> list[Clock]:
    """Return the candidate clocks of `shape`, best first. The suffix must have been removed."""
    dates = _find_dates(shape)
    ranked: list[tuple[tuple[int, ...], Clock]] = []
    for date in dates:
        depth = shape.count("/", 0, date.span[1])
        for rank, clock in _find_times(shape, date, dates):
            if date.has_full_year:
                ranked.append(((rank, -depth, date.span[0]), clock))
            elif clock.certainty is not Certainty.POSSIBLE:
                clock = replace(clock, certainty=Certainty.LIKELY)
                # In a run of two-digit directories the time ends where a name ends.
                is_truncated = (
                    "/" in shape[slice(*date.span)] and shape[clock.spans[-1][1] :][:1] not in "/"
                )
                ranked.append(((5, rank, is_truncated, -depth, date.span[0]), clock))
        if date.has_full_year or _is_directory(shape, date):
            hour = _ADJACENT_HOUR.match(shape, date.span[1])
            spans = (*_get_date_spans(shape, date), *([hour.span()] if hour else []))
            clock = Clock(spans, date.parts, date.orders)
            ranked.append(((6 if date.has_full_year else 7, -depth, date.span[0]), clock))
    for match in _EPOCH.finditer(shape):
        clock = Clock((match.span(),), epoch=slice(*match.span(1)), certainty=Certainty.LIKELY)
        ranked.append(((2, -shape.count("/", 0, match.start()), match.start()), clock))
    ranked.sort(key=lambda pair: pair[0])
    return [replace(clock, signature=_build_signature(shape, clock)) for _, clock in ranked]


def _find_dates(shape: str) -> list[_Date]:
    """Return the dates of `shape`. Where two share a year, the less regular one is left out."""
    dates: dict[tuple[tuple[int, int], tuple[str, ...]], _Date] = {}
    for pattern, orders in _DATE_FORMATS:
        for match in pattern.finditer(shape):
            first, second, third = (slice(*match.span(group)) for group in (2, 3, 4))
            date = _Date(match.span(1), (first, second, third), orders, "0000" in match.group(2, 4))
            dates.setdefault((date.span, orders), date)
    # 01_02_2026-03-01_22-00-00 begins with two numbers; 01-02-2026_120510_1234 ends with one.
    timestamp_starts = [
        date.span[0] for date in dates.values() if _REGULAR_TIMESTAMP.match(shape, date.span[0])
    ]
    remaining = [
        date
        for date in dates.values()
        if not any(date.span[0] < start < date.span[1] for start in timestamp_starts)
    ]
    final_years = {date.parts[2].start for date in remaining if shape[date.parts[2]] == "0000"}
    return [
        date
        for date in remaining
        if date.span[0] not in final_years or _REGULAR_DATE.match(shape, date.span[0])
    ]


def _get_date_spans(shape: str, date: _Date) -> list[tuple[int, int]]:
    """Return the span of `date`, without any named directory between its fields."""
    start, end = date.span
    gap = _DIRECTORY_IN_DATE.search(shape, start, end)
    return [(start, gap.start()), (gap.end(), end)] if gap else [date.span]


def _is_directory(shape: str, date: _Date) -> bool:
    start, end = date.span
    return shape[start - 1 : start] in ("", "/") and shape[end : end + 1] == "/" and end - start > 6


def _find_times(shape: str, date: _Date, dates: list[_Date]) -> Iterator[tuple[int, Clock]]:
    """Yield the times that can belong to `date`, each with its rank. Lower ranks are better.

    Ranks: 0, beside the date; 1, elsewhere; 2 is for epochs; 3, without seconds; 4, unconfirmed.
    """
    end = date.span[1]

    def build(certainty: Certainty, *matches: re.Match[str]) -> Clock:
        return _build_clock(shape, date, certainty, matches)

    full_time = _ADJACENT_FULL_TIME.match(shape, end)
    if full_time and "/" not in full_time[0]:
        yield 0, build(Certainty.CERTAIN, full_time)
        return
    if (short_time := _ADJACENT_SHORT_TIME.match(shape, end)) and "/" not in short_time[0]:
        # 2026-03-01_0001 is as likely a serial number as a time.
        is_compact = short_time.end("h") == short_time.start("m") and short_time.start("h") > end
        is_likely = is_compact and "T" not in short_time[0]
        yield 3, build(Certainty.LIKELY if is_likely else Certainty.CERTAIN, short_time)
    # A later date has its own time: 2026-03-01/2026-03-01 is not 20:26:03.
    later_spans = [
        other.span
        for other in dates
        if other.has_full_year and other.span[0] >= end and other.orders == date.orders
    ]

    def iter_matches(pattern: re.Pattern[str], start: int) -> Iterator[re.Match[str]]:
        for match in pattern.finditer(shape, start):
            if not any(first < match.end() and match.start() < last for first, last in later_spans):
                yield match

    for other in dates:
        if date.has_full_year and not other.has_full_year and other.span[0] > end:
            match = _ADJACENT_FULL_TIME.match(shape, other.span[1])
            if match and "/" not in shape[other.span[0] : match.end()]:
                yield 1, replace(build(Certainty.CERTAIN, match), repeated_date=other.parts)
    name_start = shape.rfind("/") + 1
    hour = _ADJACENT_HOUR.match(shape, end) or _HOUR_DIRECTORY.search(shape, end)
    if hour and (match := _MINUTE_AND_SECOND_ALONE.fullmatch(shape, name_start)):
        yield 1, build(Certainty.CERTAIN, hour, match)
        return
    for start in dict.fromkeys((max(name_start, end), end)):
        if match := next(iter_matches(_SEPARATE_TIME, start), None):
            if full_time and shape[full_time.end() : match.start()] == "-":
                yield 1, build(Certainty.LIKELY, full_time)  # the match is the end of a range
            yield 1, build(Certainty.CERTAIN, match)
            return
        if match := next(iter_matches(_COMPACT_TIME, start), None):
            if _IDENTIFIER_PREFIX.search(shape, 0, match.start()):
                yield 4, build(Certainty.POSSIBLE, match)
            elif shape[match.start() - 1].isalpha():  # a flag, or the end of a hash
                yield 4, build(Certainty.LIKELY, match)
            else:
                yield 1, build(Certainty.LIKELY, match)
    if hour and (match := _MINUTE_WITH_UNITS.search(shape, hour.end())):
        yield 1, build(Certainty.CERTAIN, hour, match)
    elif hour and (match := next(iter_matches(_MINUTE_AND_SECOND, hour.end()), None)):
        if match[0].isdigit():
            is_adjacent = match.start() == hour.end() + 1
            yield 4, build(Certainty.LIKELY if is_adjacent else Certainty.POSSIBLE, hour, match)
        else:
            yield 1, build(Certainty.CERTAIN, hour, match)
    elif full_time and next(iter_matches(_ADJACENT_FULL_TIME, end), None):
        yield 1, build(Certainty.LIKELY, full_time)
    elif hour and (match := _MINUTE_ALONE.search(shape, hour.end())):
        yield 3, build(Certainty.LIKELY, hour, match)
    elif name_start > end and (match := next(iter_matches(_NAME_SHORT_TIME, end), None)):
        is_compact = match[0].isdigit()
        yield 4, build(Certainty.POSSIBLE if is_compact else Certainty.LIKELY, match)
    elif short_time and short_time[0].count("/") == 2 and shape[short_time.end() :][:1] == "/":
        yield 3, build(Certainty.LIKELY, short_time)
    if date.has_full_year:
        component_start = shape.rfind("/", 0, date.span[0]) + 1
        for pattern, certainty in (
            (_SEPARATE_TIME, Certainty.CERTAIN),
            (_COMPACT_TIME, Certainty.POSSIBLE),
        ):
            if match := pattern.search(shape, component_start, date.span[0]):
                yield 4, build(certainty, match)


def _build_clock(
    shape: str, date: _Date, certainty: Certainty, matches: tuple[re.Match[str], ...]
) -> Clock:
    fields = {
        name[0]: slice(*match.span(name))
        for match in matches
        for name, text in match.groupdict().items()
        if text and name != "separator"
    }
    spans = [*_get_date_spans(shape, date), *(match.span() for match in matches)]
    suffix = _TIME_SUFFIX.match(shape, matches[-1].end())
    assert suffix is not None  # every part of it is optional
    meridiem = suffix["meridiem"]
    if not meridiem and (before := _MERIDIEM_BEFORE.search(shape, date.span[1], matches[0].end())):
        meridiem = before[0]
    offset = suffix["offset"] or ""
    is_iso = shape[fields["h"].start - 1] in "Tt"
    has_offset = bool(offset) and (is_iso or not offset.startswith("-"))
    spans.append(suffix.span() if has_offset else (suffix.start(), suffix.end() - len(offset)))
    return Clock(
        tuple(sorted(span for span in spans if span[0] < span[1])),
        date.parts,
        date.orders,
        fields["h"],
        fields["m"],
        fields.get("s", ABSENT),
        f"{meridiem[0].lower()}m" if meridiem else "",
        slice(*suffix.span("offset")) if has_offset else None,
        certainty=certainty,
    )


def _build_signature(shape: str, clock: Clock) -> str:
    """Return the clock's format, independent of padding and of the text around it."""
    if clock.date is None:
        return "epoch"
    date_text = _DIRECTORY_IN_DATE.sub("/", shape[clock.date[0].start : clock.date[2].stop])
    date_format = re.sub(r"(?<!0)00?(?!0)", "n", re.sub(_MONTH_NAME, "b", date_text))
    time_text = shape[clock.time_span]
    time_format = re.sub(r"/.*(?=00\D?00)|/.*/", "/", re.sub(r"^0(?!0)", "00", time_text))
    return f"{date_format} {time_format} {'|'.join(clock.orders)}"
