import shutil

import pytest

from stages.models.owlvit import OwlVit
from storage.errors import UsageError

THREE_RULES = "rules.prompts=[bicycle,car,dog]"


@pytest.fixture
def project(rules_project):
    rules_project.add("gate/a.mp4", "gate/b.mp4", "yard/c.mp4")
    return rules_project


def list_detections(project, rule):
    columns = ("video", "frame", "confidence", "x0", "y0", "x1", "y1")
    return [[row[c] for c in columns] for row in project.table("detections") if row["rule"] == rule]


def test_rules_publish_detections_scores_and_events_with_boxes(project):
    summary = project.run()
    assert summary["computed"] == {
        "cells": 3,
        "detections": 3,
        "thresholds": 2,
        "rules": 3,
        "events": 3,
    }
    assert summary["decoded"] == 3
    detections = project.table("detections", "gate/a.mp4")
    assert [(row["frame"], row["time_s"], row["rule"]) for row in detections] == [
        (frame, frame / 10, rule) for frame in (8, 24, 36) for rule in ("bicycle", "car")
    ]
    assert all(0 <= r["x0"] < r["x1"] <= 160 and 0 <= r["y0"] < r["y1"] <= 96 for r in detections)
    [event] = project.table("events", "gate/a.mp4")
    [source] = [
        r for r in detections if (r["frame"], r["rule"]) == (event["box_frame"], event["label"])
    ]
    assert [event[c] for c in ("x0", "y0", "x1", "y1")] == [
        source[c] for c in ("x0", "y0", "x1", "y1")
    ]
    assert not any(project.run()["computed"].values())


def test_score_is_highest_ratio_of_confidence_to_threshold(project):
    project.run("scfm.thresholds={bicycle=0.5,car=0.25}")
    rows = project.table("detections", "gate/a.mp4")
    ratios = [
        max(b["confidence"] / 0.5, c["confidence"] / 0.25)
        for b, c in zip(rows[::2], rows[1::2], strict=True)
    ]
    scores = [row["score"] for row in project.table("scores", "gate/a.mp4")]
    assert scores == pytest.approx([ratio / (1 + ratio) for ratio in ratios])


@pytest.mark.slow
def test_rule_added_without_footage_matches_rule_present_from_start(project, tmp_path):
    project.run(THREE_RULES)
    expected = project.tables(), list_detections(project, "dog"), list_detections(project, "car")
    project.store = tmp_path / "second"
    project.run("rules.prompts=car")
    assert list_detections(project, "car") == expected[2]
    shutil.rmtree(project.archive)
    summary = project.rescore(THREE_RULES)
    assert (summary["decoded"], summary["computed"]["cells"], summary["outdated"]) == (0, 0, 0)
    assert (
        project.tables(),
        list_detections(project, "dog"),
        list_detections(project, "car"),
    ) == expected
    assert not any(project.rescore("rules.prompts=[dog,car,bicycle]")["computed"].values())


def test_camera_rules_do_not_affect_other_cameras(project):
    project.run()
    summary = project.run("cameras.yard.rules.prompts=person", "cameras.yrad.timezone=UTC")
    assert summary["computed"] == {
        "cells": 0,
        "detections": 1,
        "thresholds": 1,
        "rules": 1,
        "events": 1,
    }
    assert summary["unseen_cameras"] == ["yrad"]
    rules = {(row["camera"], row["rule"]) for row in project.table("detections")}
    assert rules == {("gate", "bicycle"), ("gate", "car"), ("yard", "person")}


def test_new_video_leaves_existing_scores_fresh(project):
    project.run()
    before = project.table("scores", "gate/a.mp4")
    project.add("gate/new.mp4")
    assert {item["videos"] for item in project.plan()["stale"]} == {1}
    computed = project.run()["computed"]
    assert (computed["thresholds"], computed["rules"]) == (0, 1)
    assert project.table("scores", "gate/a.mp4") == before


@pytest.mark.slow
def test_selected_baseline_applies_to_partial_run(project):
    project.run()
    project.add("gate/normal.mp4")
    project.run(match=["gate/normal.mp4"])
    computed = project.run("baseline.match=*/normal.mp4")["computed"]
    assert (computed["thresholds"], computed["rules"]) == (1, 3)
    computed = project.rescore(THREE_RULES, match=["gate/normal.mp4"])["computed"]
    assert (computed["detections"], computed["rules"]) == (3, 1)
    with pytest.raises(UsageError, match="select no video"):
        project.run("baseline.match=nothing")


@pytest.mark.slow
def test_baseline_without_features_for_new_detector_is_replaced(project):
    project.run()
    shutil.rmtree(project.archive / "gate")
    project.add("gate/new.mp4")
    assert project.run("detector.side=48")["outdated"] == 2
    assert project.table("scores", "gate/new.mp4")


@pytest.mark.slow
def test_failed_video_or_corrupt_thresholds_do_not_block_camera(project):
    (project.archive / "gate/bad.mp4").write_text("no")
    summary = project.run()
    assert (summary["failed_now"], summary["computed"]["rules"]) == (1, 3)
    for path in project.files("cache/thresholds/*/*.parquet"):
        path.write_bytes(b"")
    project.add("gate/new.mp4")
    assert project.run()["outdated"] == 0
    assert project.table("scores", "gate/new.mp4")


def test_regenerating_detections_refits_and_rescores(project):
    project.run()
    before = project.tables()
    computed = project.regenerate("detections")["computed"]
    assert computed == {"cells": 0, "detections": 3, "thresholds": 2, "rules": 3, "events": 3}
    assert project.tables() == before


@pytest.mark.slow
def test_training_after_rules_extracts_no_frame_twice(project, monkeypatch):
    batch_sizes, extract_features = [], OwlVit.extract_features
    monkeypatch.setattr(
        OwlVit,
        "extract_features",
        lambda self, rgb: batch_sizes.append(len(rgb)) or extract_features(self, rgb),
    )
    project.run()
    assert sum(batch_sizes) == 9
    project.train("video,label\ngate/a.mp4,normal\ngate/b.mp4,theft\nyard/c.mp4,normal")
    assert sum(batch_sizes) == 27


@pytest.mark.slow
def test_mdetr_uses_same_stages_and_queries_each_rule_independently(project, tiny_mdetr):
    mdetr = f"detector.model={tiny_mdetr}"
    project.run(mdetr)
    car = list_detections(project, "car")
    assert car != list_detections(project, "bicycle")
    assert project.run(mdetr, THREE_RULES)["computed"]["cells"] == 3
    assert list_detections(project, "car") == car


@pytest.mark.parametrize("override", ["thresholds={bicyle=0.5}", "confirmed={BICYCLE=0.5}"])
def test_threshold_for_misspelled_rule_is_rejected(project, override):
    with pytest.raises(UsageError, match=r"not a rule\. Did you mean 'bicycle'"):
        project.run(f"scfm.{override}")
    assert not project.store.exists()


def test_threshold_is_accepted_for_removed_or_camera_rule(project):
    camera_rules = "cameras.yard.rules.prompts=[cart]"
    summary = project.run(camera_rules, "scfm.thresholds={dog=0.5,cart=0.5,tricycle=0.5}")
    assert summary["videos"]["processed"] == summary["videos"]["total"] > 0
