"""Features of different numeric precision in one store."""

import json
from collections import OrderedDict

import h5py
import pytest
from street import write_scene_video

from pipeline.planning.baseline_periods import index_baseline_lists
from stages.core.device import Hardware
from storage.store.layout import Store


@pytest.fixture
def run_with_precision(project, monkeypatch):
    """Return a function that calls `action` with models that report `precision`."""

    def call_action(precision, action=project.run):
        monkeypatch.setattr(Hardware, "get_precision", lambda self, is_quantizable: precision)
        monkeypatch.setattr("pipeline.execution.stage_loader._loaded", OrderedDict())
        return action()

    return call_action


def add_night(project, day):
    write_scene_video(
        project.archive / f"gate/2026-03-0{day}_22-00-00.mp4", seconds=61, first_s=day, fps=2
    )


def get_baselines(project, stage):
    """Return, by video, the videos that its `combined` scores have `stage` fitted on."""
    baseline_lists = index_baseline_lists(Store(project.store))
    videos = {row["content"]: row["video"][13:15] for row in project.table("videos")}
    baselines = {}
    for row in project.table("scores"):
        if row["scorer"] == "combined":
            recipe = json.loads(
                (project.store / f"cache/combined/{row['recipe']}/recipe.json").read_text()
            )
            baselines[videos[row["content"]]] = sorted(
                videos[c] for c in baseline_lists[recipe[f"{stage}.baseline"]]
            )
    return baselines


@pytest.mark.slow
def test_video_is_compared_only_with_baseline_of_same_precision(project, run_with_precision):
    add_night(project, 1)
    run_with_precision("int8")
    first_night_scores = project.table("scores")
    add_night(project, 2)
    run_with_precision("float32")
    precisions = []
    for path in project.files("cache/embeddings/*/*.h5") | project.files("cache/cells/*/*.h5"):
        with h5py.File(path) as file:
            precisions.append(json.loads(file.attrs["nightsift"])["precision"])
    assert sorted(precisions) == ["float32", "float32", "int8", "int8"]
    for stage in ("thresholds", "calibration"):
        assert get_baselines(project, stage) == {"01": ["01"], "02": ["02"]}
    assert get_baselines(project, "usual_motion")["02"] == ["01", "02"]  # motion has no precision
    assert project.table("scores")[: len(first_night_scores)] == first_night_scores
    assert not any(run_with_precision("float32")["computed"].values())
    assert not any(run_with_precision("int8", project.rescore)["computed"].values())
