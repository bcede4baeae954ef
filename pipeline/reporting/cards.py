"""The template values of one event's card."""

from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from pipeline.labels.marks import EventRow
from pipeline.reporting.event_scores import EventScores, normalize_box
from pipeline.tables.reader import TableReader
from stages.core.schemas import BOX_COLUMNS

_CURVE_WIDTH, _CURVE_HEIGHT = 240, 100  # in SVG user units


@dataclass(frozen=True)
class ScoreCurve:
    """The scores around an event, as SVG geometry."""

    path: str
    event_span: tuple[float, float]  # the x coordinates of the event's start and end


def build_card(reader: TableReader, event: EventRow) -> dict[str, Any]:
    """Return the event's row, with the values that the `render_card` macro also needs."""
    video = reader.get_video(event["box_video"])
    return {
        **event,
        "box": normalize_box([event[name] for name in BOX_COLUMNS], video),
        "size": (video["width"], video["height"]),
        "content_hashes": [time_range.content for time_range in reader.list_time_ranges(event)],
        "zone": reader.settings.get_timezone(event["camera"]),
        "is_time_estimated": video["time_source"] == "modified",
    }


def build_score_curve(scores: EventScores) -> ScoreCurve | None:
    """Return a step curve of each column's highest score. Unscored footage is left empty."""
    rows, event = scores.rows, scores.event
    if not len(rows["score"]):
        return None
    first_s, last_s = rows["start_s"].min(), rows["end_s"].max()
    scale = _CURVE_WIDTH / max(last_s - first_s, 1e-6)
    column_edges_s = first_s + np.arange(_CURVE_WIDTH + 1) / scale
    start_rows = np.searchsorted(np.maximum.accumulate(rows["end_s"]), column_edges_s[:-1], "right")
    end_rows = np.searchsorted(np.maximum.accumulate(rows["start_s"]), column_edges_s[1:])
    column_ys = [
        round(_CURVE_HEIGHT * (1 - rows["score"][start:end].max())) if start < end else None
        for start, end in zip(start_rows, end_rows, strict=True)
    ]
    commands, left, is_open = [], 0, False
    for y, columns in groupby([*column_ys, None]):
        right = left + len(list(columns))
        if y is not None:
            commands.append(f"{'' if is_open else f'M{left} {2 * _CURVE_HEIGHT}'}V{y}H{right}")
        elif is_open:
            commands.append(f"V{2 * _CURVE_HEIGHT}Z")
        left, is_open = right, y is not None
    start_x, end_x = (round((event[name] - first_s) * scale, 1) for name in ("start_s", "end_s"))
    return ScoreCurve("".join(commands), (start_x, end_x))
