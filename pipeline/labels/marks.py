"""Verdicts on spans of footage.

They are keyed by content hash and time, so they outlive a video's name and its events.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, NamedTuple

import pyarrow as pa

from pipeline.inventory.record import VideoRecord
from pipeline.labels.mark_files import MarkFiles
from stages.core.schemas import BOX_COLUMNS
from storage.errors import NightsiftError
from storage.hashing import hash_json
from storage.store.layout import Store

Verdict = Literal["true", "false"]
EventRow = Mapping[str, Any]  # a row of the events table


class VideoTimeRange(NamedTuple):
    """A video's identity and its position on the timeline."""

    video: str
    content: str
    start: float  # seconds since the epoch
    duration_s: float

    @classmethod
    def from_record(cls, record: VideoRecord) -> "VideoTimeRange":
        """Return the time range of an inventory record."""
        return cls(record.video, record.content, record.start, record.expected_duration_s)

    @classmethod
    def from_row(cls, row: Mapping[str, Any]) -> "VideoTimeRange":
        """Return the time range of a row of the videos table."""
        start = row["start_utc"].timestamp()
        return cls(row["video"], row["content"], start, row["duration_s"] or 0)


TimeRangeLookup = Callable[[str], VideoTimeRange]  # by video


class EventSegment(NamedTuple):
    """The part of an event that lies in one file, in that file's seconds."""

    time_range: VideoTimeRange
    start_s: float
    end_s: float


def iter_event_segments(event: EventRow, get_time_range: TimeRangeLookup) -> Iterator[EventSegment]:
    """Yield the segment of `event` in each file that it spans."""
    time_ranges = [get_time_range(video) for video in (event["video"], *event["continues_in"])]
    for time_range in time_ranges:
        offset_s = time_range.start - time_ranges[0].start
        start_s = event["start_s"] if time_range is time_ranges[0] else 0.0
        is_last = time_range is time_ranges[-1]
        end_s = event["end_s"] - offset_s if is_last else time_range.duration_s
        yield EventSegment(time_range, start_s, round(end_s, 6))


@dataclass(frozen=True)
class Mark:
    """A verdict on a span of one video."""

    start_s: float
    end_s: float
    verdict: Verdict
    # The event at the time of marking. `box` is None if the box is in another file.
    video: str = ""
    scorer: str = ""
    signal: str = ""
    label: str = ""
    box: list[float] | None = None  # x0, y0, x1, y1 in displayed pixels
    box_frame: int | None = None
    marked_utc: str = ""
    replaced: tuple["Mark", ...] = ()  # overwritten marks, which `withdraw_verdict` restores

    def compute_overlap_s(self, segment: EventSegment) -> float:
        """Return the duration of the intersection with `segment`."""
        return max(0, min(self.end_s, segment.end_s) - max(self.start_s, segment.start_s))

    def matches_segment(self, event: EventRow, segment: EventSegment) -> bool:
        """Return whether the mark has the span of `segment` and the scorer of `event`."""
        has_same_span = (self.start_s, self.end_s) == (segment.start_s, segment.end_s)
        return has_same_span and self.scorer == (event["scorer"] or "")


class MarkStore:
    """A store's marks. Each file is read on first access."""

    def __init__(self, store: Store, *, skip_corrupt: bool = False) -> None:
        """With `skip_corrupt`, a video whose marks have no intact copy reads as unmarked."""
        self._skip_corrupt = skip_corrupt
        self._files = MarkFiles(store, _parse_marks)
        self.content_hashes = self._files.list_content_hashes()
        self._marks_by_hash: dict[str, list[Mark]] = {}

    def get_marks(self, content_hash: str) -> list[Mark]:
        """Return the video's marks, which are sorted by time and do not overlap."""
        if content_hash not in self.content_hashes:
            return []
        if content_hash not in self._marks_by_hash:
            try:
                self._marks_by_hash[content_hash] = self._load_marks(content_hash)
            except NightsiftError:
                if not self._skip_corrupt:
                    raise
                self._marks_by_hash[content_hash] = []
        return self._marks_by_hash[content_hash]

    def find_errors(self) -> dict[str, str]:
        """Return the error message for each content hash whose marks are unreadable."""
        errors = {}
        for content_hash in sorted(self.content_hashes):
            try:
                self._load_marks(content_hash)
            except NightsiftError as error:
                errors[content_hash] = str(error)
        return errors

    def hash_verdicts(self, content_hash: str) -> str:
        """Return a hash of the video's marked spans and verdicts, or "" if it has no marks."""
        spans = [[mark.start_s, mark.end_s, mark.verdict] for mark in self.get_marks(content_hash)]
        return hash_json(spans) if spans else ""

    def get_verdict(self, event: EventRow, get_time_range: TimeRangeLookup) -> Verdict | None:
        """Return the verdict that the marks imply for `event`, or None.

        It is "true" if the event covers most of a true mark. Otherwise it is the verdict whose
        marks cover most of the event.
        """
        marked_s, length_s = {"true": 0.0, "false": 0.0}, 0.0
        for segment in iter_event_segments(event, get_time_range):
            length_s += segment.end_s - segment.start_s
            for mark in self.get_marks(segment.time_range.content):
                overlap_s = mark.compute_overlap_s(segment)
                if mark.verdict == "true" and overlap_s > (mark.end_s - mark.start_s) / 2:
                    return "true"
                marked_s[mark.verdict] += overlap_s
        if marked_s["true"] > length_s / 2:
            return "true"
        return "false" if marked_s["false"] > length_s / 2 else None

    def get_verdicts(self, events: pa.Table, get_time_range: TimeRangeLookup) -> pa.Array:
        """Return the `verdict` column for rows with video, continues_in, start_s and end_s."""
        if not self.content_hashes:
            return pa.nulls(len(events), pa.string())
        rows = events.select(["video", "continues_in", "start_s", "end_s"]).to_pylist()
        return pa.array([self.get_verdict(row, get_time_range) for row in rows], pa.string())

    def list_foreign_marks(self, event: EventRow, get_time_range: TimeRangeLookup) -> list[Mark]:
        """Return the marks that overlap `event` and were made on another event or search result."""
        return [
            mark
            for segment in iter_event_segments(event, get_time_range)
            for mark in self.get_marks(segment.time_range.content)
            if mark.compute_overlap_s(segment) and not mark.matches_segment(event, segment)
        ]

    def set_verdict(
        self, event: EventRow, get_time_range: TimeRangeLookup, verdict: Verdict | None
    ) -> None:
        """Replace all marks in the event's span with `verdict`. None leaves the span unmarked."""
        with self._files.acquire_lock():
            for segment in iter_event_segments(event, get_time_range):
                content_hash, span = segment.time_range.content, (segment.start_s, segment.end_s)
                existing = self._load_marks(content_hash)
                marks = _subtract_span(existing, *span)
                if verdict:
                    replaced: list[Mark] = []
                    for mark in existing:
                        is_same_event = mark.matches_segment(event, segment)
                        replaced += mark.replaced if is_same_event else [mark]
                    new_mark = _make_mark(event, segment, verdict)
                    marks.append(replace(new_mark, replaced=(*_intersect_span(replaced, *span),)))
                self._save_marks(content_hash, marks)

    def withdraw_verdict(self, event: EventRow, get_time_range: TimeRangeLookup) -> int:
        """Remove the event's marks, restore those they replaced, and return the number removed.

        A mark that only touches the event is kept, as is an event's mark if `event` is a search
        result.
        """
        removed_count = 0
        with self._files.acquire_lock():
            for segment in iter_event_segments(event, get_time_range):
                existing = self._load_marks(segment.time_range.content)
                removed = [mark for mark in existing if _is_withdrawable(mark, event, segment)]
                marks = [mark for mark in existing if mark not in removed]
                marks += _subtract_span(removed, segment.start_s, segment.end_s)
                for mark in _intersect_span(removed, segment.start_s, segment.end_s):
                    marks += _intersect_span(mark.replaced, mark.start_s, mark.end_s)
                if removed:
                    self._save_marks(segment.time_range.content, _merge_fragments(marks))
                removed_count += len(removed)
        return removed_count

    def copy(self, source_hash: str, target_hash: str, time_scale: float = 1) -> None:
        """Merge one video's marks into another's. Where they overlap, the target's are kept.

        `time_scale` converts the source's seconds to the target's, if their frame rates differ.
        """
        if not self.get_marks(source_hash):
            return
        with self._files.acquire_lock():
            added, existing = self._load_marks(source_hash), self._load_marks(target_hash)
            added = [_scale_times(mark, time_scale) for mark in added]
            for mark in existing:
                added = _subtract_span(added, mark.start_s, mark.end_s)
            if added := [mark for mark in added if mark not in existing]:
                self._save_marks(target_hash, existing + added)

    def delete(self, content_hash: str) -> None:
        """Remove every copy of the video's marks, including corrupt ones."""
        self._files.delete(content_hash)
        self._marks_by_hash.pop(content_hash, None)
        self.content_hashes.discard(content_hash)

    def get_paths(self, content_hash: str) -> tuple[Path, ...]:
        """Return the paths that `delete` removes, whether or not they exist."""
        return self._files.get_paths(content_hash)

    def repair(self) -> list[Path]:
        """Rewrite corrupt or missing copies from intact ones, and return the paths written.

        A video with no intact copy is skipped: `get_marks` raises NightsiftError for it.
        """
        repaired_paths = []
        for content_hash in sorted(self.content_hashes):
            with suppress(NightsiftError):
                repaired_paths += self._files.repair(content_hash)
        return repaired_paths

    def _load_marks(self, content_hash: str) -> list[Mark]:
        return self._files.read(content_hash) or []

    def _save_marks(self, content_hash: str, marks: list[Mark]) -> None:
        if not marks:
            self.delete(content_hash)
            return
        marks = sorted(marks, key=lambda mark: mark.start_s)
        rows = list(map(_serialize_mark, marks))
        self._files.write(content_hash, json.dumps(rows, indent=2).encode())
        self._marks_by_hash[content_hash] = marks
        self.content_hashes.add(content_hash)


def _serialize_mark(mark: Mark) -> dict[str, Any]:
    row = asdict(replace(mark, replaced=()))
    del row["replaced"]
    return row | {"replaced": list(map(_serialize_mark, mark.replaced))} if mark.replaced else row


def _scale_times(mark: Mark, time_scale: float) -> Mark:
    start_s, end_s = (round(time_s * time_scale, 6) for time_s in (mark.start_s, mark.end_s))
    replaced = tuple(_scale_times(replaced_mark, time_scale) for replaced_mark in mark.replaced)
    return replace(mark, start_s=start_s, end_s=end_s, replaced=replaced)


def _parse_marks(data: bytes) -> list[Mark]:
    """Raise ValueError unless `data` is a JSON list of marks."""
    try:
        return _deserialize_marks(json.loads(data))
    except TypeError as error:
        raise ValueError("not a list of marks") from error


def _deserialize_marks(rows: object) -> list[Mark]:
    if not isinstance(rows, list):
        raise TypeError
    marks = [Mark(**row) for row in rows]
    for mark in marks:
        has_times = all(isinstance(time_s, int | float) for time_s in (mark.start_s, mark.end_s))
        if not has_times or mark.verdict not in ("true", "false"):
            raise ValueError("a mark has an invalid start_s, end_s or verdict")
    return [
        replace(mark, replaced=tuple(_deserialize_marks(mark.replaced or []))) for mark in marks
    ]


def _is_withdrawable(mark: Mark, event: EventRow, segment: EventSegment) -> bool:
    if mark.scorer and not event["scorer"]:
        return False
    shorter_s = min(mark.end_s - mark.start_s, segment.end_s - segment.start_s)
    return mark.matches_segment(event, segment) or mark.compute_overlap_s(segment) > shorter_s / 2


def _merge_fragments(marks: Iterable[Mark]) -> list[Mark]:
    """Rejoin the adjacent parts of a mark that another mark had split."""
    merged: list[Mark] = []
    for mark in sorted(marks, key=lambda mark: mark.start_s):
        if merged and mark == replace(merged[-1], start_s=merged[-1].end_s, end_s=mark.end_s):
            merged[-1] = replace(merged[-1], end_s=mark.end_s)
        else:
            merged.append(mark)
    return merged


def _intersect_span(marks: Iterable[Mark], start_s: float, end_s: float) -> list[Mark]:
    """Return the parts of `marks` that lie inside the span from `start_s` to `end_s`."""
    return [
        replace(mark, start_s=max(mark.start_s, start_s), end_s=min(mark.end_s, end_s))
        for mark in marks
        if mark.start_s < end_s and mark.end_s > start_s
    ]


def _subtract_span(marks: list[Mark], start_s: float, end_s: float) -> list[Mark]:
    """Return the parts of `marks` that lie outside the span from `start_s` to `end_s`."""
    parts = []
    for mark in marks:
        if mark.start_s < start_s:
            parts.append(replace(mark, end_s=min(mark.end_s, start_s)))
        if mark.end_s > end_s:
            parts.append(replace(mark, start_s=max(mark.start_s, end_s)))
    return parts


def _make_mark(event: EventRow, segment: EventSegment, verdict: Verdict) -> Mark:
    video = segment.time_range.video
    has_box = event["box_video"] == video and event["x0"] is not None
    return Mark(
        segment.start_s,
        segment.end_s,
        verdict,
        video,
        scorer=event["scorer"] or "",
        signal=event["signal"] or "",
        label=event["label"] or "",
        box=[event[name] for name in BOX_COLUMNS] if has_box else None,
        box_frame=event["box_frame"] if has_box else None,
        marked_utc=datetime.now(UTC).isoformat(timespec="seconds"),
    )
