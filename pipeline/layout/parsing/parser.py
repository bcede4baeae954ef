"""Parse the camera and start time of the paths of one source."""

from collections.abc import Iterable
from zoneinfo import ZoneInfo

from pipeline.config.schema import Settings
from pipeline.layout.directory_rule import get_directory_camera
from pipeline.layout.lexing.clock import Certainty, Clock, parse_offset
from pipeline.layout.lexing.reading import Reading, read_path
from pipeline.layout.lexing.tokens import Token
from pipeline.layout.parsing.camera_index import CameraIndex
from pipeline.layout.parsing.explicit import ExplicitReader
from pipeline.layout.parsing.local_time import (
    build_fold_key,
    choose_instant,
    find_instant_in_name,
    find_instants,
)
from pipeline.layout.parsing.state import SourceLayout, TimeRule
from storage.store.manifest import DEFAULT_SOURCE


def get_camera_prefix(source: str, settings: Settings) -> str:
    """Return what `archive.cameras_by_source` puts before the cameras of `source`."""
    return f"{source}/" if settings.archive.cameras_by_source and source != DEFAULT_SOURCE else ""


class SourceParser:
    """Applies the settings and a source's stored layout to its paths."""

    def __init__(self, layout: SourceLayout, settings: Settings, source: str) -> None:
        self._layout, self._settings = layout, settings
        self._index = CameraIndex(layout)
        self._explicit = ExplicitReader(settings.archive)
        self._prefix = get_camera_prefix(source, settings)
        self._zones: dict[str, ZoneInfo] = {}

    def parse(self, path: str, modified_s: float) -> tuple[str, float | None]:
        """Return the camera, and the start in seconds since 1970 or None."""
        camera, instants = self.find_candidates(path, read_path(path))
        if instants is None:
            return camera, None
        earlier, later = instants
        if earlier == later:
            return camera, earlier
        if (instant := find_instant_in_name(earlier, later, path)) is not None:
            return camera, instant
        if (fold := self._layout.folds.get(build_fold_key(path, modified_s))) is not None:
            return camera, instants[fold]
        return camera, choose_instant(earlier, later, modified_s)

    def find_candidates(
        self, path: str, reading: Reading
    ) -> tuple[str, tuple[float, float] | None]:
        """Return the camera, and the earlier and later instant that the path's time can mean."""
        inferred = camera = self._index.find_inferred_camera(path, reading)
        if self._layout.unsplit:
            camera = self._index.find_camera(path, reading)
        explicit = self._explicit.read(path) if self._explicit.is_active else None
        camera = self._prefix + ((explicit and explicit.camera) or camera)
        if explicit and explicit.has_start:
            wall_s, offset_s = explicit.wall_s, explicit.offset_s
        else:
            wall_s, offset_s = self._read_clock(path, reading, inferred)
        if wall_s is None:
            return camera, None
        if offset_s is not None:
            return camera, (float(wall_s - offset_s),) * 2
        if (zone := self._zones.get(camera)) is None:
            zone = self._zones[camera] = self._settings.get_timezone(camera)
        return camera, find_instants(wall_s, zone)

    def find_inferred_cameras(self, camera: str, paths: Iterable[str]) -> list[str]:
        """Return the cameras that the paths of the unsplit `camera` would otherwise have."""
        paths = (path for path in paths if get_directory_camera(path) == camera)
        return sorted({self._index.find_inferred_camera(path, read_path(path)) for path in paths})

    def find_key_tokens(self, path: str) -> list[Token]:
        """Return the tokens of `path` that identify its camera."""
        reading = read_path(path)
        key = self._index.find_key(path, reading)
        tokens = iter(reading.tokens.candidates)
        return [next(token for token in tokens if path[token.value] == value) for value in key]

    def find_date_order(self, path: str) -> str:
        """Return the order of the date fields of `path`, such as "dmy"."""
        reading = read_path(path)
        if (clock := reading.clock) is None:
            return ""
        rule = self._get_rule(clock, self._index.find_inferred_camera(path, reading))
        return self._choose_order(clock, rule) or clock.orders[0]

    def find_explicit_setting(self, path: str) -> str:
        """Return the setting that locates the start of `path`, or "" if it is inferred."""
        if not self._explicit.read(path).has_start:
            return ""
        return "archive.pattern" if self._settings.archive.pattern else "archive.time_format"

    def _read_clock(
        self, path: str, reading: Reading, camera: str
    ) -> tuple[float | None, float | None]:
        """Return the wall time, and the UTC offset if the path gives one."""
        clock = reading.clock
        if clock is None or not clock.has_time:
            return None, None
        rule = self._get_rule(clock, camera)
        if not rule.is_time:
            return None, None
        if clock.epoch:
            return reading.seconds, 0
        offset_s = parse_offset(path[clock.offset]) if clock.offset and rule.has_offset else None
        if len(clock.orders) == 1:
            return reading.seconds, offset_s
        if order := self._choose_order(clock, rule):
            return clock.read_seconds(path, order), offset_s
        times = {clock.read_seconds(path, order) for order in clock.orders} - {None}
        return (times.pop() if len(times) == 1 else None), offset_s

    def _choose_order(self, clock: Clock, rule: TimeRule) -> str:
        order = self._settings.archive.date_order
        return rule.order if rule.is_order_proven or order not in clock.orders else order

    def _get_rule(self, clock: Clock, camera: str) -> TimeRule:
        """Return the camera's rule for this format, else another camera's, else the default."""
        if (rules := self._layout.time_rules.get(camera)) and (rule := rules.get(clock.signature)):
            return rule
        for rules in self._layout.time_rules.values():
            if clock.signature in rules:
                return rules[clock.signature]
        return TimeRule(is_time=clock.certainty is not Certainty.POSSIBLE)
