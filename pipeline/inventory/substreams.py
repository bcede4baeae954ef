"""Which sub streams a main stream makes redundant.

A sub stream is a camera's second, smaller encoding of the same footage.
"""

from collections.abc import Collection, Iterable

from pipeline.inventory.record import VideoRecord
from pipeline.layout import Layouts
from storage.archive.file import ArchiveFile

_TOLERANCE_S = 2


def find_redundant_substreams(
    layouts: Layouts,
    source: str,
    files: dict[str, ArchiveFile],
    records: Collection[VideoRecord],
    forgotten: Iterable[VideoRecord],
) -> set[str]:
    """Return the paths of the sub streams whose main stream is not known to lack footage."""
    forgotten_paths = (record.path for record in forgotten if record.source == source)
    paths = layouts.find_substreams(source, [*files, *forgotten_paths]) & files.keys()
    if not paths:
        return paths
    by_path = {record.path: record for record in records if record.source == source}
    main_streams = {
        (record.camera, round(record.start)): record
        for path, record in by_path.items()
        if path not in paths and record.media
    }

    def is_redundant(path: str) -> bool:
        camera, start = layouts.parse(path, files[path].modified_ns / 1e9, source)
        nearby = (main_streams.get((camera, second)) for second in iter_nearby_seconds(start or 0))
        main = next(filter(None, nearby), None)
        return not main or covers_substream(main, by_path.get(path, main))

    return set(filter(is_redundant, paths))


def covers_substream(main: VideoRecord, substream: VideoRecord) -> bool:
    """Return whether `main` is undamaged, and as long as `substream`."""
    is_intact = main.media is not None and main.media.status == "ok"
    return is_intact and main.expected_duration_s >= substream.expected_duration_s - _TOLERANCE_S


def iter_nearby_seconds(start: float) -> range:
    """Return the whole seconds at which another stream of the same recording may start."""
    return range(round(start) - _TOLERANCE_S, round(start) + _TOLERANCE_S + 1)
