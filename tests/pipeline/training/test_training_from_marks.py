import numpy as np
import pytest
from colors import GRAY, RED, write_color_video
from project_fixture import ProjectFixture

from pipeline.evaluation.evaluate import evaluate_scorers
from pipeline.graph.model_registry import promote_model
from pipeline.labels.mark_labels import build_normal_truth
from pipeline.labels.marks import MarkStore
from pipeline.tables.inventory_recovery import load_snapshot
from pipeline.tables.reader import TableReader, list_top_events
from storage.errors import UsageError

pytestmark = pytest.mark.slow

FAST_SETTINGS = ("dual_consistency.fusion=snippet", "dual_consistency.context=0", "train.steps=60")


def mark_event(project, video, verdict, **changes):
    reader = TableReader(project.get_context())
    events = list_top_events(project.get_context(), None, 0).model_dump()["events"]
    event = next(event for event in events if event["video"] == video)
    MarkStore(reader.store).set_verdict(event | changes, reader.get_time_range, verdict)
    return event


def list_high_score_starts(project, scorer, video):
    rows = project.table("scores", video)
    return [row["start_s"] for row in rows if row["scorer"] == scorer and row["score"] > 0.5]


@pytest.fixture(scope="module")
def marked_project(tmp_path_factory, tiny_clip):
    """Only one of a.mp4's two red segments is marked."""
    project = ProjectFixture(tmp_path_factory.mktemp("marked"), tiny_clip, scorers=["text"])
    write_color_video(project.archive / "a.mp4", (GRAY, 16), (RED, 8), (GRAY, 16), (RED, 80))
    write_color_video(project.archive / "b.mp4", (GRAY, 40), (RED, 8), (GRAY, 40))
    for index in range(8):
        write_color_video(project.archive / f"n{index}.mp4", (GRAY, 80))
    project.run()
    with pytest.raises(UsageError, match="or marks"):
        project.train("", *FAST_SETTINGS)
    mark_event(project, "a.mp4", "true", start_s=16, end_s=24)
    with pytest.raises(UsageError, match="1 true marks and 0 false"):
        project.train("", *FAST_SETTINGS)
    mark_event(project, "a.mp4", "false", start_s=0, end_s=16)
    mark_event(project, "n0.mp4", "false")
    assert project.train("", *FAST_SETTINGS)["model"]["videos"] == 2
    return project


def test_mark_labels_only_its_own_span(marked_project):
    marked_project.rescore("run.scorers=m")
    assert list_high_score_starts(marked_project, "m", "b.mp4") == [40]


def test_true_marks_are_excluded_from_normal_labels(marked_project):
    context = marked_project.get_context()
    truth = build_normal_truth(context.store, load_snapshot(context).select_records(context))
    assert [label.span for label in truth.videos["a.mp4"].labels] == [(0, 16), (24, np.inf)]
    assert [label.span for label in truth.videos["n0.mp4"].labels] == [(0, np.inf)]


def test_mark_precision_excludes_training_videos(marked_project):
    marked_project.rescore("run.scorers=[text, m]")
    text, model = (
        scorer["marks"]
        for scorer in evaluate_scorers(
            marked_project.get_context(), None, ["text", "m"]
        ).model_dump()["scorers"]
    )
    assert text == {"precision": 0.5, "true": 1, "false": 1, "unmarked": 8, "videos_trained_on": 0}
    assert (model["precision"], model["videos_trained_on"]) == (None, 2)


def test_combined_uses_the_promoted_model_version(marked_project, tmp_path):
    overrides = ("run.scorers=[combined, m]", "combined.signals=[m, text]")
    assert marked_project.rescore(*overrides)["decoded"] == 0
    rows = [row for row in marked_project.table("scores", "b.mp4") if row["scorer"] == "combined"]
    best = max(rows, key=lambda row: row["score"])
    assert (best["start_s"], best["signal"], best["probability"]) == (40, "m", None)
    (truth := tmp_path / "truth.csv").write_text("video,label\na.mp4,x\nb.mp4,x\nn1.mp4,normal\n")
    assert (
        evaluate_scorers(marked_project.get_context(), truth, "combined").model_dump()["videos"][
            "trained_on"
        ]
        == 1
    )

    marked_project.train("", *FAST_SETTINGS, "train.seed=1")
    assert marked_project.rescore(*overrides)["computed"]["combined"] == 0
    promote_model(marked_project.get_context().store, "m@2")
    assert marked_project.rescore(*overrides)["computed"]["combined"] == 10


@pytest.mark.parametrize("signal", ["combined", "txet"])
def test_signal_that_is_not_a_scorer_is_rejected(marked_project, signal):
    with pytest.raises(UsageError, match=signal):
        marked_project.rescore("run.scorers=combined", f"combined.signals={signal}")
