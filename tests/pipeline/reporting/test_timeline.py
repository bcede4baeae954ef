from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from pipeline.reporting.timeline import build_timeline
from pipeline.tables.schemas import UTC_TIMESTAMP_TYPE


def test_subpixel_gaps_are_drawn_as_patchy_band():
    starts = pa.array(np.arange(5000) * 600_000_000, UTC_TIMESTAMP_TYPE)
    videos = pa.table({"start_utc": starts, "camera": ["a"] * 5000, "state": ["ok"] * 5000})
    events = videos.append_column("score", pa.repeat(1.0, 5000))
    for duration_s, band, gap_count in ((599.0, "ok", 0), (60.0, "ok patchy", 4999)):
        rows = videos.append_column("duration_s", pa.repeat(duration_s, 5000))
        [strip] = build_timeline(["a"], rows, events, ZoneInfo("Europe/Paris")).strips
        assert ([name for name, path in strip.bands.items() if path], strip.gap_count) == (
            [band],
            gap_count,
        )
