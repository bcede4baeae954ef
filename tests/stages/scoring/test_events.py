from itertools import pairwise

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from stages.scoring.events import EventSettings, find_events


@given(st.lists(st.floats(0, 1), min_size=1), st.floats(0, 1), st.integers(0, 3))
def test_events_are_maximal_runs_of_high_scores(values, threshold, gap):
    rows = np.arange(len(values))
    scores = {"start_frame": rows, "end_frame": rows + 1, "start_s": rows, "end_s": rows + 1}
    scores |= {"score": np.array(values), "label": rows.astype(str)}

    columns = find_events(EventSettings(threshold=threshold, merge_gap_s=gap), {"scores": scores})
    events = list(zip(*(columns[k] for k in ("start_s", "end_s", "score", "label")), strict=True))
    high = {row for row in rows if values[row] >= threshold}
    assert high <= {row for start, end, *_ in events for row in range(start, end)}
    for start, end, score, label in events:
        inside = sorted(high & set(range(start, end)))
        assert (inside[0], inside[-1]) == (start, end - 1)
        assert all(b - a - 1 <= gap for a, b in pairwise(inside))
        assert score == max(values[start:end]) == values[int(label)]
    assert all(b[0] - a[1] > gap for a, b in pairwise(events))
