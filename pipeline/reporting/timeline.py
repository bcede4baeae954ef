"""An SVG strip of each camera's footage, gaps and events, whose size is bounded."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pipeline.common.clock import DAY_S
from pipeline.reporting.video_states import VIDEO_STATES
from pipeline.tables.reader import filter_by_values, to_epoch_seconds

_WIDTH, _MIN_BAND_WIDTH, _MIN_GAP_WIDTH = 1000, 3, 0.5  # in SVG user units
_MIN_SOLID_FRACTION = 0.95  # a band with less footage, in gaps too narrow to draw, is drawn pale
_GAP_TOLERANCE_S = 2.0  # file names have whole seconds, so adjacent files may seem this far apart
_EVENT_COLUMN_COUNT = 250
_MAX_TICKS = 8
_TICK_STEPS_S = (1, 5, 15, 60, 300, 900, 1800, *(3600 * h for h in (1, 2, 3, 6, 12, 24, 48, 168)))

Spans = tuple[NDArray[Any], NDArray[Any]]  # starts and ends


@dataclass(frozen=True)
class TimelineStrip:
    """One camera's row of the timeline."""

    camera: str
    bands: dict[str, str]  # SVG paths, by CSS class
    event_path: str  # an SVG path
    footage_s: float
    gap_count: int  # between its first and last footage
    event_count: int
    states: set[str]  # of its videos


@dataclass(frozen=True)
class Timeline:
    """The strips of all cameras, on one time axis."""

    start: datetime
    end: datetime
    ticks: list[tuple[float, str]]  # percent of the width, and label
    strips: list[TimelineStrip]


def build_timeline(
    cameras: Iterable[str], videos: pa.Table, events: pa.Table, zone: ZoneInfo
) -> Timeline | None:
    """Return None if `videos`, which has the columns of `list_video_states`, is empty."""
    if not len(videos):
        return None
    videos = videos.select(["camera", "state", "start_utc", "duration_s"])
    events = events.select(["camera", "start_utc", "score"])
    starts, ends = _get_spans(videos)
    margin_s = max(1, (ends.max() - starts.min()) / 100)
    window = starts.min() - margin_s, ends.max() + margin_s
    strips = []
    for camera in cameras:
        camera_videos = filter_by_values(videos, "camera", [camera])
        camera_events = filter_by_values(events, "camera", [camera])
        strips.append(_build_strip(camera, camera_videos, camera_events, window))
    start, end = (datetime.fromtimestamp(time, zone) for time in (starts.min(), ends.max()))
    return Timeline(start, end, _compute_ticks(window, zone), strips)


def _build_strip(
    camera: str, videos: pa.Table, events: pa.Table, window: tuple[float, float]
) -> TimelineStrip:
    def to_x(timestamps: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(np.interp(timestamps, window, (0, _WIDTH)))

    def merge_footage(states: set[str]) -> Spans:
        return _merge_spans(_get_spans(filter_by_values(videos, "state", states)), _GAP_TOLERANCE_S)

    bands = {}
    for state in VIDEO_STATES:
        starts, ends = map(to_x, merge_footage({state}))
        lefts, rights = _merge_spans((starts, ends), _MIN_GAP_WIDTH)
        band_indices = np.searchsorted(lefts, starts, "right") - 1
        filled_widths = np.bincount(band_indices, ends - starts, len(lefts))
        is_patchy = filled_widths < _MIN_SOLID_FRACTION * (rights - lefts)
        bands[f"{state} patchy"] = _format_band_path(lefts[is_patchy], rights[is_patchy])
        bands[state] = _format_band_path(lefts[~is_patchy], rights[~is_patchy])
    event_xs = to_x(to_epoch_seconds(events["start_utc"]))
    starts, ends = merge_footage(set(VIDEO_STATES) - {"failed"})
    return TimelineStrip(
        camera=camera,
        bands=bands,
        event_path=_format_event_path(event_xs, events["score"].to_numpy()),
        footage_s=float((ends - starts).sum()),
        gap_count=max(0, len(starts) - 1),
        event_count=len(events),
        states=set(videos["state"].unique().to_pylist()),
    )


def _format_band_path(lefts: NDArray[Any], rights: NDArray[Any]) -> str:
    widths = np.maximum(rights - lefts, _MIN_BAND_WIDTH)
    return "".join(f"M{left:.1f} 0h{width:.1f}" for left, width in zip(lefts, widths, strict=True))


def _format_event_path(xs: NDArray[Any], scores: NDArray[Any]) -> str:
    """Draw the highest-scoring event of each column, as a line whose height shows its score."""
    order = np.argsort(-scores, kind="stable")
    _, top_indices = np.unique(xs[order] // (_WIDTH / _EVENT_COLUMN_COUNT), return_index=True)
    return "".join(f"M{xs[i]:.1f} 0v{-2 - 14 * scores[i]:.0f}" for i in order[top_indices])


def _get_spans(videos: pa.Table) -> Spans:
    starts = to_epoch_seconds(videos["start_utc"])
    return starts, starts + videos["duration_s"].fill_null(0).to_numpy()


def _merge_spans(spans: Spans, max_gap: float) -> Spans:
    order = np.argsort(spans[0])
    starts, ends = spans[0][order], np.maximum.accumulate(spans[1][order])
    if not len(starts):
        return starts, ends
    is_gap = starts[1:] - ends[:-1] > max_gap
    return starts[np.append(True, is_gap)], ends[np.append(is_gap, True)]


def _compute_ticks(window: tuple[float, float], zone: ZoneInfo) -> list[tuple[float, str]]:
    """Return ticks at round local times."""
    duration_s = window[1] - window[0]
    min_step_s = duration_s / _MAX_TICKS
    whole_days_s = -(-min_step_s // DAY_S) * DAY_S
    step_s = next((step for step in _TICK_STEPS_S if step >= min_step_s), whole_days_s)
    start = datetime.fromtimestamp(window[0], zone)
    midnight = start.replace(hour=0, minute=0, second=0, microsecond=0)
    first_index = int((start - midnight).total_seconds() // step_s)
    labels = {}
    for index in range(first_index, first_index + _MAX_TICKS + 3):
        timestamp = (midnight + timedelta(seconds=index * step_s)).timestamp()
        local_time = datetime.fromtimestamp(timestamp, zone)
        label = f"{local_time:%H:%M:%S}" if step_s < 60 else f"{local_time:%H:%M}"
        if 0 <= (percent := 100 * (timestamp - window[0]) / duration_s) <= 100:
            labels[round(percent, 2)] = f"{local_time:%Y-%m-%d}" if label == "00:00" else label
    return list(labels.items())
