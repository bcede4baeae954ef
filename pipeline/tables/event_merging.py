"""Merging events that continue across file boundaries.

Each video's events are cached separately. The inventory stores where they start and end, so chains
are found without opening a cache, and a late file changes only its neighbors' rows.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

import pyarrow as pa

from pipeline.inventory.record import OutputReference, VideoRecord
from stages.core.schemas import PREDICTION_FIELDS, SCORES_SCHEMA
from storage.cache.cache import Recipe, read_table

MERGED_EVENT_FIELDS = [("box_video", pa.string()), ("continues_in", pa.list_(pa.string()))]
_MAX_OVERLAP_S = 2.0  # file names have whole seconds, and recorders overlap their files slightly


@dataclass(frozen=True)
class EventBoundaries:
    """The extent of one video's events, and the settings that merge them."""

    event_count: int = 0
    first_start_s: float = 0
    last_end_s: float = 0
    merge_gap_s: float = 0
    min_duration_s: float = 0

    @classmethod
    def from_reference(cls, reference: OutputReference) -> "EventBoundaries":
        """Parse `reference.boundaries`. If it is empty, return boundaries with no events."""
        return cls(*json.loads(reference.boundaries)) if reference.boundaries else cls()


@dataclass
class EventContinuation:
    """How one video's events merge with those of its neighbors."""

    drops_first_event: bool = False  # it continues an event of an earlier file
    following_records: list[VideoRecord] = field(default_factory=list)  # continue its last event


Continuations = dict[tuple[str, str], EventContinuation]  # by video and slot


def serialize_event_boundaries(path: Path, recipe: Recipe) -> str:
    """Return the value of `OutputReference.boundaries` for the events cache file at `path`."""
    rows = read_table(path)
    span = (rows["start_s"][0].as_py(), rows["end_s"][-1].as_py()) if len(rows) else (0, 0)
    settings = recipe["events.merge_gap_s"], recipe["events.min_duration_s"]
    return json.dumps([len(rows), *span, *settings])


def find_continuations(records: Iterable[VideoRecord]) -> Continuations:
    """Return the continuation of each video and slot whose events merge with another video's."""
    sequences = defaultdict(list)  # by camera and slot: the videos that have events, by start
    for record in sorted(records, key=lambda record: (record.start, record.video)):
        for slot, reference in record.results.items():
            if reference.boundaries:
                boundaries = EventBoundaries.from_reference(reference)
                if boundaries.event_count:
                    sequences[record.camera, slot].append((record, boundaries))
    continuations: Continuations = defaultdict(EventContinuation)
    for (_, slot), sequence in sequences.items():
        head = None  # the video in which the current chain starts
        for (record, boundaries), (next_record, next_boundaries) in pairwise(sequence):
            next_start = next_record.start + next_boundaries.first_start_s
            gap_s = next_start - record.start - boundaries.last_end_s
            if round(gap_s, 3) > boundaries.merge_gap_s or not _is_sequential(record, next_record):
                head = None
                continue
            head = head if head and boundaries.event_count == 1 else record
            continuations[head.video, slot].following_records.append(next_record)
            continuations[next_record.video, slot].drops_first_event = True
    return dict(continuations)


def merge_continued_events(
    record: VideoRecord,
    events: pa.Table,
    continuation: EventContinuation,
    following_events: Sequence[pa.Table],
    boundaries: EventBoundaries,
) -> pa.Table:
    """Return the merged events that start in `record`, and last at least min_duration_s.

    `following_events` has a table for each of `continuation.following_records`. A merged event's
    seconds count from the start of its first file.
    """
    rows: list[dict[str, Any]] = [
        row | {"box_video": record.video, "continues_in": []}
        for row in events.to_pylist()[continuation.drops_first_event :]
    ]
    for follower, table in zip(continuation.following_records, following_events, strict=True):
        event, [segment] = rows[-1], table.slice(0, 1).to_pylist()
        event["continues_in"].append(follower.video)
        event["end_s"] = round(follower.start - record.start + segment["end_s"], 6)
        event["end_frame"] = segment["end_frame"]
        if segment["score"] > event["score"]:
            event |= {name: segment[name] for name, _ in PREDICTION_FIELDS}
            event["box_video"] = follower.video
    min_duration_s = boundaries.min_duration_s - 1e-6
    rows = [row for row in rows if row["end_s"] - row["start_s"] >= min_duration_s]
    return pa.Table.from_pylist(rows, pa.schema([*SCORES_SCHEMA, *MERGED_EVENT_FIELDS]))


def compute_max_overlap_s(duration_s: float, next_duration_s: float) -> float:
    """Return how far two files of one continuous recording may overlap.

    Unrelated clips that were copied together share a timestamp, and overlap by more.
    """
    return min(_MAX_OVERLAP_S, duration_s / 4, next_duration_s / 4)


def _is_sequential(record: VideoRecord, next_record: VideoRecord) -> bool:
    duration_s = record.expected_duration_s
    overlap_s = record.start + duration_s - next_record.start
    return overlap_s <= compute_max_overlap_s(duration_s, next_record.expected_duration_s)
