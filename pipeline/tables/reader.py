"""Reading the published tables."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, time, timedelta
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pipeline.config.context import RunContext
from pipeline.graph.model_registry import find_model
from pipeline.inventory.archives import find_archive_file
from pipeline.labels.marks import EventRow, MarkStore, VideoTimeRange, iter_event_segments
from pipeline.results.events import EventList
from pipeline.tables.inventory_columns import InventoryColumns
from pipeline.tables.schemas import get_events_table, get_videos_table, list_tables
from storage.archive.file import ArchiveFile
from storage.errors import UsageError, format_suggestion
from storage.fs.paths import list_files
from storage.store.layout import Store
from storage.tables import ShardedTable, batch_by_row_count

Row = dict[str, Any]
ShardVersions = dict[str, dict[str, str]]  # by table and shard

EVENT_SORT_KEYS = [("score", "descending"), ("video", "ascending"), ("start_s", "ascending")]
VERDICTS = ("true", "false", "unmarked")
_MAX_LISTED_PROBLEMS = 100
_SORT_BATCH_ROWS = 10_000


class TableReader:
    """Reads the rows of the selected videos. A video has the same shard name in every table."""

    def __init__(self, context: RunContext) -> None:
        self.store, self.settings, self.selector = context.store, context.settings, context.selector
        self.inventory = InventoryColumns(self.store)
        videos = self.all_video_table = _read_video_table(self.store)
        self.cameras: list[str] = sorted(videos["camera"].unique().to_pylist())
        self.selector.check_cameras(self.cameras)
        if not context.selection.is_empty:
            names, cameras = videos["video"].to_pylist(), videos["camera"].to_pylist()
            starts = to_epoch_seconds(videos["start_utc"]).tolist()
            is_selected = map(self.selector.matches, names, cameras, starts)
            videos = videos.filter(pa.array(is_selected, pa.bool_()))
        self.selected_video_table = videos

    @cached_property
    def all_videos(self) -> dict[str, Row]:
        """The rows of the videos table, by video."""
        return {row["video"]: row for row in self.all_video_table.to_pylist()}

    @cached_property
    def videos(self) -> dict[str, Row]:
        """The selected rows of `all_videos`."""
        names = self.selected_video_table["video"].to_pylist()
        return {video: self.all_videos[video] for video in names}

    def get_video(self, video: str) -> Row:
        """Return one row of `all_videos`, without converting the others."""
        return dict(self.all_video_table.slice(self._row_indices[video], 1).to_pylist()[0])

    def get_time_range(self, video: str) -> VideoTimeRange:
        """Return the video's content hash, start and duration."""
        rows = self.all_video_table.select(["video", "content", "start_utc", "duration_s"])
        return VideoTimeRange.from_row(rows.slice(self._row_indices[video], 1).to_pylist()[0])

    def list_time_ranges(self, event: EventRow) -> list[VideoTimeRange]:
        """Return the time range of each video that `event` spans."""
        return [segment.time_range for segment in iter_event_segments(event, self.get_time_range)]

    def find_video_file(self, video: Row) -> ArchiveFile | None:
        """Return the file of a row of `videos`, if the archive still holds the scored bytes."""
        if video["has_footage"]:
            for record in self.inventory.find_records(pa.array([video["video"]])):
                if record.content == video["content"]:
                    return find_archive_file(self.store, record)
        return None

    def has_videos(self, event: EventRow) -> bool:
        """Return whether every video that `event` names is still in the videos table."""
        return all(name in self._row_indices for name in (event["video"], *event["continues_in"]))

    def iter_rows(
        self, table: ShardedTable, scorer: str | None, videos: Collection[str] | None = None
    ) -> Iterator[pa.Table]:
        """Yield the rows of `scorer` (None: all scorers) in `videos` (None: the selected ones)."""
        if scorer:
            find_model(self.store, scorer)  # raises UsageError for an unknown name
        video_table = self.selected_video_table
        if videos is not None:
            video_table = filter_by_values(self.all_video_table, "video", videos)
        by_shard = video_table.group_by("shard").aggregate([("video", "list")]).sort_by("shard")
        existing_shards = set(table.list_shards())
        for shard, names in zip(by_shard["shard"].to_pylist(), by_shard["video_list"], strict=True):
            for rows in table.iter_row_groups(shard) if shard in existing_shards else ():
                rows = rows.filter(pc.is_in(rows["video"], names.values))
                yield select_scorers(rows, [scorer]) if scorer else rows

    def read_rows(self, table: ShardedTable) -> pa.Table:
        """Return all rows of the selected videos."""
        return pa.concat_tables([table.schema.empty_table(), *self.iter_rows(table, None)])

    def choose_scorers(self, scorer: str | None) -> Sequence[str]:
        """Return `scorer` if given, else run.scorers.

        If those have scored no selected video, return the scorer that has scored the most. Only
        one, because the scores of different scorers are not comparable.
        """
        if scorer:
            return [scorer]
        outputs, configured = self._selected_outputs, self.settings.run.scorers
        if not outputs or select_scorers(outputs, configured):
            return configured
        counts = outputs.group_by("scorer").aggregate([("video", "count")])
        ranked = counts.sort_by([("video_count", "descending"), ("scorer", "ascending")])
        return [ranked["scorer"][0].as_py()]

    def list_scored_videos(self, scorers: Sequence[str]) -> pa.Array:
        """Return the selected videos that any of `scorers` has searched for events."""
        return select_scorers(self._selected_outputs, scorers)["video"].unique()

    def describe_scorers(self, scorer: str | None) -> dict[str, Any]:
        """Return the fields of ScorerChoice for the scorers that `choose_scorers` returns."""
        scorers, outputs = self.choose_scorers(scorer), self._selected_outputs
        scored_count = len(outputs["video"].unique())
        return {
            "scorers": list(scorers),
            "other_scorers": sorted(set(outputs["scorer"].unique().to_pylist()) - set(scorers)),
            "videos_of_other_scorers": scored_count - len(self.list_scored_videos(scorers)),
        }

    def match_events_by_video(
        self, events: pa.Table, values: Collection[str], column: str = "content"
    ) -> NDArray[np.bool_]:
        """Return, for each event, whether any of its videos has one of `values` in `column`."""
        video_table = self.all_video_table.select(["video", "content"])
        videos = filter_by_values(video_table, column, values)["video"]
        mask = np.array(pc.is_in(events["video"], videos), bool)
        following = events["continues_in"].combine_chunks()
        mask[following.value_parent_indices().filter(pc.is_in(following.flatten(), videos))] = True
        return mask

    def refresh_verdicts(self, events: pa.Table, marks: MarkStore) -> pa.Table:
        """Return `events` with the verdicts of `marks`: the published ones date from a run."""
        has_marks = self.match_events_by_video(events, marks.content_hashes)
        marked_events, verdicts = events.filter(has_marks), np.full(len(events), None)
        verdicts[has_marks] = marks.get_verdicts(marked_events, self.get_time_range).to_pylist()
        column_index = events.column_names.index("verdict")
        return events.set_column(column_index, "verdict", pa.array(verdicts, pa.string()))

    @cached_property
    def _row_indices(self) -> dict[str, int]:
        names = self.all_video_table["video"].to_pylist()
        return {video: index for index, video in enumerate(names)}

    @cached_property
    def _selected_outputs(self) -> pa.Table:
        outputs, videos = self.inventory.event_outputs, self.selected_video_table["video"]
        return outputs.filter(pc.is_in(outputs["video"], videos.combine_chunks()))


@dataclass(frozen=True)
class EventFilter:
    """Selects events. None matches any label, any verdict, and the default scorers."""

    scorer: str | None = None
    label: str | None = None
    verdict: str | None = None


def load_table(context: RunContext, name: str) -> pa.Table:
    """Return the selected rows of a published table. Raise UsageError if `name` is unknown.

    Events have their current verdicts. `coverage` is selected by camera and date; `runs` is whole.
    """
    tables = {table.name: table for table in list_tables(context.store)}
    if not (table := tables.get(name)):
        hint = format_suggestion(name, tables)
        raise UsageError(f"no table is called '{name}'. There are: {', '.join(tables)}.{hint}")
    if "video" not in table.schema.names:
        rows = pa.concat_tables([table.schema.empty_table(), *table.iter_all_row_groups()])
        return _select_coverage(context, rows) if name == "coverage" else rows
    reader = TableReader(context)
    rows = reader.read_rows(table)
    if name == "events":
        return reader.refresh_verdicts(rows, MarkStore(context.store, skip_corrupt=True))
    return rows


def select_top_events(
    reader: TableReader,
    event_filter: EventFilter,
    limit: int,
    videos: Collection[str] | None = None,
) -> tuple[pa.Table, int]:
    """Return up to `limit` events (0: all) by descending score, and the number that match."""
    table, marks = get_events_table(reader.store), MarkStore(reader.store, skip_corrupt=True)
    top_events, total_count = table.schema.empty_table(), 0
    scorers = reader.choose_scorers(event_filter.scorer)
    row_groups = reader.iter_rows(table, event_filter.scorer, videos)
    selected_groups = (select_scorers(rows, scorers) for rows in row_groups)
    for batch in batch_by_row_count(selected_groups, len, _SORT_BATCH_ROWS):  # each costs a sort
        events = pa.concat_tables(batch)
        if event_filter.label:
            events = filter_by_values(events, "label", [event_filter.label])
        if event_filter.verdict:
            verdicts = reader.refresh_verdicts(events, marks)["verdict"].fill_null("unmarked")
            events = events.filter(pc.equal(verdicts, event_filter.verdict))
        total_count += len(events)
        top_events = pa.concat_tables([top_events, events])
        if limit:
            top_events = top_events.sort_by(EVENT_SORT_KEYS).slice(0, limit)
    return reader.refresh_verdicts(top_events.sort_by(EVENT_SORT_KEYS), marks), total_count


def list_top_events(
    context: RunContext,
    scorer: str | None,
    limit: int,
    label: str | None = None,
    verdict: str | None = None,
) -> EventList:
    """Return up to `limit` selected events (0: all) by descending score."""
    reader = TableReader(context)
    events, total_count = select_top_events(reader, EventFilter(scorer, label, verdict), limit)
    rows = drop_internal_columns(events).to_pylist()
    return EventList(total=total_count, events=rows, **reader.describe_scorers(scorer))


def select_scorers(rows: pa.Table, scorers: Sequence[str]) -> pa.Table:
    """Return the rows that `match_scorers` matches."""
    return rows.filter(match_scorers(rows, scorers))


def match_scorers(rows: pa.Table, scorers: Sequence[str]) -> NDArray[np.bool_]:
    """Return, for each row, whether one of `scorers` produced it.

    NAME@VERSION also matches that version's rows under NAME, in videos that have no others.
    """
    mask = match_values(rows, "scorer", scorers)
    for scorer in scorers:
        name, _, version = scorer.partition("@")
        if version.isdecimal():
            pinned_videos = filter_by_values(rows, "scorer", [scorer])["video"].unique()
            is_pinned = match_values(rows, "video", pinned_videos)
            is_version = rows["version"].to_numpy() == int(version)
            mask |= match_values(rows, "scorer", [name]) & is_version & ~is_pinned
    return mask


def match_values(rows: pa.Table, column: str, values: Sequence[str]) -> NDArray[np.bool_]:
    """Return, for each row, whether its string `column` is one of `values`."""
    return np.array(pc.is_in(rows[column], pa.array(values, pa.string())), bool)


def filter_by_values(rows: pa.Table, column: str, values: Collection[str]) -> pa.Table:
    """Return the rows whose string `column` is one of `values`."""
    return rows.filter(pc.is_in(rows[column], pa.array(list(values), pa.string())))


def drop_internal_columns(events: pa.Table) -> pa.Table:
    """Return `events` without the columns that only publishing uses."""
    return events.drop_columns(["recipe", "content", "stamp"])


def count_videos(videos: pa.Table) -> dict[str, int]:
    """Return the fields of VideoStatusCounts."""
    statuses = "ok", "partial", "failed"
    counts = {status: len(filter_by_values(videos, "status", [status])) for status in statuses}
    without_footage = len(videos) - int(videos["has_footage"].to_numpy().sum())
    return {"total": len(videos), **counts, "without_footage": without_footage}


def list_problems(videos: pa.Table, *extra_columns: str) -> list[Row]:
    """Return the name, status and error of the last videos that have an error."""
    columns = ["video", "status", "error", *extra_columns]
    problems = videos.select(columns).filter(videos["error"].is_valid())
    return list(problems[-_MAX_LISTED_PROBLEMS:].to_pylist())


def read_shard_versions(store: Store) -> ShardVersions:
    """Return a string for each shard that changes when the shard does, without opening any."""
    return {
        table: {
            name.removesuffix(".parquet"): f"{info.size} {info.modified_s} {info.checksum}"
            for name, info in list_files(store.tables_directory / table).items()
            if name.endswith(".parquet") and not name.startswith(".")
        }
        for table in ("videos", "scores", "events")
    }


def to_epoch_seconds(timestamps: pa.ChunkedArray) -> NDArray[np.float64]:
    """Convert a column of microsecond timestamps to seconds since the epoch."""
    return np.asarray(timestamps.cast(pa.int64()).to_numpy() / 1e6)


def _read_video_table(store: Store) -> pa.Table:
    """Return the videos table, with a `shard` column."""
    table = get_videos_table(store)
    empty = table.schema.append(pa.field("shard", pa.string())).empty_table()
    row_groups = [
        rows.append_column("shard", pa.repeat(shard, len(rows)))
        for shard in table.list_shards()
        for rows in table.iter_row_groups(shard)
    ]
    return pa.concat_tables(row_groups or [empty]).combine_chunks()


def _select_coverage(context: RunContext, rows: pa.Table) -> pa.Table:
    """Return the rows of the selected cameras whose local day overlaps the selected period."""
    selector = context.selector
    if rows:
        selector.check_cameras(rows["camera"].unique().to_pylist())

    def is_selected(row: Row) -> bool:
        start = datetime.combine(row["date"], time(), context.settings.get_timezone(row["camera"]))
        day = start.timestamp(), (start + timedelta(1)).timestamp()
        return selector.matches_camera(row["camera"]) and selector.overlaps_period(*day)

    days = rows.select(["camera", "date"]).to_pylist()
    return rows.filter(pa.array(map(is_selected, days), pa.bool_()))
