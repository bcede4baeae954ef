import json
import re
import shutil

import pytest
from safetensors.numpy import load

from pipeline.common.progress import Progress
from pipeline.evaluation.evaluate import evaluate_scorers
from pipeline.graph.model_registry import list_models, promote_model
from storage.errors import UsageError
from storage.store.layout import Store

pytestmark = pytest.mark.slow

VIDEOS = [f"gate/{index}.mp4" for index in range(6)]
LABELS = "video,label\n" + "".join(
    f"{v},{'theft' if n < 3 else 'normal'}\n" for n, v in enumerate(VIDEOS)
)
MODEL_SCORER = "run.scorers=m"


@pytest.fixture
def text_project(rules_project):
    rules_project.add(*VIDEOS, "gate/x.mp4", "gate/y.mp4")
    rules_project.run()
    return rules_project


def read_weights(project, version, name="m"):
    return (project.store / f"models/{name}/{version}/model.safetensors").read_bytes()


def list_scores(project, scorer="m"):
    return [(r["version"], r["score"]) for r in project.table("scores") if r["scorer"] == scorer]


def test_train_computes_missing_features_and_run_uses_the_model(text_project):
    result = text_project.train(LABELS)
    assert result["decoded"] == 8  # 2 are only in the baseline that `scene` is fitted on
    assert (result["computed"]["cells"], result["computed"]["crops"]) == (0, 6)
    card = json.loads((text_project.store / "models/m/1/model.json").read_text())
    assert sorted(card["videos"].values()) == VIDEOS
    assert len(card["held_out"]) == card["metrics"]["validation"]["videos"] == 2
    assert card["features"]["sampling.fps"] == 5
    summary = text_project.run(MODEL_SCORER)
    assert (summary["decoded"], summary["computed"]["m"]) == (2, 8)
    events = [row for row in text_project.table("events") if row["scorer"] == "m"]
    assert len(events) == 8
    assert all(row["label"] in ("bicycle", "car") and row["x1"] > row["x0"] for row in events)

    truth = text_project.config.with_name("truth.csv")
    truth.write_text(LABELS + "gate/x.mp4,theft\ngate/y.mp4,normal\n")
    evaluation = evaluate_scorers(text_project.get_context(), truth, "m")
    assert (evaluation.videos.evaluated, evaluation.videos.trained_on) == (2, 6)
    assert evaluate_scorers(text_project.get_context(), truth, "m@1").auc == evaluation.auc


def test_training_is_seeded_and_needs_no_footage_once_cached(text_project):
    text_project.train(LABELS)
    shutil.rmtree(text_project.archive)
    header, *rows = LABELS.splitlines()
    text_project.train("\n".join([header, *reversed(rows)]))
    text_project.train(LABELS, "train.seed=1")
    assert (
        read_weights(text_project, 1)
        == read_weights(text_project, 2)
        != read_weights(text_project, 3)
    )


@pytest.mark.parametrize("phase", ["Training", "Refitting"])
def test_interrupted_training_resumes_to_the_same_model(text_project, monkeypatch, phase):
    monkeypatch.setattr("stages.training.loop._SAVE_EVERY_S", 0)
    steps = []

    class InterruptingProgress(Progress):
        should_interrupt, activity = True, ""

        def start_phase(self, activity, total=None):
            self.activity = activity

        def set_completed(self, done):
            if self.activity == phase:
                steps.append(done)
                if self.should_interrupt:
                    self.should_interrupt = False
                    raise KeyboardInterrupt

    progress = InterruptingProgress()
    with pytest.raises(KeyboardInterrupt):
        text_project.train(LABELS, progress=progress)
    assert not (text_project.store / "models").exists()
    text_project.train(LABELS, progress=progress)
    assert steps == list(range(1, len(steps) + 1))
    assert not text_project.files("training/*")
    text_project.train(LABELS)
    assert read_weights(text_project, 1) == read_weights(text_project, 2)


def test_model_name_resolves_to_the_promoted_version_without_recomputation(text_project):
    text_project.train(LABELS)
    assert text_project.train(LABELS, "train.seed=1")["model"]["is_current"] is False
    text_project.run("run.scorers=[m,m@2]")
    first, second = list_scores(text_project), list_scores(text_project, "m@2")
    assert (first[0][0], second[0][0]) == (1, 2)
    assert [score for _, score in first] != [score for _, score in second]
    store = Store(text_project.store)
    for reference, expected in (("m@2", second), ("m@1", first)):
        promote_model(store, reference)
        assert not any(text_project.rescore(MODEL_SCORER)["computed"].values())
        assert list_scores(text_project) == expected
    assert [model["is_current"] for model in list_models(store)["models"]] == [True, False]
    with pytest.raises(UsageError, match="has no version 3"):
        text_project.rescore("run.scorers=m@3")
    with pytest.raises(UsageError, match="no scorer is called 'rule'"):
        text_project.rescore("run.scorers=rule")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("sampling.fps=2", "sampling.fps was 5.0 and is 2.0"),
        ("crops.side=48", "crops.side was 32 and is 48"),
        ("detector.target_frames=2", "detector.target_frames was 3 and is 2"),
    ],
)
def test_model_rejects_other_features_and_names_the_setting(text_project, override, message):
    text_project.train(LABELS)
    before = text_project.files("cache/*/*/*")
    with pytest.raises(UsageError, match=re.escape(message)):
        text_project.run(MODEL_SCORER, override)
    assert text_project.files("cache/*/*/*") == before


def test_rules_and_thresholds_change_under_a_model_without_retraining(text_project):
    text_project.train(LABELS)
    text_project.run(MODEL_SCORER)
    summary = text_project.run(
        MODEL_SCORER, "rules.prompts=[bicycle,car,dog]", "scfm.thresholds={dog=0.001}"
    )
    stages = ("embeddings", "cells", "extra_cells", "crops")
    assert [summary["computed"][stage] for stage in stages] == [0, 0, 0, 8]
    assert {row["label"] for row in text_project.table("events") if row["scorer"] == "m"} == {"dog"}
    summary = text_project.rescore(MODEL_SCORER, "scfm.thresholds={car=0.001}")
    assert (summary["computed"]["crops"], summary["computed"]["m"]) == (0, 8)


@pytest.mark.parametrize("fusion", ["snippet", "concat"])
def test_fusion_setting_is_stored_in_the_model(text_project, fusion):
    computed = text_project.train(LABELS, f"dual_consistency.fusion={fusion}")["computed"]
    assert ("crops" in computed) == (fusion == "concat")
    assert ("crops" in text_project.run(MODEL_SCORER)["computed"]) == (fusion == "concat")
    assert len(list_scores(text_project)) == 24


def test_training_continues_from_a_parent_model(text_project):
    text_project.train(LABELS)
    new_labels = "video,label\ngate/x.mp4,theft\ngate/y.mp4,normal"
    model = text_project.train(new_labels, "train.steps=1", continue_from="m")["model"]
    assert (model["version"], model["continues"], model["videos"]) == (2, "m@1", 8)
    first, second = (
        load(read_weights(text_project, version))["hidden.weight"] for version in (1, 2)
    )
    assert 0 < abs(second - first).max() < 0.002
    with pytest.raises(UsageError, match=r"dual_consistency\.fusion is not as in m@1"):
        text_project.train(new_labels, "dual_consistency.fusion=concat", continue_from="m")


def test_corrupt_cache_file_is_rebuilt_for_training(text_project):
    text_project.train(LABELS)
    next(iter(text_project.files("cache/crops/*/*.h5"))).write_bytes(b"cut")
    assert text_project.train(LABELS)["decoded"] == 1
    assert read_weights(text_project, 1) == read_weights(text_project, 2)


SPAN_HEADER = "video,label,start_s,end_s\n"


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (LABELS + "gate/9.mp4,normal", "row 8: the store has no video 'gate/9.mp4'"),
        (LABELS + "gate/0.mp4,normal", "row 8: with row 2, it calls 'gate/0.mp4' normal and"),
        (LABELS.replace("theft", "normal"), "rows 2 to 7 are all normal"),
        (LABELS.replace("normal", "fire"), "rows 2 to 7 are all anomalous"),
        (LABELS + "gate/copy.mp4,normal", "rows 2 and 8"),
        (SPAN_HEADER + "gate/0.mp4,theft,1,3\ngate/0.mp4,normal,2,4", "row 3: with row 2"),
        (
            SPAN_HEADER + "gate/0.mp4,theft,10,30\ngate/1.mp4,normal,,",
            "row 2: 'gate/0.mp4' has no footage",
        ),
    ],
)
def test_invalid_labels_name_their_row_and_write_no_model(text_project, labels, message):
    shutil.copy(text_project.archive / VIDEOS[0], text_project.archive / "gate/copy.mp4")
    with pytest.raises(UsageError, match=re.escape(message)):
        text_project.train(labels)
    assert not (text_project.store / "models").exists()


@pytest.mark.parametrize("name", ["../up", "text", "a@b"])
def test_invalid_model_name_is_rejected(text_project, name):
    with pytest.raises(UsageError, match="--name"):
        text_project.train(LABELS, name=name)
