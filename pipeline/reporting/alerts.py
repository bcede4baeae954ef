"""The reasons, shown at the top of a page, why its events may be incomplete."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple
from zoneinfo import ZoneInfo

import pyarrow as pa

from pipeline.common.formatting import format_count, format_duration
from pipeline.monitoring.run_table import list_recent_runs
from pipeline.reporting.rendering import format_local_time
from pipeline.tables.reader import filter_by_values
from storage.store.layout import Store

_MAX_SEARCHED_RUNS = 100
_MAX_NAMED_CAMERAS = 10


class Alert(NamedTuple):
    """One message at the top of a page."""

    level: Literal["error", "warning"]
    text: str


def list_run_alerts(store: Store, zone: ZoneInfo) -> list[Alert]:
    """Return the alerts of the latest flow, and of the latest `run`: only it finds new footage."""
    runs = list_recent_runs(store, _MAX_SEARCHED_RUNS)
    latest = runs[:1] + [run for run in runs if run["flow"] == "run"][:1]
    distinct_runs = {run["run_id"]: run for run in latest}.values()
    alerts = [alert for run in distinct_runs for alert in _iter_run_alerts(run, zone)]
    # A later run on another archive says nothing of this one.
    errors = store.read_manifest().archive_faults.values()
    new_errors = [error for error in errors if not any(error in alert.text for alert in alerts)]
    return alerts + [Alert("error", f"When it was last listed, {error}") for error in new_errors]


def iter_footage_alerts(videos: pa.Table, scorers: Sequence[str]) -> Iterator[Alert]:
    """Yield the alerts on `videos`, which has the columns of `list_video_states`."""
    if failed := filter_by_values(videos, "state", ["failed"]):
        yield Alert("error", f"{_format_videos(len(failed))} failed.")
    unscored = filter_by_values(videos, "state", ["unscored"])
    if pending := filter_by_values(unscored, "status", ["pending"]):
        yield Alert("warning", f"{_format_videos(len(pending))} not scored yet.")
    if other_count := len(unscored) - len(pending):
        names = ", ".join(scorers)
        yield Alert("warning", f"{_format_videos(other_count)} not searched for events by {names}.")
    if (dead_s := sum_seconds(videos, "dead_s")) >= 1:
        cameras = videos["camera"].filter(videos["dead_s"].fill_null(0).to_numpy() > 0)
        duration, names = format_duration(dead_s), _format_cameras(cameras.to_pylist())
        yield Alert("warning", f"{duration} of footage is black or frozen: {names}.")
    if uncalibrated := filter_by_values(videos, "state", ["uncalibrated"]):
        names = _format_cameras(uncalibrated["camera"].to_pylist())
        yield Alert("warning", f"Too little footage for a baseline, so not calibrated: {names}.")
    if partial := filter_by_values(videos, "status", ["partial"]):
        yield Alert("warning", f"{_format_videos(len(partial))} damaged, and scored in part.")


def sum_seconds(videos: pa.Table, column: str) -> float:
    """Return the sum of `column`, counting nulls as 0."""
    return float(videos[column].fill_null(0).to_numpy().sum())


def _iter_run_alerts(run: dict[str, Any], zone: ZoneInfo) -> Iterator[Alert]:
    subject = f"The {run['flow']} of {format_local_time(run['started_utc'], zone)}"
    if run["status"] == "failed":
        yield Alert("error", f"{subject} failed: {run['error']}")
    elif run["status"] == "running":
        yield Alert("warning", f"{subject} has not finished: it is running, or was killed.")
    elif run["status"] in ("killed", "stopped"):
        yield Alert("error", f"{subject} was {run['status']} before it finished.")
    if run["failed_now"]:
        yield Alert("error", f"{subject} could not read {_format_videos(run['failed_now'])}.")
    if run["silent_cameras"]:
        yield Alert("error", f"Cameras gone silent: {_format_cameras(run['silent_cameras'])}.")
    if run["postponed"]:
        yield Alert("warning", f"{subject} postponed {_format_videos(run['postponed'])}.")


def _format_videos(count: int) -> str:
    return format_count(count, "video")


def _format_cameras(cameras: Iterable[str]) -> str:
    names = sorted(set(cameras))
    omitted_count = len(names) - _MAX_NAMED_CAMERAS
    suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
    return ", ".join(names[:_MAX_NAMED_CAMERAS]) + suffix
