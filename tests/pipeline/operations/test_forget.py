import shutil

import pyarrow.parquet as pq
import pytest
from dated_videos import NEW_VIDEO, OLD_VIDEO, get_content_hash, write_store_file
from street import HEIGHT, write_scene_video
from typer.testing import CliRunner
from videos import write_video

from flows.cli.main import app
from pipeline.common.progress import Progress
from pipeline.operations.forget import undo_forget
from storage.errors import UsageError

VIDEOS = "gate/2026-03-01_22-00-00.mp4", "yard/2026-03-02_22-00-00.mp4"


def test_forget_deletes_all_references_and_excludes_the_video(dated_project):
    project = dated_project
    replaced_hash = get_content_hash(project, OLD_VIDEO)
    write_video(project.archive / OLD_VIDEO, metadata={"title": "the same frames"})
    shutil.copy(project.archive / OLD_VIDEO, project.archive / "yard/copy.mp4")
    project.run("text.anomalies=flood")
    project.run()
    forgotten_hash, other_scores = (
        get_content_hash(project, OLD_VIDEO),
        project.table("scores", NEW_VIDEO),
    )
    for name in (
        f"thumbnails/{forgotten_hash}/1.jpg",
        "reports/a.html",
        "search/k/a",
        f"synthetic/k/{forgotten_hash}.x",
    ):
        write_store_file(project, name, forgotten_hash)
    write_store_file(project, f"marks/{forgotten_hash}.json", "[]")
    other_report = write_store_file(project, "reports/b.html", get_content_hash(project, NEW_VIDEO))
    kept = write_store_file(project, f"thumbnails/{get_content_hash(project, NEW_VIDEO)}/1.jpg")
    with pytest.raises(UsageError, match="choose the videos"):
        project.forget()
    files = project.files("**/*.*")
    assert project.forget(writes=False, match=[OLD_VIDEO])["examples"] == [
        OLD_VIDEO,
        "yard/copy.mp4",
    ]
    assert project.files("**/*.*") == files

    assert project.forget(match=[OLD_VIDEO])["videos"] == 2
    for path in project.store.rglob("*"):
        assert forgotten_hash not in path.name and replaced_hash not in path.name
        if path.is_file() and path.name != "forgotten.parquet":
            is_table = path.suffix == ".parquet"
            text = str(pq.read_table(path).to_pylist() if is_table else path.read_bytes())
            assert forgotten_hash not in text and OLD_VIDEO not in text, path
    assert kept.exists() and other_report.exists() and project.table("scores") == other_scores

    (project.archive / OLD_VIDEO).rename(project.archive / "gate/renamed.mp4")
    for _ in range(2):
        assert project.run()["videos"] == {"total": 1, "processed": 0, "cached": 1, "failed": 0}
    assert project.plan()["videos"]["stale"] == 0
    undo_forget(project.get_context(match=[OLD_VIDEO]), Progress(), writes=True)
    assert project.run()["videos"]["processed"] == 2


def test_interrupted_forget_is_completed_by_the_same_command(dated_project, monkeypatch):
    project = dated_project
    forgotten_hash = get_content_hash(project, OLD_VIDEO)
    with monkeypatch.context() as patch:
        patch.delattr("pipeline.operations.forget.publish_tables")
        with pytest.raises(NameError):
            project.forget(cameras=["gate"])
    project.forget(cameras=["gate"])
    assert not project.files(f"**/{forgotten_hash}*") and not project.table("videos", OLD_VIDEO)


@pytest.mark.slow
def test_baseline_is_refitted_without_the_forgotten_video(dated_project):
    project = dated_project
    project.configure(
        'run.scorers = ["text"]', f'run.scorers = ["scene"]\nmotion.height = {HEIGHT}'
    )
    for hour in range(2):
        write_scene_video(
            project.archive / f"door/2026-03-01_2{hour}-00-00.mp4", seconds=61, first_s=hour, fps=2
        )
    project.run(cameras=["door"])
    [fit_path] = project.files("cache/*/*/camera.parquet")
    assert project.forget(match=["door/*_20-*"])["baselines_changed"] == 1
    assert not fit_path.exists()
    summary = project.run(cameras=["door"])
    assert (summary["decoded"], summary["baselines"]["door"]["videos"]) == (0, 1)
    assert summary["computed"]["scene"] == 1


def test_forget_excludes_a_file_that_no_run_has_scanned(dated_project):
    project = dated_project
    project.add("gate/arrived.mp4", "yard/arrived.mp4")
    assert project.forget(cameras=["gate"])["examples"] == [OLD_VIDEO, "gate/arrived.mp4"]
    project.run()
    assert {row["video"] for row in project.table("videos")} == {NEW_VIDEO, "yard/arrived.mp4"}


def test_forget_keeps_the_video_excluded_when_its_scan_finds_a_forgotten_copy(dated_project):
    project = dated_project
    project.forget(match=[OLD_VIDEO])
    shutil.copy(project.archive / OLD_VIDEO, project.archive / "yard/copy.mp4")
    project.forget(cameras=["yard"])
    summary = project.run()
    assert (summary["videos"]["total"], summary["forgotten"]) == (0, 3)


def test_forget_command_previews_and_requires_confirmation(text_project):
    text_project.add(*VIDEOS)
    text_project.run()
    command = ["forget", "--store", str(text_project.store), "--camera", "gate"]
    refused = CliRunner().invoke(app, command)
    assert refused.exit_code == 2 and len(text_project.table("videos")) == 2
    assert "Would forget 1 video with 0 marks" in refused.stderr and "--yes" in refused.stderr
    assert CliRunner().invoke(app, [*command, "--yes"]).exit_code == 0
    assert [row["video"] for row in text_project.table("videos")] == [VIDEOS[1]]
