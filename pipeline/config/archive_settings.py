"""The [archive] section: how paths map to cameras and start times."""

import re
from datetime import UTC, datetime
from typing import Annotated, Literal
from zoneinfo import ZoneInfo, available_timezones

from pydantic import AfterValidator, Field, field_validator

from stages.core.settings import Section
from storage.errors import format_suggestion

_TIME_GROUPS = ("year", "month", "day", "hour", "minute", "second", "ampm")
_SAMPLE_TIME = datetime(2026, 11, 23, 22, 5, 10, tzinfo=UTC)


def _validate_timezone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        hint = format_suggestion(name, available_timezones()) or " Give one like 'Europe/Paris'."
        raise ValueError(f"not a time zone.{hint}") from None
    return name


Timezone = Annotated[str, AfterValidator(_validate_timezone)]


class ArchiveSettings(Section):
    """The [archive] section."""

    camera: str = ""
    """Assigns every video to this camera. Empty: cameras are inferred from the paths."""

    pattern: str = ""
    """A regular expression on the path. Groups: `camera`, and `start` or `year` to `second`."""

    time_format: str = ""
    """A strptime format for `start`, or to search the path for. Empty: it is inferred."""

    date_order: Literal["", "ymd", "dmy", "mdy"] = ""
    """How to read a date such as 03-01-2026: "dmy", "mdy" or "ymd". Empty: it is inferred."""

    timezone: Timezone = "UTC"
    """The zone of times in file names, and of --since and --until."""

    images_fps: float = Field(default=10.0, ge=0, le=1000)
    """The frame rate of a directory of numbered images. 0 ignores such directories."""

    cameras_by_source: bool = False
    """Name the cameras of a named archive SOURCE/CAMERA, for archives that share camera names."""

    @field_validator("pattern")
    @classmethod
    def _validate_pattern(cls, pattern: str) -> str:
        try:
            groups = set(re.compile(pattern).groupindex)
        except re.error as error:
            raise ValueError(f"not a regular expression: {error}") from None
        fields = groups - {"camera", "start"}
        if pattern and not (groups and fields <= set(_TIME_GROUPS)):
            raise ValueError(
                "its named groups must be (?P<camera>...), (?P<start>...) or the time fields "
                + ", ".join(_TIME_GROUPS)
            )
        if fields and "start" in groups:
            raise ValueError(f"it has both the group 'start' and the group '{min(fields)}'")
        if fields and (missing := [name for name in _TIME_GROUPS[:4] if name not in fields]):
            raise ValueError(f"its time fields lack the group '{missing[0]}'")
        return pattern

    @field_validator("time_format")
    @classmethod
    def _validate_time_format(cls, time_format: str) -> str:
        directives = [text for text in re.findall(r"%.?", time_format) if text != "%%"]
        for directive in directives:
            if directives.count(directive) > 1:
                raise ValueError(
                    f"{directive} occurs twice; capture only the start time in archive.pattern"
                )
        try:
            parsed = datetime.strptime(_SAMPLE_TIME.strftime(time_format), time_format)
        except (ValueError, re.error) as error:
            raise ValueError(f"not a strptime format: {error}") from None
        if time_format and parsed.date() != _SAMPLE_TIME.date():
            raise ValueError("it must give the year, month and day, as '%Y%m%d-%H%M%S' does")
        if "%I" in directives and "%p" not in directives:
            raise ValueError("%I is a 12-hour clock, which requires %p")
        return time_format
