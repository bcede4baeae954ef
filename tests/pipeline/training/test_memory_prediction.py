import json
import shutil

import pytest
from street import make_runner_renderer, write_scene_video

from pipeline.common.progress import Progress
from pipeline.evaluation.evaluate import evaluate_scorers
from stages.methods.memory_prediction.settings import BACKGROUND_MODES
from storage.errors import UsageError

pytestmark = pytest.mark.slow

TINY_SETTINGS = ["frames.width=80", "frames.height=48", "memory_prediction.channels=4"]


def train_model(project, *overrides, labels="", **options):
    return project.train(labels, *TINY_SETTINGS, *overrides, method="memory-prediction", **options)


@pytest.fixture
def text_project(text_project):
    for index in range(3):
        write_scene_video(text_project.archive / f"gate/{index}.mp4", seconds=8, first_s=8 * index)
    text_project.run()
    return text_project


def test_model_detects_the_runner_and_rescoring_reuses_prediction_errors(text_project):
    assert not (text_project.store / "cache/frames").exists()
    result = train_model(text_project, "train.steps=40", "train.validation_share=0.3")
    assert (result["computed"], result["model"]["validation"]["videos"]) == ({"frames": 3}, 1)
    write_scene_video(
        text_project.archive / "gate/runner.mp4", make_runner_renderer(4, 7), seconds=10
    )
    assert text_project.run("run.scorers=m")["computed"] == {"errors": 4, "m": 4, "events": 4}
    (truth := text_project.config.with_name("truth.csv")).write_text(
        "video,start_s,end_s\nrunner.mp4,4,7"
    )
    evaluate_scorers(
        text_project.get_context(), truth, "m", plots=(plots := truth.with_name("plots"))
    )
    assert [path.name for path in plots.glob("predictions-m@1/*")] == ["001-gate_runner.mp4.png"]
    shutil.rmtree(text_project.archive)
    for background in BACKGROUND_MODES:
        options = ["run.scorers=m", f"prediction.background={background}", "events.threshold=0.5"]
        assert text_project.rescore(*options)["computed"]["errors"] == 0
        [event] = [row for row in text_project.table("events") if row["scorer"] == "m"]
        assert event["video"] == "gate/runner.mp4"
        assert (event["start_s"], event["end_s"]) == pytest.approx((4, 7), abs=0.8)
        assert 50 < event["y0"] < 67 < event["y1"] < 84
    text_project.rescore(*options, "zones.ignore=[0,0,1,1]")
    assert not [row for row in text_project.table("events") if row["scorer"] == "m"]


def test_training_resumes_to_the_same_model_and_uses_only_normal_labels(text_project, monkeypatch):
    monkeypatch.setattr("stages.training.loop._SAVE_EVERY_S", 0)
    labels = "video,label\ngate/0.mp4,normal\ngate/1.mp4,theft"

    class InterruptingProgress(Progress):
        def start_phase(self, activity, total=None):
            self.activity = activity

        def set_completed(self, done):
            if (self.activity, done) == ("Training", 3):
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train_model(text_project, "train.steps=6", labels=labels, progress=InterruptingProgress())
    assert (
        train_model(text_project, "train.steps=6", labels=labels)["model"]["metrics"]["resumed_at"]
        == 3
    )
    train_model(text_project, "train.steps=6", labels=labels)
    first, second = sorted(text_project.store.glob("models/m/*/model.safetensors"))
    assert first.read_bytes() == second.read_bytes()
    card = json.loads(first.with_suffix(".json").read_text())
    assert list(card["videos"].values()) == ["gate/0.mp4"]
    assert (
        train_model(text_project, "train.steps=2", continue_from="m")["model"]["continues"] == "m@1"
    )
    with pytest.raises(UsageError, match="no normal video"):
        train_model(text_project, labels="video,label\ngate/1.mp4,theft")


@pytest.mark.parametrize("frames", [1, 3])
def test_color_model_scores_the_shortest_videos(text_project, frames):
    shutil.rmtree(text_project.archive / "gate")
    text_project.add("color.mp4")
    train_model(text_project, "train.steps=2", "frames.colour=true")
    assert (
        json.loads((text_project.store / "models/m/1/model.json").read_text())["shapes"]["frame"][0]
        == 3
    )
    text_project.add("short.mp4", frames=frames)
    text_project.run("run.scorers=m")
    scores = [row["score"] for row in text_project.table("scores", "short.mp4")]
    assert len(scores) == frames and all(0 <= score <= 1 for score in scores)
