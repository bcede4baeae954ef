"""The scores in and around an event, with its boxes and the time of its peak."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from pipeline.labels.marks import EventRow
from pipeline.tables.reader import Row, TableReader
from pipeline.tables.schemas import get_scores_table
from stages.core.arrays import concatenate_rows
from stages.core.schemas import BOX_COLUMNS
from stages.scoring.events import EventSettings

_COLUMNS = ["start_frame", "end_frame", "start_s", "end_s", "score", *BOX_COLUMNS]
_MIN_CONTEXT_S = 15
_MAX_BOX_AREA = 0.98  # as a fraction of the frame: a larger box localizes nothing

NormalizedBox = tuple[float, float, float, float]  # x0, y0, x1, y1 as fractions of the frame


def normalize_box(pixel_box: list[Any], video: Row) -> NormalizedBox | None:
    """Return the box as fractions of the frame; None if it is empty or covers the frame."""
    frame_size = [video["width"] or np.nan, video["height"] or np.nan]
    x0, y0, x1, y1 = (np.array(pixel_box, float) / (frame_size * 2)).clip(0, 1).tolist()
    return (x0, y0, x1, y1) if 0 < (x1 - x0) * (y1 - y0) < _MAX_BOX_AREA else None


@dataclass
class EventScores:
    """One event's score rows. Seconds count from the start of the event's first file."""

    reader: TableReader
    event: EventRow

    @cached_property
    def offsets_s(self) -> dict[str, float]:
        """The start of each of the event's videos."""
        ranges = self.reader.list_time_ranges(self.event)
        return {time_range.video: time_range.start - ranges[0].start for time_range in ranges}

    @cached_property
    def rows(self) -> dict[str, NDArray[Any]]:
        """The score columns of the event and of as much context on each side, within its videos."""
        context_s = max(_MIN_CONTEXT_S, self.event["end_s"] - self.event["start_s"])
        span = self.event["start_s"] - context_s, self.event["end_s"] + context_s
        return concatenate_rows([self._read_rows(video, *span) for video in self.offsets_s])

    def find_peak_s(self) -> float:
        """Return the time of the event's box frame; without one, the middle of its best row."""
        rows, event = self.rows, self.event
        indices = np.flatnonzero(self._is_in_event & (rows["video"] == event["box_video"]))
        if not len(indices):
            return float(event.get("peak_s", event["start_s"]))
        if (frame := event["box_frame"]) is None:
            index, fraction = indices[rows["score"][indices].argmax()], 0.5
        else:
            index = indices[(rows["start_frame"][indices][1:] <= frame).sum()]
            start_frame, end_frame = rows["start_frame"][index], rows["end_frame"][index]
            fraction = np.clip((frame + 0.5 - start_frame) / max(1, end_frame - start_frame), 0, 1)
        start_s, end_s = rows["start_s"][index], rows["end_s"][index]
        return float(start_s + fraction * (end_s - start_s))

    def get_box_at(self, time_s: float, video: Row) -> NormalizedBox | None:
        """Return the box at `time_s`; None below the threshold, as between an event's peaks."""
        index = np.searchsorted(self.rows["start_s"], time_s + 1e-4) - 1
        if index < 0 or not self._is_above_threshold[index] or time_s >= self.rows["end_s"][index]:
            return None
        return normalize_box([self.rows[name][index] for name in BOX_COLUMNS], video)

    @cached_property
    def _is_above_threshold(self) -> NDArray[np.bool_]:
        threshold = cast(EventSettings, self.reader.settings.get_section("events")).threshold
        event_scores = self.rows["score"][self._is_in_event]
        # The first and last rows reached the threshold that applied when the event was found.
        threshold = min([threshold, *event_scores[:1], *event_scores[-1:]])
        return np.asarray(self._is_in_event & (self.rows["score"] >= threshold))

    @cached_property
    def _is_in_event(self) -> NDArray[np.bool_]:
        middle_s = (self.rows["start_s"] + self.rows["end_s"]) / 2
        return np.asarray((middle_s > self.event["start_s"]) & (middle_s < self.event["end_s"]))

    def _read_rows(self, video: str, start_s: float, end_s: float) -> dict[str, NDArray[Any]]:
        offset_s, shard = self.offsets_s[video], self.reader.get_video(video)["shard"]
        filters = [
            ("video", "=", video),
            ("scorer", "=", self.event["scorer"]),
            ("end_s", ">", start_s - offset_s),
            ("start_s", "<", end_s - offset_s),
        ]
        rows = get_scores_table(self.reader.store).select_rows(shard, _COLUMNS, filters)
        columns = {name: rows[name].to_numpy() for name in _COLUMNS}
        times = {name: columns[name] + offset_s for name in ("start_s", "end_s")}
        return columns | times | {"video": np.full(len(rows), video, object)}
