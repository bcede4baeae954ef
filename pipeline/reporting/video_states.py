"""What an absence of events means for each video. Only "ok" supports an all-clear."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from pipeline.tables.reader import TableReader, match_values
from pipeline.tables.schemas import get_shard_name
from storage.store.layout import Store

VIDEO_STATES = ("ok", "partial", "uncalibrated", "dead", "unscored", "failed")  # in drawing order
_MIN_DEAD_FRACTION = 0.5  # of a video's duration


def list_video_states(reader: TableReader, scorers: Sequence[str]) -> pa.Table:
    """Return the selected rows of `videos` and the unpublished videos, with a `state` column."""
    unpublished = _list_unpublished_videos(reader)
    videos = pa.concat_tables([reader.selected_video_table, unpublished]).combine_chunks()
    is_scored = match_values(videos, "video", reader.list_scored_videos(scorers))
    dead_s, duration_s = (videos[name].fill_null(0).to_numpy() for name in ("dead_s", "duration_s"))
    conditions = {  # the first that holds decides
        "failed": match_values(videos, "status", ["failed"]),
        "unscored": match_values(videos, "status", ["pending"]) | ~is_scored,
        "dead": dead_s > _MIN_DEAD_FRACTION * duration_s,
        "uncalibrated": match_values(videos, "camera", list_uncalibrated_cameras(reader.store)),
        "partial": match_values(videos, "status", ["partial"]),
    }
    state_indices = [VIDEO_STATES.index(state) for state in conditions]
    indices = np.select(list(conditions.values()), state_indices, VIDEO_STATES.index("ok"))
    return videos.append_column("state", pa.array(VIDEO_STATES).take(indices))


def list_uncalibrated_cameras(store: Store) -> list[str]:
    """Return the cameras that have too little footage for a baseline."""
    baselines = store.read_manifest().baseline_states
    return sorted(name for name, row in baselines.items() if row["state"] == "too little footage")


def _list_unpublished_videos(reader: TableReader) -> pa.Table:
    """Return the selected videos that are only in the inventory, as rows of `videos`."""
    published_videos = reader.all_video_table["video"].combine_chunks()
    rows = [
        {
            "video": record.video,
            "camera": record.camera,
            "content": record.content or None,
            "status": "pending",
            "has_footage": record.has_footage,
            "duration_s": record.expected_duration_s,
            "start_utc": round(record.start * 1e6),
            "shard": get_shard_name(record),
        }
        for record in reader.inventory.find_records(published_videos, invert=True)
        if reader.selector.matches(record.video, record.camera, record.start)
    ]
    return pa.Table.from_pylist(rows, reader.all_video_table.schema)
