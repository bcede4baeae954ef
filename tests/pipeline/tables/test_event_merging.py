import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from pipeline.inventory.record import OutputReference, VideoRecord
from pipeline.tables.event_merging import (
    EventBoundaries,
    EventContinuation,
    find_continuations,
    merge_continued_events,
)
from stages.core.schemas import SCORES_SCHEMA
from stages.scoring.events import EventSettings, find_events
from storage.store.layout import Store

SLOT = "events/text"


def find_merged_events(files, settings):
    """Return the (start, end, score) of each event. A file is a list of scores, one per second."""
    records, tables, start = [], {}, 0
    for scores in files:
        rows, video = np.arange(len(scores)), str(start)
        spans = {"start_frame": rows, "end_frame": rows + 1, "start_s": rows, "end_s": rows + 1}
        columns = find_events(settings, {"scores": spans | {"score": np.array(scores)}})
        table = tables[video] = pa.Table.from_pylist(pa.table(columns).to_pylist(), SCORES_SCHEMA)
        span = [int(columns["start_s"][0]), int(columns["end_s"][-1])] if table else [0, 0]
        boundaries = str([len(table), *span, settings.merge_gap_s, settings.min_duration_s])
        results = {SLOT: OutputReference("events", "key", "1", boundaries)}
        fields = {"named_start": start, "header_duration_s": len(scores), "results": results}
        records.append(VideoRecord(video, 1, 0, 0, **fields))
        start += len(scores)
    continuations, events = find_continuations(reversed(records)), []
    for record in records:
        continuation = continuations.get((record.video, SLOT), EventContinuation())
        boundaries = EventBoundaries.from_reference(record.results[SLOT])
        following = [tables[follower.video] for follower in continuation.following_records]
        merged = merge_continued_events(
            record, tables[record.video], continuation, following, boundaries
        )
        events += [
            (record.start + row["start_s"], record.start + row["end_s"], row["score"])
            for row in merged.to_pylist()
        ]
    return events


@given(
    st.lists(st.lists(st.floats(0, 1), min_size=1, max_size=6), min_size=1, max_size=8),
    st.integers(0, 4),
    st.integers(0, 4),
)
def test_split_files_give_same_events_as_single_file(files, gap_s, min_duration_s):
    settings = EventSettings(merge_gap_s=gap_s, min_duration_s=min_duration_s)
    expected = find_merged_events([[value for values in files for value in values]], settings)
    assert find_merged_events(files, settings) == expected
    assert all(end - start >= min_duration_s for start, end, _ in expected)


def test_late_file_merges_adjacent_events_across_midnight(text_project):
    names = [f"gate/2026-03-0{time}.mp4" for time in ("1_23-59-56", "2_00-00-00", "2_00-00-04")]
    text_project.add(names[0], names[2], "yard/2026-03-02_00-00-00.mp4")
    text_project.run()
    first, *_ = unmerged = text_project.table("events")
    assert len(unmerged) == 3
    text_project.add(names[1])
    assert text_project.run()["computed"]["events"] == 1
    merged, _ = text_project.table("events")
    assert (merged["event_id"], merged["continues_in"]) == (first["event_id"], names[1:])
    assert (merged["end_s"], merged["end_frame"], merged["end_utc"].second) == (12, 40, 8)
    assert merged["score"] == max(
        r["score"] for r in text_project.table("scores") if r["camera"] == "gate"
    )
    text_project.rescore("events.min_duration_s=10")
    assert [row["video"] for row in text_project.table("events")] == names[:1]
    shards = text_project.files("tables/*/????-??-??.parquet")
    text_project.rescore("events.min_duration_s=10")
    assert text_project.files("tables/*/????-??-??.parquet") == shards


def test_inventory_recovery_keeps_merged_events(text_project):
    text_project.add("gate/2026-03-01_22-00-00.mp4", "gate/2026-03-01_22-00-04.mp4", "yard/a.mp4")
    text_project.run()
    expected = text_project.table("events")
    for path in Store(text_project.store).inventory_copy_paths:
        path.unlink()
    text_project.run(cameras=["yard"])
    assert text_project.table("events") == expected and expected[0]["end_s"] == 8
