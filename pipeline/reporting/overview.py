"""The top of both pages: alerts, totals, the timeline, runs and failed videos."""

from collections.abc import Iterable, Sequence
from typing import Any
from zoneinfo import ZoneInfo

import pyarrow as pa

from pipeline.monitoring.run_table import list_recent_runs
from pipeline.reporting.alerts import iter_footage_alerts, list_run_alerts, sum_seconds
from pipeline.reporting.timeline import build_timeline
from pipeline.tables.reader import count_videos, filter_by_values, list_problems
from storage.store.layout import Store

_MAX_LISTED_RUNS = 3


def summarize_footage(
    cameras: Iterable[str],
    videos: pa.Table,
    events: pa.Table,
    scorers: Sequence[str],
    zone: ZoneInfo,
) -> dict[str, Any]:
    """Return the totals, alerts and timeline. `videos` has the columns of `list_video_states`."""
    unscored_count = len(filter_by_values(videos, "state", ["unscored"]))
    return {
        "zone": zone,
        "scorers": scorers,
        "alerts": list(iter_footage_alerts(videos, scorers)),
        "videos": count_videos(videos) | {"unscored": unscored_count},
        "footage_s": sum_seconds(videos, "duration_s"),
        "events": len(events),
        "problems": list_problems(videos, "content")[::-1],
        "timeline": build_timeline(cameras, videos, events, zone),
    }


def summarize_runs(store: Store, zone: ZoneInfo) -> dict[str, Any]:
    """Return the latest runs and their alerts."""
    return {
        "zone": zone,
        "alerts": list_run_alerts(store, zone),
        "rows": list_recent_runs(store, _MAX_LISTED_RUNS),
    }
