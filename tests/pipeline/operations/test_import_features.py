import numpy as np
import pytest
from project_fixture import ProjectFixture

from pipeline.common.progress import Progress
from pipeline.evaluation.evaluate import evaluate_scorers
from pipeline.operations.export_features import export_features
from pipeline.operations.import_features import FeatureTiming, import_features
from storage.errors import UsageError


def run_import(project, videos=None, directory=None):
    if isinstance(videos, str):
        project.config.with_name("videos.csv").write_text(videos)
        videos = project.config.with_name("videos.csv")
    return import_features(
        project.get_context(),
        directory or project.archive,
        videos,
        FeatureTiming(30, 16),
        Progress(),
    ).model_dump()


def save_arrays(project, **arrays):
    for name, array in arrays.items():
        np.save(project.archive / f"{name}.npy", array)


def test_import_averages_the_crops_of_each_published_layout(text_project, tmp_path):
    crops = np.random.default_rng(0).random((7, 10, 12), np.float32)
    save_arrays(text_project, plain=crops.mean(1), rtfm_i3d=crops, first=crops.swapaxes(0, 1))
    save_arrays(text_project, **{f"vadclip__{crop}": crops[:, crop] for crop in range(10)})
    assert run_import(text_project) == {"total": 4, "imported": 4, "frames_assumed": 4, "width": 12}
    assert run_import(text_project)["imported"] == 0
    assert {(r["video"], r["frames"], r["has_footage"]) for r in text_project.table("videos")} == {
        (name, 112, False) for name in ("plain", "rtfm", "first", "vadclip")
    }
    export_features(text_project.get_context(), tmp_path / "out", "snippet")
    for name in ("plain", "rtfm", "first", "vadclip"):
        assert np.allclose(np.load(tmp_path / f"out/{name}.npy"), crops.mean(1), atol=1e-6)


@pytest.mark.parametrize(
    ("row_count", "frame_count", "expected_boundaries"),
    [
        (3, None, [0, 16, 32, 48]),
        (3, 60, [0, 16, 32, 60]),
        (3, 40, [0, 16, 32, 40]),
        (4, 1000, [0, 250, 500, 750, 1000]),
    ],
)
def test_row_boundaries_use_row_frames_if_consistent_and_else_equal_parts(
    row_count, frame_count, expected_boundaries
):
    assert (
        list(FeatureTiming(30, 16, frame_count).compute_row_boundaries(row_count))
        == expected_boundaries
    )


def test_listed_frame_counts_replace_assumed_ones(text_project):
    save_arrays(text_project, a=np.ones((32, 4)))
    run_import(text_project)
    run_import(text_project, "video;frames\na.mp4;3200\nother.mp4;5")
    assert [(row["video"], row["frames"]) for row in text_project.table("videos")] == [
        ("a.mp4", 3200)
    ]
    run_import(text_project, "video,frames\na.mp4,3200")
    assert len(text_project.table("videos")) == 1


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.ones((3, 5)), "5 wide, and the others are 4"),
        (np.full((3, 4), np.nan), "NaN"),
        (np.ones(4), "neither"),
        (np.ones((0, 4)), "neither"),
        (np.array([{"a": 1}]), "not an array of numbers"),
    ],
)
def test_invalid_file_is_named_and_changes_no_table(text_project, array, message):
    save_arrays(text_project, a=np.ones((3, 4)))
    run_import(text_project)
    save_arrays(text_project, b=np.zeros((3, 4)), c=array)
    with pytest.raises(UsageError, match=f"c.npy.*{message}"):
        run_import(text_project)
    assert [row["video"] for row in text_project.table("videos")] == ["a"]


def test_exported_features_import_with_the_same_spans(text_project, tmp_path, tiny_xclip):
    text_project.add("gate/a.mp4", "gate/a.mkv", "=b.mp4", frames=70)
    text_project.run()
    assert export_features(text_project.get_context(), tmp_path / "out", "snippet").exported == 3
    assert np.load(tmp_path / "out/gate/a.mkv.npy").shape == (5, 16)
    assert "\n./=b.mp4,70,10.0,16.0" in (tmp_path / "out/videos.csv").read_text()
    export_features(text_project.get_context(), tmp_path / "frames", "frame")
    assert np.load(tmp_path / "frames/=b.npy").shape == (35, 16)
    other = ProjectFixture(tmp_path / "other", tiny_xclip, scorers=["text"])
    run_import(other, tmp_path / "out/videos.csv", tmp_path / "out")
    video_rows = [
        [(r["video"], r["frames"], r["duration_s"]) for r in s.table("videos")]
        for s in (text_project, other)
    ]
    assert video_rows[0] == video_rows[1]
    for directory, message in (
        (tmp_path / "out", "not empty"),
        (text_project.archive / "x", "never written"),
    ):
        with pytest.raises(UsageError, match=message):
            export_features(text_project.get_context(), directory, "snippet")
    with pytest.raises(UsageError, match="of their own"):
        run_import(text_project, directory=tmp_path / "out")


def create_features(seed, row_count, span=None):
    """Return random features, with an anomaly in the rows of `span`."""
    features = np.random.default_rng(seed).normal(size=(row_count, 16)).astype(np.float32)
    if span:
        features[slice(*span), :4] += 3
    return features


@pytest.mark.slow
def test_training_on_video_labels_localizes_anomalies(text_project):
    labels, truth = "video,label,split\n", ""
    for index in range(60):
        span = (index % 20, index % 20 + 8) if index % 2 else None
        save_arrays(text_project, **{f"v{index}": create_features(index, 32, span)})
        labels += (
            f"v{index}.mp4,{'theft' if span else 'Normal'},{'train' if index < 44 else 'test'}\n"
        )
        frames = f"{span[0] * 16 + 1} {span[1] * 16}" if span else "-1 -1"
        truth += f"v{index}.mp4  {'Theft' if span else 'Normal'}  {frames}  -1 -1\n"
    run_import(text_project)
    result = text_project.train(
        labels, "train.steps=200", "dual_consistency.width=32", "train.learning_rate=0.003"
    )
    assert result["left_out"]["marked_test"] == 16
    assert result["model"]["validation"]["auc"] > 0.9
    with pytest.raises(UsageError, match="holds imported features"):
        text_project.rescore()
    text_project.rescore("run.scorers=m")
    text_project.config.with_name("truth.txt").write_text(truth)
    evaluation = evaluate_scorers(
        text_project.get_context(), text_project.config.with_name("truth.txt"), "m"
    ).model_dump()
    assert evaluation["videos"]["evaluated"] == 16
    assert evaluation["auc_anomalous_videos"] > 0.95


@pytest.mark.slow
def test_training_on_spans_of_long_videos_gives_scores_independent_of_block_size(
    text_project, monkeypatch
):
    labels = "video,label,start_s,end_s\nquiet,normal,,\n"
    save_arrays(
        text_project, quiet=create_features(9, 3000), unseen=create_features(8, 1500, (508, 516))
    )
    for index in range(4):
        save_arrays(text_project, **{f"v{index}": create_features(index, 3000, (1500, 1515))})
        labels += f"v{index},theft,800,808\nv{index},normal,0,700\n"
    run_import(text_project)
    text_project.train(
        labels, "train.steps=200", "dual_consistency.width=32", "train.learning_rate=0.003"
    )
    text_project.rescore("run.scorers=m", match=["unseen"])
    scores = np.array([row["score"] for row in text_project.table("scores", "unseen")])
    assert 506 <= scores.argmax() < 518
    monkeypatch.setattr("stages.training.model_scorer._BLOCK_SNIPPETS", 5000)
    text_project.open_project("run.scorers=m", match=["unseen"]).regenerate("m")
    assert np.allclose(
        [row["score"] for row in text_project.table("scores", "unseen")], scores, atol=1e-5
    )
