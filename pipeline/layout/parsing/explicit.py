"""Read paths as `archive.pattern` and `archive.time_format` prescribe."""

import re
from datetime import UTC, datetime
from typing import NamedTuple

from pipeline.config.archive_settings import ArchiveSettings
from pipeline.layout.lexing.clock import parse_month, parse_offset
from pipeline.layout.lexing.reading import read_path
from pipeline.layout.parsing.local_time import to_wall_seconds

_EPOCH = re.compile(r"(\d{10})(?:\.?\d{3})?")
_DIRECTIVE_PATTERNS = {
    **dict.fromkeys("mdHIMS", r"\d\d?"),
    **dict.fromkeys("aAbBpZ", r"[^\W\d_]+?"),
    "Y": r"\d{4}",
    "y": r"\d\d",
    "z": r"(?:Z|[-+]\d\d:?\d\d)",
    "%": "%",
}


class ExplicitReading(NamedTuple):
    """The camera and start time that the settings extract from one path."""

    camera: str  # empty if the settings do not give it
    has_start: bool  # the settings locate the start, so it is not inferred
    wall_s: float | None = None  # None if the start is invalid
    offset_s: float | None = None  # east of UTC, if the path gives it


class ExplicitReader:
    """Applies `archive.camera`, `archive.pattern` and `archive.time_format` to paths."""

    def __init__(self, archive: ArchiveSettings) -> None:
        self._archive = archive
        self._pattern = re.compile(archive.pattern)
        has_time_groups = bool(self._pattern.groupindex.keys() - {"camera"})
        self._format_pattern = (
            _compile_time_format(archive.time_format)
            if archive.time_format and not has_time_groups
            else None
        )
        self.is_active = bool(archive.camera or archive.pattern or archive.time_format)

    def read(self, path: str) -> ExplicitReading:
        """Return the camera and start time that the settings extract from `path`."""
        match = self._pattern.search(path)
        groups = {name: text for name, text in match.groupdict().items() if text} if match else {}
        camera = self._archive.camera or groups.get("camera", "")
        if self._format_pattern and (match := self._format_pattern.search(path)):
            groups["start"] = match[0]
        if "start" not in groups and "year" not in groups:
            return ExplicitReading(camera, has_start=False)
        try:
            start = (
                self._parse_start(groups["start"]) if "start" in groups else _build_datetime(groups)
            )
        except (ValueError, KeyError, OverflowError):
            # A format that was only searched for may have matched other digits.
            return ExplicitReading(camera, has_start=self._format_pattern is None)
        offset = start.utcoffset()
        wall_s = to_wall_seconds(start.replace(tzinfo=None))
        return ExplicitReading(
            camera, True, wall_s, None if offset is None else offset.total_seconds()
        )

    def _parse_start(self, text: str) -> datetime:
        if self._archive.time_format:
            return datetime.strptime(text, self._archive.time_format)
        if epoch := _EPOCH.fullmatch(text):
            return datetime.fromtimestamp(int(epoch[1]), UTC)
        clock = read_path(f"{text}.mp4").clock
        order = self._archive.date_order or "ymd"
        if clock and clock.orders == ("ymd",):
            order = "ymd"
        if not (clock and clock.has_time) or (seconds := clock.read_seconds(text, order)) is None:
            raise ValueError(f"no time in {text!r}")
        offset_s = 0 if clock.epoch else parse_offset(text[clock.offset]) if clock.offset else None
        start = datetime.fromtimestamp(seconds - (offset_s or 0), UTC)
        return start.replace(tzinfo=None) if offset_s is None else start


def _build_datetime(groups: dict[str, str]) -> datetime:
    year, hour = int(groups["year"]), int(groups["hour"])
    if meridiem := groups.get("ampm"):
        hour = hour % 12 + (12 if meridiem.lower().startswith("p") else 0)
    return datetime(
        year + 2000 if year < 100 else year,
        parse_month(groups["month"]),
        int(groups["day"]),
        hour,
        int(groups.get("minute", 0)),
        int(groups.get("second", 0)),
    )


def _compile_time_format(time_format: str) -> re.Pattern[str]:
    pattern = re.sub(
        r"%(.)|[^%]+",
        lambda part: _DIRECTIVE_PATTERNS.get(part[1], r"\d+") if part[1] else re.escape(part[0]),
        time_format,
    )
    return re.compile(rf"(?<!\d){pattern}(?!\d)")
