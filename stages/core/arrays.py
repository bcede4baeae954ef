"""The array layout of pixel stages.

An array has one row per snippet or, if its name starts with "frame", one row per frame that the
stage processed. `frame_count` holds the number of frame rows of each snippet. `reused` is true
where a snippet's rows were copied from an earlier snippet because the image did not change.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stages.core.types import FrameBatch, Snippet, View

ArrayRows = Mapping[str, NDArray[Any]]
SnippetInputs = Mapping[str, ArrayRows]  # by stage: its rows for one snippet
Columns = Mapping[str, Any]  # stored arrays by name; slice one to read it

COMPUTED_FLAG_ROW = {"reused": np.array([False])}
REUSED_FLAG_ROW = {"reused": np.array([True])}
_BLOCK_SNIPPETS = 128


def build_frame_rows(index: NDArray[np.int64], time_s: NDArray[np.float64]) -> ArrayRows:
    """Return the `frame_count`, `frame_index` and `frame_time_s` rows of one snippet."""
    count = np.array([len(index)], np.int16)
    return {"frame_count": count, "frame_index": index, "frame_time_s": time_s}


def concatenate_rows(parts: Sequence[ArrayRows]) -> dict[str, NDArray[Any]]:
    """Return each array of `parts`, concatenated. All parts have the same names."""
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def repeat_rows(
    rows: ArrayRows, source_frames: FrameBatch, snippet: Snippet, view: View
) -> ArrayRows:
    """Return the `rows` computed from `source_frames`, with the frames and times of `snippet`."""
    repeated = {**rows, **snippet.span_row(), **REUSED_FLAG_ROW}
    if "frame_index" in rows:
        frames = snippet.views[view]
        indices = np.searchsorted(source_frames.index, rows["frame_index"])
        repeated |= build_frame_rows(frames.index[indices], frames.time_s[indices])
    return repeated


def compute_reused_mask(start_frames: Any, inputs: Iterable[Columns]) -> NDArray[np.bool_]:
    """Return, for each row of a scorer, whether it is derived from a reused snippet."""
    reused = np.zeros(len(start_frames), bool)
    for columns in inputs:
        if "reused" in columns and len(columns["reused"]):
            rows = np.searchsorted(columns["start_frame"][:], start_frames, "right") - 1
            reused |= columns["reused"][:][rows]
    return reused


def compute_frame_offsets(columns: Columns) -> NDArray[np.int64]:
    """Return the index of each snippet's first frame row, followed by the number of frame rows."""
    return np.concatenate([[0], np.cumsum(columns["frame_count"][:], dtype=np.int64)])


def compute_frame_spans(columns: Columns) -> dict[str, NDArray[Any]]:
    """Return the span columns of each frame row, which ends at the next one or at a gap."""
    start_s, end_s = columns["start_s"][:], columns["end_s"][:]
    before_gaps = np.flatnonzero(np.append(start_s[1:] > end_s[:-1], True))
    snippet_indices = np.arange(len(start_s)).repeat(columns["frame_count"][:])
    run_ends = before_gaps[np.searchsorted(before_gaps, snippet_indices)]
    spans = {}
    for unit, name in (("frame", "frame_index"), ("s", "frame_time_s")):
        starts, limits = columns[name][:], columns[f"end_{unit}"][:][run_ends]
        spans[f"start_{unit}"] = starts
        spans[f"end_{unit}"] = np.minimum(np.append(starts[1:], limits[-1]), limits)
    return spans


def compute_covered_duration_s(columns: Columns) -> float:
    """Return the total duration of the rows' spans."""
    return round(float((columns["end_s"][:] - columns["start_s"][:]).sum()), 3)


def iter_blocks(
    columns: Columns, names: Iterable[str] | None = None, size: int = _BLOCK_SNIPPETS
) -> Iterator[ArrayRows]:
    """Yield the rows of the arrays `names`, `size` snippets at a time."""
    offsets = compute_frame_offsets(columns)
    requested_names = {"frame_count", *(columns if names is None else names)}
    snippet_count = len(offsets) - 1
    for start in range(0, snippet_count, size):
        end = min(start + size, snippet_count)
        frames = slice(offsets[start], offsets[end])
        yield {
            name: columns[name][frames if _has_frame_rows(name) else slice(start, end)]
            for name in requested_names
        }


def _has_frame_rows(name: str) -> bool:
    return name.startswith("frame") and name != "frame_count"
