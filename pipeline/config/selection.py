"""The options --camera, --since, --until and --match, which all commands share."""

import math
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta
from fnmatch import fnmatchcase
from zoneinfo import ZoneInfo

from pipeline.common.clock import parse_iso_timestamp
from pipeline.common.video_id import strip_name_suffixes
from storage.errors import UsageError, format_suggestion


@dataclass(frozen=True)
class Selection:
    """The unparsed values of the selection options."""

    cameras: Sequence[str] = ()
    since: str | None = None
    until: str | None = None
    match: Sequence[str] = ()

    @property
    def is_empty(self) -> bool:
        """Whether no option is set, so that every video is selected."""
        return not (self.cameras or self.since or self.until or self.match)


class Selector:
    """Tests videos against a Selection, whose dates are in `timezone`."""

    def __init__(self, selection: Selection, timezone: str) -> None:
        self._cameras = selection.cameras
        self._globs = [glob.removeprefix("./") for glob in selection.match]
        since, until, zone = selection.since, selection.until, ZoneInfo(timezone)
        self._since = _parse_bound("--since", since, zone) if since else -math.inf
        self._until = _parse_bound("--until", until, zone, is_end=True) if until else math.inf
        self.since = self._since if since else None
        if self._since >= self._until:
            raise UsageError(f"--since {since} is not before --until {until}")

    def matches_path(self, video: str) -> bool:
        """Return whether --match selects `video`. A wildcard pattern ignores @SOURCE and ~TIME."""
        return not self._globs or any(
            video == glob
            or fnmatchcase(video, glob)
            or (not {"*", "?"}.isdisjoint(glob) and fnmatchcase(strip_name_suffixes(video), glob))
            for glob in self._globs
        )

    def matches_camera(self, camera: str) -> bool:
        """Return whether --camera selects `camera`."""
        return not self._cameras or camera in self._cameras

    def matches_name(self, video: str, camera: str) -> bool:
        """Return whether both --camera and --match select the video."""
        return self.matches_camera(camera) and self.matches_path(video)

    def matches(self, video: str, camera: str, start: float | None) -> bool:
        """Return whether all options select the video. A `start` of None is in every range."""
        is_in_range = start is None or self._since <= start < self._until
        return is_in_range and self.matches_name(video, camera)

    def overlaps_period(self, start: float, end: float) -> bool:
        """Return whether --since and --until select any time from `start` to before `end`."""
        return start < self._until and self._since < end

    def check_cameras(self, existing_cameras: Collection[str]) -> None:
        """Raise UsageError if --camera names a camera that is not in `existing_cameras`."""
        for camera in self._cameras:
            if camera not in existing_cameras:
                names = ", ".join(sorted(existing_cameras)[:20])
                hint = format_suggestion(camera, existing_cameras) or f" There are: {names}"
                raise UsageError(f"no camera is called '{camera}'.{hint}")


def _parse_bound(option: str, text: str, timezone: ZoneInfo, *, is_end: bool = False) -> float:
    """Return `text` in epoch seconds. If `is_end`, a date without a time includes that day."""
    iso_text = text
    with suppress(ValueError, OverflowError):
        iso_text = str(date.fromisoformat(text) + timedelta(days=is_end))
    try:
        return parse_iso_timestamp(iso_text, timezone)
    except ValueError:
        raise UsageError(f"{option} {text}: write 2026-03-01 or 2026-03-01T22:00") from None
