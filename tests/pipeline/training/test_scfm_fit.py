import numpy as np
import pyarrow.parquet as pq
import pytest

from pipeline.labels.marks import MarkStore
from pipeline.tables.reader import TableReader, list_top_events
from stages.methods.dual_consistency.method import SnippetTargetFeatures
from storage.errors import UsageError


def mark_event(project, video, verdict, **changes):
    reader = TableReader(project.get_context())
    events = list_top_events(project.get_context(), None, 0).model_dump()["events"]
    event = next(event for event in events if event["video"] == video)
    MarkStore(reader.store).set_verdict(event | changes, reader.get_time_range, verdict)
    return event


@pytest.mark.slow
def test_confirmed_detections_change_the_ranking_threshold_and_no_score(rules_project):
    project = rules_project
    project.add("gate/a.mp4", "gate/b.mp4", "gate/c.mp4", "door/d.mp4")
    project.run()
    with pytest.raises(UsageError, match="marked true"):
        project.train("", method="scfm", name=None)
    rule = mark_event(project, "gate/a.mp4", "true")["label"]
    events = [
        mark_event(project, video, "true", label=rule) for video in ("gate/a.mp4", "gate/b.mp4")
    ]
    mark_event(project, "gate/c.mp4", "false")
    confirmed_keys = [(event["video"], event["box_frame"], rule) for event in events]
    rows = project.table("detections")
    mean = np.mean(
        [r["confidence"] for r in rows if (r["video"], r["frame"], r["rule"]) in confirmed_keys]
    )
    scores = [row["score"] for row in project.table("scores")]

    [confirmed] = project.train("", method="scfm", name=None)["confirmed"]
    threshold = pytest.approx(mean, abs=1e-6)
    assert confirmed == {"camera": "gate", "rule": rule, "detections": 2, "threshold": threshold}
    assert project.rescore()["computed"]["thresholds"] == 1
    assert [row["score"] for row in project.table("scores")] == scores
    tables = [
        pq.read_table(path).to_pylist() for path in project.files("cache/thresholds/*/*.parquet")
    ]
    changed_rows = [row for rows in tables for row in rows if row["ranking"] != row["threshold"]]
    assert [(row["rule"], row["ranking"]) for row in changed_rows] == [(rule, threshold)]
    mark_event(project, "gate/c.mp4", "true")
    assert not any(project.rescore()["computed"].values())


def test_ranking_thresholds_select_the_target():
    crops = {"frame_confidence": np.array([[0.2, 0.1]]), "frame_count": np.array([1])}
    crops |= {"frame_features": np.array([[[0.0], [1.0]]])}
    thresholds = {"threshold": np.array([0.1, 0.1]), "ranking": np.array([0.4, 0.1])}
    inputs = {"embeddings": {"snippet": np.zeros((1, 2))}, "crops": crops, "thresholds": thresholds}
    rows = SnippetTargetFeatures(inputs, 1).read(slice(0, 1))
    assert (rows["targets"].item(), rows["log_z"].item()) == (1, 0)
