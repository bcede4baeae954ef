"""`status`: what a store holds."""

from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.common.clock import is_plausible_timestamp
from pipeline.config.context import RunContext
from pipeline.labels.marks import MarkStore
from pipeline.monitoring.drift import compute_alarm_drift, count_alarms
from pipeline.monitoring.run_table import list_recent_runs
from pipeline.results.status import (
    CacheUsage,
    CameraStatus,
    MarkCounts,
    StoreStatus,
    VideoStatusCounts,
)
from pipeline.tables.reader import (
    TableReader,
    count_videos,
    filter_by_values,
    list_problems,
    select_scorers,
    to_epoch_seconds,
)
from pipeline.tables.schemas import get_events_table
from storage.cache.cache import compute_cache_usage

_MAX_LISTED_RUNS = 5
_EVENT_COLUMNS = ["video", "camera", "scorer", "start_s", "end_s"]


def get_store_status(context: RunContext) -> StoreStatus:
    """Return the counts of the selected videos and events, and the store's caches and runs."""
    reader, store = TableReader(context), context.store
    videos, events, manifest = (
        reader.selected_video_table,
        _read_events(reader),
        store.read_manifest(),
    )
    cameras = {
        camera: _get_camera_status(
            camera_videos,
            filter_by_values(events, "camera", [camera]),
            context.settings.run.scorers[0],
            manifest.baseline_states.get(camera),
        )
        for camera in reader.cameras
        if (camera_videos := filter_by_values(videos, "camera", [camera]))
    }
    return StoreStatus(
        store=str(store.root),
        archives=manifest.archive_locations,
        videos=VideoStatusCounts(**count_videos(videos)),
        events=len(events),
        cameras=cameras,
        caches={
            stage: CacheUsage.model_validate(usage)
            for stage, usage in compute_cache_usage(store).items()
        },
        implausible_starts=_match_plausible_starts(videos).count(False),
        marks=_count_marks(reader),
        runs=list_recent_runs(store, _MAX_LISTED_RUNS),
        problems=list_problems(videos),
    )


def _read_events(reader: TableReader) -> pa.Table:
    table, scorers = get_events_table(reader.store), reader.choose_scorers(None)
    row_groups = (
        select_scorers(rows, scorers).select(_EVENT_COLUMNS)
        for rows in reader.iter_rows(table, None)
    )
    empty = table.schema.empty_table().select(_EVENT_COLUMNS)
    return pa.concat_tables([empty, *row_groups]).combine_chunks()


def _count_marks(reader: TableReader) -> MarkCounts:
    marks = MarkStore(reader.store, skip_corrupt=True)
    counts = Counter({key: len(marks.get_marks(key)) for key in marks.content_hashes})
    rows = filter_by_values(reader.all_video_table, "content", counts).to_pylist()
    stored_hashes = {row["content"] for row in rows}
    hashes_with_footage = {row["content"] for row in rows if row["has_footage"]}
    return MarkCounts(
        total=counts.total(),
        without_footage=sum(counts[key] for key in stored_hashes - hashes_with_footage),
        orphaned=sum(counts[key] for key in counts.keys() - stored_hashes),
    )


def _get_camera_status(
    videos: pa.Table, events: pa.Table, drift_scorer: str, baseline: dict[str, Any] | None
) -> CameraStatus:
    """Measure drift with one scorer: adding a second for a few nights is no camera change."""
    scorers = sorted(events["scorer"].unique().to_pylist())
    drift_scorers = [drift_scorer] if drift_scorer in scorers else scorers[:1]
    drift_events = filter_by_values(events, "scorer", drift_scorers)
    alarm_counts = np.bincount(
        pc.index_in(drift_events["video"], videos["video"]).to_numpy(),
        count_alarms(drift_events["end_s"].to_numpy() - drift_events["start_s"].to_numpy()),
        len(videos),
    )
    starts, duration_s = videos["start_utc"], videos["duration_s"].fill_null(0).to_numpy()
    return CameraStatus(
        videos=len(videos),
        hours=float(duration_s.sum()) / 3600,
        latest_utc=pc.max(starts.filter(_match_plausible_starts(videos)) or starts).as_py(),
        events=len(events),
        baseline=baseline,
        **compute_alarm_drift(to_epoch_seconds(starts), duration_s, alarm_counts),
    )


def _match_plausible_starts(videos: pa.Table) -> list[bool]:
    return list(map(is_plausible_timestamp, to_epoch_seconds(videos["start_utc"]).tolist()))
