"""The invariant that the property test and the soak benchmark share.

No sequence of runs, rewritten, renamed or missing files, unmounted archives and damaged store
files removes a published event or a mark, unless the user asked for it or that video was scored
again. The one exception is data of which the test itself has destroyed every copy.

Videos are identified by content hash, never by name, and the tables are read with PyArrow alone.
"""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.labels.marks import MarkStore, VideoTimeRange
from storage.errors import NightsiftError
from storage.fs.paths import resolve_path
from storage.store.layout import Store

_TABLES = ("videos", "scores", "events")
_MIN_BASELINE_S = 60


class PublishedEvent(NamedTuple):
    content: str
    scorer: str
    start_s: float
    end_s: float
    score: float


class EventOrigin(NamedTuple):
    """Where an event is stored, and what it was computed from."""

    video: str
    shard_name: str
    events_recipe: str
    scores_recipe: str
    threshold: float | None


@dataclass
class ExpectedMark:
    start_s: float
    end_s: float
    verdict: str
    content_hashes: set[str]  # the versions of its recording that have it
    awaits_run: bool = False  # only the footage can bring its video back


@dataclass
class LossCheckContext:
    """What the test did before a check. The defaults excuse no loss."""

    threshold: float | None = None  # the command's events.threshold, if it ever changes
    has_finished_run: bool = True  # the command was a `run`, which computes what is missing
    forgotten_recordings: set = field(default_factory=set)
    destroyed_paths: set = field(default_factory=set)  # damaged by the test, and not rewritten
    unrepaired_paths: set = field(default_factory=set)  # of those, what need not be restored yet
    hashes_with_footage: set = field(default_factory=set)


class LossChecker:
    """`check_losses` compares the store with what earlier calls saw in it."""

    def __init__(self, store_location, recording_by_content=None):
        self.root = resolve_path(store_location)
        self.origin_by_event = {}
        self.video_rows = []
        self.marks = []
        self.excused_counts = {"events": 0, "marks": 0}  # lost with all of their copies
        self._events_awaiting_run = set()
        self._recording_by_content = {} if recording_by_content is None else recording_by_content

    def get_recording(self, content):
        """Grown and remuxed versions of a file are one recording."""
        return self._recording_by_content.get(content, content)

    def add_mark(self, event, verdict):
        """Mark an event of `origin_by_event`, as the review page does."""
        video = self.origin_by_event[event].video
        row = dict.fromkeys(["signal", "label", "x0", "box_video"]) | event._asdict()
        recording = VideoTimeRange(video, event.content, 0, event.end_s)
        MarkStore(Store(self.root)).set_verdict(
            row | {"video": video, "continues_in": []}, lambda _: recording, verdict
        )
        self.marks = [
            mark
            for mark in self.marks
            if self.get_recording(min(mark.content_hashes)) != self.get_recording(event.content)
            or mark.end_s <= event.start_s
            or mark.start_s >= event.end_s
        ]
        self.marks.append(ExpectedMark(event.start_s, event.end_s, verdict, {event.content}))

    def get_mark_paths(self, content):
        return MarkStore(Store(self.root)).get_paths(content)

    def check_losses(self, context=None):
        """Raise AssertionError if an event or a mark is lost."""
        context = context or LossCheckContext()
        rows = {table: self._read_rows(table, context) for table in _TABLES}
        previous_video_rows = self.video_rows
        self.video_rows = rows["videos"] + [
            row
            for row in previous_video_rows
            if self._get_shard("videos", row["shard_name"]) in context.unrepaired_paths
        ]
        self._check_events(rows["events"], rows["scores"], context)
        self._check_marks(previous_video_rows, context)

    def _get_shard(self, table, shard_name):
        return self.root / "tables" / table / shard_name

    def _read_rows(self, table, context):
        rows = []
        for path in sorted((self.root / "tables" / table).glob("*.parquet")):
            if path not in context.unrepaired_paths:
                try:
                    data = pa.BufferReader(path.read_bytes())
                    shard = pq.ParquetFile(data, page_checksum_verification=True).read()
                except (OSError, pa.ArrowException) as error:
                    raise AssertionError(f"{path} was not restored: {error}") from error
                rows += [row | {"shard_name": path.name} for row in shard.to_pylist()]
        return rows

    def _check_events(self, event_rows, score_rows, context):
        scores_recipes = {(row["content"], row["scorer"]): row["recipe"] for row in score_rows}
        published = {}
        for row in event_rows:
            event = PublishedEvent(*(row[column] for column in PublishedEvent._fields))
            previous = self.origin_by_event.get(event)
            is_unchanged = previous and previous.events_recipe == row["recipe"]
            published[event] = EventOrigin(
                row["video"],
                row["shard_name"],
                row["recipe"],
                previous.scores_recipe if is_unchanged else scores_recipes.get(event[:2], ""),
                previous.threshold if is_unchanged else context.threshold,
            )
        scores_by_recording = defaultdict(list)
        for row in score_rows:
            scores_by_recording[self.get_recording(row["content"]), row["scorer"]].append(row)
        with_events = {(self.get_recording(event.content), event.scorer) for event in published}

        awaiting_run = self._events_awaiting_run - published.keys()
        for event, origin in self.origin_by_event.items():
            key = self.get_recording(event.content), event.scorer
            if event in published or key[0] in context.forgotten_recordings:
                continue
            if self._get_shard("events", origin.shard_name) in context.unrepaired_paths:
                published[event] = origin
            elif self._was_scored_again(
                event, origin, scores_by_recording[key], key in with_events, context
            ):
                continue
            elif not self._has_event_copy(event, origin, context):
                self.excused_counts["events"] += 1
            else:
                may_wait = self._needs_run(event, origin, context)
                assert may_wait and not context.has_finished_run, f"lost event: {event}, {origin}"
                published[event] = origin
                awaiting_run.add(event)
        self.origin_by_event, self._events_awaiting_run = published, awaiting_run & published.keys()

    def _was_scored_again(self, event, origin, score_rows, has_events, context):
        """New content, scores or threshold gave scores, and the events that those imply."""
        threshold = context.threshold
        new_scores = [
            row["score"]
            for row in score_rows
            if (row["content"], row["recipe"]) != (event.content, origin.scores_recipe)
            or threshold != origin.threshold
        ]
        if not new_scores:  # unless they are in a shard that cannot be read yet
            shard = self._get_shard("scores", origin.shard_name)
            is_changed = has_events or threshold != origin.threshold
            return is_changed and shard in context.unrepaired_paths
        return has_events or (threshold is not None and max(new_scores) < threshold)

    def _is_row_destroyed(self, event, origin, context):
        shard = self._get_shard("events", origin.shard_name)
        return shard in context.destroyed_paths or event in self._events_awaiting_run

    def _has_cache_file(self, stage, recipe, content, context):
        path = self.root / "cache" / stage / recipe / f"{content}.parquet"
        return path not in context.destroyed_paths

    def _has_event_copy(self, event, origin, context):
        """Its row, or a file that it derives from. Only the test's own damage rules one out."""
        if not self._is_row_destroyed(event, origin, context):
            return True
        has_footage = event.content in context.hashes_with_footage
        return (has_footage or self._has_video_record(origin.shard_name, context)) and (
            self._has_cache_file("events", origin.events_recipe, event.content, context)
            or self._has_cache_file(event.scorer, origin.scores_recipe, event.content, context)
            or self._can_score(event.content, context)
        )

    def _needs_run(self, event, origin, context):
        """The test destroyed its row, and its cache file or the inventories that name it."""
        return self._is_row_destroyed(event, origin, context) and (
            event in self._events_awaiting_run
            or not self._has_cache_file("events", origin.events_recipe, event.content, context)
            or context.destroyed_paths.issuperset(Store(self.root).inventory_copy_paths)
        )

    def _can_score(self, content, context):
        """It takes features or footage: the video's own, and a baseline's worth of its camera's."""
        destroyed = {path.stem for path in context.destroyed_paths if path.suffix == ".h5"}
        unusable = destroyed - context.hashes_with_footage
        cameras = {row["camera"] for row in self.video_rows if row["content"] == content}
        baseline_s = sum(
            row["duration_s"] or 0
            for row in self.video_rows
            if row["camera"] in cameras and row["content"] not in unusable
        )
        return content not in unusable and (not cameras or baseline_s >= _MIN_BASELINE_S)

    def _has_video_record(self, shard_name, context):
        """Cache files and marks hold no name, camera or time: one of these must supply them."""
        paths = {
            *Store(self.root).inventory_copy_paths,
            *(self._get_shard(t, shard_name) for t in _TABLES),
        }
        return bool(paths - context.destroyed_paths)

    def _check_marks(self, previous_video_rows, context):
        """A mark must be on a version of its recording that the `videos` table lists."""
        stored_marks = MarkStore(Store(self.root))
        shard_by_content = {row["content"]: row["shard_name"] for row in previous_video_rows}
        remaining = []
        for mark in self.marks:
            recording = self.get_recording(min(mark.content_hashes))
            content_hashes = {
                row["content"]
                for row in self.video_rows
                if self.get_recording(row["content"]) == recording
                and _has_mark(stored_marks, row["content"], mark)
            }
            if content_hashes:
                remaining.append(
                    ExpectedMark(mark.start_s, mark.end_s, mark.verdict, content_hashes)
                )
            elif recording not in context.forgotten_recordings:
                stored_hashes = {
                    content
                    for content in mark.content_hashes
                    if set(stored_marks.get_paths(content)) - context.destroyed_paths
                }
                has_record = not mark.awaits_run and any(
                    self._has_video_record(shard_by_content[content], context)
                    for content in stored_hashes
                )
                has_footage = bool(stored_hashes & context.hashes_with_footage)
                is_due = has_record or (has_footage and context.has_finished_run)
                assert not is_due, f"lost mark: {mark}"
                if has_footage:
                    remaining.append(replace(mark, awaits_run=True))
                else:
                    self.excused_counts["marks"] += 1
        self.marks = remaining


def _has_mark(stored_marks, content, expected):
    with suppress(NightsiftError):  # every copy is damaged
        return any(
            (mark.start_s, mark.end_s, mark.verdict)
            == (expected.start_s, expected.end_s, expected.verdict)
            for mark in stored_marks.get_marks(content)
        )
    return False
