import os
import shutil
import threading

import pytest
from dated_videos import NEW_VIDEO, OLD_VIDEO, list_cache_files, write_store_file

from pipeline.common.progress import Progress
from pipeline.operations.gc import collect_garbage
from storage.errors import NightsiftError
from storage.store.layout import Store

VIDEOS = "gate/2026-03-01_22-00-00.mp4", "yard/2026-03-02_22-00-00.mp4"


def test_gc_previews_and_deletes_only_unused_files(dated_project, tiny_clip):
    project = dated_project
    expected_files = project.files("cache/*/*/*")
    project.run(f"embeddings.backbone={tiny_clip}")
    assert project.gc()["files"] == 0  # one is in the settings, and the other in the tables
    project.run()
    mark, files = (write_store_file(project, "marks/abc.json", "[]"), project.files("**/*.*"))
    preview = project.gc(deletes=False)
    assert project.files("**/*.*") == files
    unused_paths = [
        p for p in project.files("cache/*/*/*").keys() - expected_files if p.suffix != ".json"
    ]
    assert (preview["files"], preview["bytes"]) == (
        6,
        sum(path.stat().st_size for path in unused_paths),
    )
    assert project.gc(cameras=["gate"])["files"] == project.gc()["files"] == 3
    assert project.files("cache/*/*/*").keys() == expected_files.keys() and mark.exists()
    assert project.run()["videos"]["cached"] == 2


def test_gc_keeps_features_when_video_is_missing(dated_project, tiny_clip):
    project = dated_project
    project.run(f"embeddings.backbone={tiny_clip}")
    project.run()
    before = project.tables()
    shutil.rmtree(project.archive)  # since the last run, so the inventory still lists it
    result = project.gc()
    assert (result["files"], result["kept_without_footage"]["files"]) == (0, 8)
    result = collect_garbage(
        project.get_context(),
        Progress(),
        deletes=True,
        older_than_days=30,
        allow_missing_archive=True,
    ).model_dump()
    assert result["by_stage"]["embeddings"]["files"] == 2
    assert [
        len(list_cache_files(project, "embeddings", video)) for video in (OLD_VIDEO, NEW_VIDEO)
    ] == [0, 2]
    assert project.tables() == before


def test_gc_waits_for_the_store_lock(dated_project):
    project = dated_project
    project.run("text.anomalies=flood")
    project.run()
    is_waiting, files = threading.Event(), project.files("cache/*/*/*")

    class LockWaitProgress(Progress):
        def report_lock_wait(self):
            is_waiting.set()

    thread = threading.Thread(
        target=lambda: collect_garbage(project.get_context(), LockWaitProgress(), deletes=True)
    )
    with Store(project.store).acquire_lock(pytest.fail):
        thread.start()
        assert is_waiting.wait(60)
        thread.join(0.2)
        assert project.files("cache/*/*/*") == files
    thread.join()
    assert len(project.files("cache/*/*/*")) < len(files)


@pytest.mark.slow
def test_gc_keeps_features_of_a_model_and_forget_reports_the_model(dated_project, rules_project):
    project = rules_project
    project.train(f"video,label\n{OLD_VIDEO},normal\n{NEW_VIDEO},fight\n", "train.steps=2")
    project.configure('["rules"]', '["text"]')
    project.run()
    features = project.files("cache/*/*/*.h5") | project.files("models/*/*/*")
    project.gc()
    assert project.files("cache/*/*/*.h5") | project.files("models/*/*/*") == features
    assert project.forget(cameras=["gate"])["models_trained_on_them"] == ["m@1"]


def test_gc_rejects_unmounted_archive_and_keeps_touched_or_renamed_videos(text_project, tmp_path):
    text_project.add(*VIDEOS)
    text_project.run()
    features = text_project.files("cache/*/*/*.h5")
    text_project.archive.rename(tmp_path / "unmounted")
    text_project.archive.mkdir()
    with pytest.raises(NightsiftError, match="is it mounted"):
        text_project.gc(older_than_days=1)
    (tmp_path / "unmounted").replace(text_project.archive)
    os.utime(text_project.archive / VIDEOS[0])
    (text_project.archive / VIDEOS[1]).rename(text_project.archive / "yard/renamed.mp4")
    assert text_project.gc(older_than_days=1)["files"] == 0
    assert text_project.files("cache/*/*/*.h5") == features
