"""The layouts of all of a store's archives."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Set
from dataclasses import replace
from typing import Any

from pipeline.common.video_id import strip_name_suffixes
from pipeline.config.schema import Settings
from pipeline.layout.heuristics.series import COINCIDENCE_S
from pipeline.layout.lexing.reading import read_path
from pipeline.layout.parsing.camera_index import CameraIndex
from pipeline.layout.parsing.description import describe_source
from pipeline.layout.parsing.local_time import get_fold_path
from pipeline.layout.parsing.parser import SourceParser
from pipeline.layout.parsing.state import SourceLayout
from storage.errors import NightsiftError
from storage.store.manifest import DEFAULT_SOURCE

Paths = Mapping[str, Mapping[str, float]]  # by source: the modification time of each path
_VERSION = 1


class Layouts:
    """Parses paths with the layout of their source."""

    def __init__(
        self,
        sources: dict[str, SourceLayout],
        settings: Settings,
        listed: Paths | None = None,
        recorded: Paths | None = None,
    ) -> None:
        self.sources, self._settings = sources, settings
        self._listed, self._recorded = listed or {}, recorded or {}
        self._parsers: dict[str, SourceParser] = {}

    @classmethod
    def from_manifest(cls, stored: Mapping[str, Any] | None, settings: Settings) -> "Layouts":
        """Load what `to_manifest` returned. A source without a layout uses the directory rule."""
        if not stored:
            return cls({}, settings)
        try:
            if stored["version"] != _VERSION:
                raise ValueError(f"its version is {stored['version']}, not {_VERSION}")
            sources = {
                name: SourceLayout.from_json(values) for name, values in stored["sources"].items()
            }
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise NightsiftError(f"the manifest's archive layout is unreadable: {error}") from error
        return cls(sources, settings)

    def to_manifest(self) -> dict[str, Any]:
        """Return the JSON value of the manifest's `layouts` field."""
        sources = {source: layout.to_json() for source, layout in sorted(self.sources.items())}
        return {"version": _VERSION, "sources": sources}

    def parse(
        self, path: str, modified_s: float, source: str = DEFAULT_SOURCE
    ) -> tuple[str, float | None]:
        """Return the camera, and the start in seconds since 1970 or None if the path has none."""
        if "~" in path:
            path = strip_name_suffixes(path)
        return self._get_parser(source).parse(path, modified_s)

    def find_substreams(self, source: str, paths: Iterable[str]) -> set[str]:
        """Return the sub-stream paths whose main stream is in `paths` or in the store's records."""
        if source in self._listed and not self.sources[source].has_substreams:
            return set()
        paths = list(paths)
        substreams = {path for path in paths if read_path(path).tokens.is_substream}
        if not substreams:
            return set()
        modified = {**self._listed.get(source, {}), **self._recorded.get(source, {})}
        main_starts: dict[str, list[float]] = defaultdict(list)
        for path in {*paths, *self._recorded.get(source, ())} - substreams:
            camera, start = self.parse(path, modified.get(path, 0), source)
            if start is not None and not read_path(path).tokens.is_substream:
                main_starts[camera].append(start)
        for starts in main_starts.values():
            starts.sort()

        def has_main_stream(path: str) -> bool:
            camera, start = self.parse(path, modified.get(path, 0), source)
            if start is None:
                return False
            starts = main_starts[camera]
            index = bisect_left(starts, start - COINCIDENCE_S)
            return index < len(starts) and starts[index] <= start + COINCIDENCE_S

        return set(filter(has_main_stream, substreams))

    def remove_paths(self, source: str, paths: Set[str], remaining: Collection[str]) -> None:
        """Remove `paths` from the stored layout. Examples are replaced from `remaining`."""
        if not (layout := self.sources.get(source)):
            return
        index, cameras = CameraIndex(layout), []
        for entry in layout.cameras:
            substitutes = (
                path
                for path in remaining
                if set(entry.slots) <= {token.slot for token in read_path(path).tokens.candidates}
                and index.find_inferred_camera(path, read_path(path)) == entry.name
            )
            if example := next(substitutes, None) if entry.example in paths else entry.example:
                cameras.append(replace(entry, example=example))
        folds = {key: fold for key, fold in layout.folds.items() if get_fold_path(key) not in paths}
        self.sources[source] = replace(layout, cameras=cameras, folds=folds)
        self._parsers.pop(source, None)

    def describe(self) -> dict[str, Any]:
        """Return, for each listed source, its path count, templates with examples, and notes."""
        return {
            source: describe_source(self.sources[source], self._get_parser(source), paths)
            for source, paths in self._listed.items()
        }

    def _get_parser(self, source: str) -> SourceParser:
        if (parser := self._parsers.get(source)) is None:
            layout = self.sources.get(source) or SourceLayout()
            parser = self._parsers[source] = SourceParser(layout, self._settings, source)
        return parser
