"""Update the stored layouts from the paths that are new to the store."""

import heapq
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, Protocol

from pipeline.common.video_id import strip_name_suffixes
from pipeline.config.schema import Settings
from pipeline.layout.directory_rule import get_directory_camera
from pipeline.layout.heuristics.camera_names import name_cameras
from pipeline.layout.heuristics.camera_slots import assign_keys
from pipeline.layout.heuristics.folds import infer_folds
from pipeline.layout.heuristics.observation import Observation
from pipeline.layout.heuristics.time_rules import infer_time_rules
from pipeline.layout.layouts import Layouts, Paths
from pipeline.layout.lexing.reading import read_path
from pipeline.layout.parsing.camera_index import CameraIndex
from pipeline.layout.parsing.explicit import ExplicitReader
from pipeline.layout.parsing.parser import SourceParser, get_camera_prefix
from pipeline.layout.parsing.state import Key, SourceLayout

# The latest recorded paths of each camera are the context in which new paths are classified.
_CONTEXT_PATH_COUNT = 500


class RecordedVideo(Protocol):
    """The fields of an inventory record that inference reads."""

    @property
    def path(self) -> str:
        """The path within the archive."""

    @property
    def source(self) -> str:
        """The name of the archive."""

    @property
    def camera(self) -> str:
        """The camera that the store has recorded."""

    @property
    def first_modified(self) -> float:
        """The modification time, in epoch seconds, when the content was first listed."""


def infer_layouts(
    stored: Mapping[str, Any] | None,
    listed: Paths,
    records: Iterable[RecordedVideo],
    settings: Settings,
    protected_cameras: Collection[str] = (),
    *,
    strict: bool = True,
) -> Layouts:
    """Return the layouts in `stored`, extended to the paths in `listed`.

    `listed` maps each source to its paths and their modification times in seconds. A camera of
    `records` that is in `protected_cameras` or `settings.cameras` is not split when its source
    first gets a layout. A date with two readings raises UsageError, or without `strict` gives no
    start time.
    """
    layouts = Layouts.from_manifest(stored, settings).sources
    by_source: dict[str, dict[str, RecordedVideo]] = defaultdict(dict)
    for record in records:
        path = record.path
        by_source[record.source][strip_name_suffixes(path) if "~" in path else path] = record
    timezones = {section.timezone for section in settings.cameras.values()}
    timezones.add(settings.archive.timezone)
    for source, paths in sorted(listed.items()):
        prefix = get_camera_prefix(source, settings)
        protected = {
            camera.removeprefix(prefix)
            for camera in (*protected_cameras, *settings.cameras)
            if camera.startswith(prefix)
        }
        is_first = source not in layouts
        layout = layouts.setdefault(source, SourceLayout())
        layout.unsplit = [camera for camera in layout.unsplit if camera in protected]
        source_records = by_source[source]
        new_paths = sorted(paths.keys() - source_records.keys())
        if not (new_paths or is_first):
            continue
        observations = _observe_records(layout, source_records.items(), prefix, is_first=is_first)
        observations += [Observation(path, paths[path], read_path(path)) for path in new_paths]
        dated = [observation for observation in observations if observation.reading.clock]
        assign_keys(dated)
        foreign_names = {} if prefix else _find_foreign_names(layouts, source)
        layout.cameras, unsplit = name_cameras(dated, protected, foreign_names)
        layout.unsplit += unsplit
        _update_time_rules(layout, observations, settings, strict=strict)
        layout.has_substreams |= any(obs.reading.tokens.is_substream for obs in dated)
        if timezones - {"UTC", None}:
            parser = SourceParser(layout, settings, source)
            layout.folds |= infer_folds(dated, set(new_paths), parser)
    recorded = {
        source: {path: record.first_modified for path, record in source_records.items()}
        for source, source_records in by_source.items()
    }
    return Layouts(layouts, settings, listed, recorded)


def _observe_records(
    layout: SourceLayout,
    source_records: Iterable[tuple[str, RecordedVideo]],
    prefix: str,
    *,
    is_first: bool,
) -> list[Observation]:
    """Return the stored examples and recent records, or all records if there is no layout yet."""
    if is_first:
        return [
            Observation(
                path,
                record.first_modified,
                read_path(path),
                recorded_camera=_get_recorded_camera(path, record.camera.removeprefix(prefix)),
            )
            for path, record in source_records
        ]
    by_camera: dict[str, list[tuple[float, str]]] = defaultdict(list)
    for path, record in source_records:
        by_camera[record.camera].append((record.first_modified, path))
    observations = [
        Observation(entry.example, 0, read_path(entry.example), entry) for entry in layout.cameras
    ]
    return observations + [
        Observation(path, modified_s, read_path(path))
        for pairs in by_camera.values()
        for modified_s, path in heapq.nlargest(_CONTEXT_PATH_COUNT, pairs)
    ]


def _get_recorded_camera(path: str, camera: str) -> str:
    """Return `camera` if it came from `path`. One from `archive.camera` ends with that setting."""
    is_from_path = camera and all(part in path for part in camera.split("/"))
    return camera if is_from_path else get_directory_camera(path)


def _find_foreign_names(layouts: Mapping[str, SourceLayout], source: str) -> dict[str, Key]:
    return {
        name: key
        for other, layout in layouts.items()
        if other != source
        for key, name in CameraIndex(layout).names.items()
    }


def _update_time_rules(
    layout: SourceLayout, observations: Sequence[Observation], settings: Settings, *, strict: bool
) -> None:
    index, explicit = CameraIndex(layout), ExplicitReader(settings.archive)
    by_camera: dict[str, list[Observation]] = defaultdict(list)
    for observation in {observation.path: observation for observation in observations}.values():
        path = observation.path
        if not (explicit.is_active and explicit.read(path).has_start):
            by_camera[index.find_inferred_camera(path, observation.reading)].append(observation)
    date_order = settings.archive.date_order
    layout.time_rules = infer_time_rules(by_camera, layout.time_rules, date_order, strict=strict)
