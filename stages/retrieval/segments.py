"""Non-maximum suppression in time: from a similarity per snippet to disjoint segments.

A segment is the interval around a peak that stays above the midpoint of the peak and the median
similarity. So a van parked for an hour is one segment, and its return is another.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

SEGMENT_MERGE_GAP_S = 30.0  # matches at most this far apart are one segment


@dataclass(frozen=True)
class MatchSegment:
    """The rows from `first_row` to `last_row` inclusive, and the similarity at `peak_row`."""

    similarity: float
    peak_row: int
    first_row: int
    last_row: int


def find_match_segments(
    similarity: NDArray[Any], time_s: NDArray[np.float64]
) -> Iterator[MatchSegment]:
    """Yield segments by descending similarity.

    `time_s` is non-decreasing, and jumps by more than the merge gap between unrelated recordings.
    """
    median, remaining = np.median(similarity), similarity.copy()
    while remaining[peak_row := int(remaining.argmax())] > -np.inf:
        peak = remaining[peak_row]
        matching_rows = np.flatnonzero(remaining >= min(peak, (peak + median) / 2))
        gaps = np.flatnonzero(np.diff(time_s[matching_rows]) > SEGMENT_MERGE_GAP_S) + 1
        edges = np.concatenate([[0], gaps, [len(matching_rows)]])
        end_edge = np.searchsorted(edges, np.searchsorted(matching_rows, peak_row), "right")
        first, last = matching_rows[[edges[end_edge - 1], edges[end_edge] - 1]].tolist()
        yield MatchSegment(float(peak), peak_row, first, last)
        start, end = np.searchsorted(
            time_s, [time_s[first] - SEGMENT_MERGE_GAP_S, time_s[last] + SEGMENT_MERGE_GAP_S]
        )
        remaining[start:end] = -np.inf
