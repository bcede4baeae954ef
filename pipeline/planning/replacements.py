"""Recognizing one recording in two files: a file that grew, was remuxed or was uploaded again.

The scan keeps every predecessor's record, because it cannot tell such a file from a new recording
under a reused name. Once the successor is decoded, their fingerprints can.
"""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from pipeline.common.video_id import strip_superseded_suffix
from pipeline.inventory.record import Inventory, VideoRecord
from pipeline.inventory.snapshot import InventorySnapshot
from pipeline.inventory.substreams import covers_substream, iter_nearby_seconds
from pipeline.labels.marks import MarkStore
from pipeline.labels.name_matching import strip_video_suffix
from stages.video.decoding.fingerprint import Fingerprint
from storage.archive.file import ArchiveFile
from storage.hashing import hash_stream

logger = logging.getLogger(__name__)

_START_TOLERANCE_S = 2.0
_RATE_TOLERANCE = 0.02


@dataclass(frozen=True)
class FileReplacement:
    """The video `successor` holds all frames of `predecessor`, whose file is gone."""

    predecessor: str
    successor: str
    is_same_start: bool  # False if their names, or else their headers, date them differently


def find_replacements(
    snapshot: InventorySnapshot, previous: Sequence[FileReplacement]
) -> list[FileReplacement]:
    """Return the replacements among the videos that are in none of `previous`."""
    index = _MissingFileIndex(snapshot)
    paired = {video for pair in previous for video in (pair.predecessor, pair.successor)}
    replacements = []
    for successor in snapshot.records.values() if index.record_count else ():
        if successor.has_footage and successor.is_decoded and successor.video not in paired:
            candidates = [
                FileReplacement(record.video, successor.video, _have_same_start(record, successor))
                for record in index.iter_predecessors(successor)
                if record.video not in paired and record.content != successor.content
            ]
            if candidates:
                replacements.append(max(candidates, key=lambda pair: pair.is_same_start))
                paired.add(replacements[-1].predecessor)
                logger.info("%s", replacements[-1])
    return replacements


def inherit_starts(
    records: Inventory, replacements: Iterable[FileReplacement]
) -> Iterator[VideoRecord]:
    """Yield successors with their predecessors' starts: a remux changes time and metadata."""
    for replacement in replacements:
        if replacement.is_same_start:
            predecessor, successor = (
                records[replacement.predecessor],
                records[replacement.successor],
            )
            growth_s = successor.expected_duration_s - predecessor.expected_duration_s
            yield replace(
                successor,
                header_start=predecessor.header_start or successor.header_start,
                first_modified=predecessor.first_modified + growth_s,
            )


def copy_marks(predecessor: VideoRecord, successor: VideoRecord, marks: MarkStore) -> None:
    """Give `successor` the marks of `predecessor`, on the same frames."""
    assert predecessor.media and successor.media
    # A raw stream or a directory of images gets its frame rate from outside.
    time_scale = successor.expected_duration_s / predecessor.expected_duration_s
    has_same_frames = predecessor.media.frames == successor.media.frames
    is_retimed = has_same_frames and abs(time_scale - 1) > _RATE_TOLERANCE
    marks.copy(predecessor.content, successor.content, time_scale if is_retimed else 1)


def add_missing_fingerprints(
    snapshot: InventorySnapshot, marks: MarkStore
) -> Iterator[VideoRecord]:
    """Yield each marked video that had no fingerprint with one, so that its marks can follow it."""
    for record in snapshot.records.values() if marks.content_hashes else ():
        is_marked = record.content in marks.content_hashes and record.is_decoded
        if (
            is_marked
            and record.media
            and not record.fingerprint
            and (file := snapshot.get_file(record))
        ):
            yield replace(record, media=replace(record.media, fingerprint=_read_fingerprint(file)))


class _MissingFileIndex:
    """The records whose file is gone, by what a successor would share with them."""

    def __init__(self, snapshot: InventorySnapshot) -> None:
        self._snapshot = snapshot
        self._substreams: dict[tuple[str, int], list[VideoRecord]] = defaultdict(list)
        self._by_name: dict[str, list[VideoRecord]] = defaultdict(list)
        self._by_stem: dict[str, list[VideoRecord]] = defaultdict(list)  # with no fingerprint
        self._by_head: dict[str, list[VideoRecord]] = defaultdict(list)
        records = [r for r in snapshot.records.values() if r.media and not r.has_footage]
        self.record_count = len(records)
        for record in records:
            if (record.source, record.path) in snapshot.scan.substreams:
                self._substreams[record.camera, round(record.start)].append(record)
            if (name := strip_superseded_suffix(record.video)) != record.video:
                self._by_name[name].append(record)
            if not record.fingerprint:
                self._by_stem[_get_stem(record)].append(record)
            elif not record.is_dead:
                self._by_head[_get_head(record)].append(record)

    def iter_predecessors(self, successor: VideoRecord) -> Iterator[VideoRecord]:
        prefixes = []
        for record in self._by_head.get(_get_head(successor), ()):
            is_candidate = successor.is_new and record.camera == successor.camera
            if record.fingerprint != successor.fingerprint:
                prefixes += [record] * is_candidate
            elif is_candidate or _get_stem(record) == _get_stem(successor):
                yield record
        for record in self._by_stem.get(_get_stem(successor), ()) if self._by_stem else ():
            if _have_same_timing(record, successor):
                yield record
        for start in iter_nearby_seconds(successor.start) if self._substreams else ():
            substreams = self._substreams.get((successor.camera, start), ())
            yield from (record for record in substreams if covers_substream(successor, record))
        if successor.is_new and (file := self._snapshot.get_file(successor)):
            for records in filter(None, (self._by_name.get(successor.video), prefixes)):
                latest = max(records, key=lambda record: record.modified_ns)
                if _is_prefix(latest, successor, file):
                    yield latest
                    return


def _get_stem(record: VideoRecord) -> str:
    return strip_video_suffix(strip_superseded_suffix(record.path))


def _get_head(record: VideoRecord) -> str:
    return Fingerprint.parse(record.fingerprint).head_hash if record.fingerprint else ""


def _have_same_start(first: VideoRecord, second: VideoRecord) -> bool:
    pairs = (first.named_start, second.named_start), (first.header_start, second.header_start)
    for first_start, second_start in pairs:
        if first_start is not None and second_start is not None:
            return abs(first_start - second_start) <= _START_TOLERANCE_S
    return True


def _have_same_timing(first: VideoRecord, second: VideoRecord) -> bool:
    """Return whether the files have one recorded start and one frame count."""
    assert first.media and second.media
    has_recorded_start = first.time_source == second.time_source != "modified"
    has_same_frames = first.media.frames == second.media.frames
    return has_recorded_start and has_same_frames and first.start == second.start


def _is_prefix(predecessor: VideoRecord, successor: VideoRecord, file: ArchiveFile) -> bool:
    """Return whether `file` is the recording of `predecessor`, grown."""
    if predecessor.is_dead and predecessor.named_start is None:
        return False  # any two black recordings begin alike
    if predecessor.fingerprint:
        if _get_head(successor) not in ("", _get_head(predecessor)):
            return False
        packet_count = Fingerprint.parse(predecessor.fingerprint).packet_count
        return _read_fingerprint(file, packet_count) == predecessor.fingerprint
    # The predecessor was read by decord, or before store format 3.
    if file.images or not 0 < predecessor.size < successor.size:
        return False
    if predecessor.header_start is not None and predecessor.header_start == successor.header_start:
        return successor.expected_duration_s > predecessor.expected_duration_s + _START_TOLERANCE_S
    try:
        with file.open() as opened:
            return hash_stream(opened, predecessor.size) == predecessor.content
    except OSError:
        logger.warning("could not compare %s with its predecessor", successor.video, exc_info=True)
        return False


def _read_fingerprint(file: ArchiveFile, packet_limit: int | None = None) -> str | None:
    from stages.video.decoding.container import UnreadableVideoError
    from stages.video.decoding.frame_source import read_fingerprint

    try:
        return read_fingerprint(file, packet_limit)
    except (OSError, UnreadableVideoError):
        logger.warning("could not fingerprint %s", file.path, exc_info=True)
        return None
