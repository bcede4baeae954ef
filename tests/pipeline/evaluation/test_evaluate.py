import numpy as np
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

from pipeline.evaluation.evaluate import evaluate_scorers
from storage.errors import UsageError


@pytest.fixture
def text_project(text_project):
    text_project.add("a.mp4", "b.mp4", "c.mp4", "unnamed.mp4", frames=70)
    (text_project.archive / "bad.mp4").touch()
    text_project.run()
    return text_project


def evaluate_csv(project, text, **selection):
    path = project.store.parent / "truth.csv"
    path.write_text(text)
    return evaluate_scorers(project.get_context(**selection), path).model_dump()


@pytest.mark.parametrize(
    "text",
    [
        "video,start_frame,end_frame\na.mp4,5,21\na.mp4,60,75\nb.mp4,30,41\nc.mp4,,\nbad.mp4,,",
        "video,start_s,end_s\na.mp4,0.5,2.1\na.mp4,6,7.5\nb.mp4,3,4.1\nc.mp4,,\nbad.mp4,,",
    ],
)
def test_frame_metrics_match_sklearn_on_per_frame_scores(text_project, text):
    scores, truth = np.zeros((3, 70)), np.zeros((3, 70), bool)
    truth[0, 5:21] = truth[0, 60:] = truth[1, 30:41] = True
    for index, video in enumerate(["a.mp4", "b.mp4", "c.mp4"]):
        for row in text_project.table("scores", video):
            scores[index, row["start_frame"] : row["end_frame"]] = row["score"]
    result = evaluate_csv(text_project, text)
    assert result["auc"] == pytest.approx(roc_auc_score(truth.ravel(), scores.ravel()))
    assert result["ap"] == pytest.approx(average_precision_score(truth.ravel(), scores.ravel()))
    anomalous = roc_auc_score(truth[:2].ravel(), scores[:2].ravel())
    assert result["auc_anomalous_videos"] == pytest.approx(anomalous)
    macro = np.mean([roc_auc_score(truth[n], scores[n]) for n in (0, 1)])
    assert result["macro_auc"] == pytest.approx(macro)
    position = roc_auc_score(truth.ravel(), np.tile(np.arange(70), 3))
    assert result["baselines"]["position"]["auc"] == pytest.approx(position)
    assert result["baselines"]["constant"]["ap"] == pytest.approx(truth.mean())
    assert result["videos"] == {
        "evaluated": 3,
        "not_named": 1,
        "not_scored": 1,
        "trained_on": 0,
        "in_baseline": 0,
    }


def test_video_labels_rank_videos_by_max_score(text_project):
    max_scores = {
        v: max(r["score"] for r in text_project.table("scores", v))
        for v in ("a.mp4", "b.mp4", "c.mp4")
    }
    low, middle, high = sorted(max_scores, key=max_scores.get)
    result = evaluate_csv(text_project, f"video,label\n{low},normal\n{middle},fire\n{high},normal")
    assert (result["level"], result["auc"], result["ap"]) == ("video", 0.5, 0.5)
    text = f"video,label\n{low},normal\n{middle},fire\nelsewhere/x.mp4,fire"
    assert evaluate_csv(text_project, text, match=["?.mp4"])["auc"] == 1


@pytest.mark.slow
def test_videos_in_automatic_baseline_are_counted(text_project):
    text_project.add("gate/1.mp4", "gate/2.mp4", frames=70, fps=2)
    overrides = 'run.scorers=["scene","text"]', "motion.height=64"
    text_project.run(*overrides)
    text_project.add("gate/3.mp4", frames=20, fps=2)
    text_project.run(*overrides)
    path = text_project.store.parent / "truth.csv"
    path.write_text("video,label\ngate/1.mp4,fire\ngate/2.mp4,normal\ngate/3.mp4,normal")
    result = evaluate_scorers(
        text_project.get_context(*overrides), path, ["scene", "text"]
    ).model_dump()
    assert result["videos"]["evaluated"] == 3
    assert [scorer["videos"]["in_baseline"] for scorer in result["scorers"]] == [2, 0]


def test_unrankable_truth_raises_usage_error(text_project):
    with pytest.raises(UsageError, match="needs both classes"):
        evaluate_csv(text_project, "video,label\na.mp4,normal")
    with pytest.raises(UsageError, match="starts after the end"):
        evaluate_csv(text_project, "video,start_s,end_s\na.mp4,30,41")


def test_ucf_crime_annotations_and_frame_masks_match_csv(text_project, tmp_path):
    expected = evaluate_csv(
        text_project, "video,start_frame,end_frame\na.mp4,5,21\na.mp4,60,70\nb.mp4,,"
    )
    ucf = "a.mp4  Abuse  6  21  61  75  \r\nb.mp4  Normal  -1  -1  -1  -1  \r\n"
    assert evaluate_csv(text_project, ucf).items() > expected.items()  # it names classes too
    (tmp_path / "masks").mkdir()
    mask = np.zeros(70, np.uint8)
    np.save(tmp_path / "masks/b.npy", np.zeros((70, 4, 4), bool))
    mask[5:21] = mask[60:] = 1
    np.save(tmp_path / "masks/a.npy", mask)
    assert evaluate_scorers(text_project.get_context(), tmp_path / "masks").model_dump() == expected
    np.save(tmp_path / "masks/a.npy", np.tile(mask, 2))
    with pytest.raises(UsageError, match="has 140 frames, and the video 70"):
        evaluate_scorers(text_project.get_context(), tmp_path / "masks")


def test_result_omits_metrics_that_do_not_apply(text_project):
    result = evaluate_csv(text_project, "video,label\na.mp4,fire\nb.mp4,normal")
    assert {"auc", "top1", "events"} <= result.keys()
    assert not {"macro_auc", "rbdc", "marks", "scorers", "plots"} & result.keys()
