from dated_videos import NEW_VIDEO, OLD_VIDEO, get_content_hash, list_cache_files, write_store_file

from pipeline.operations.retention import apply_retention
from pipeline.tables.inventory_recovery import load_snapshot


def run_retention(project, *overrides):
    context = project.get_context(*overrides)
    return apply_retention(context, load_snapshot(context)).model_dump()


def test_images_and_their_reports_expire_by_recording_time(dated_project):
    project = dated_project
    project.run("run.extract=frames")
    old_hash, new_hash = (
        get_content_hash(project, OLD_VIDEO),
        get_content_hash(project, NEW_VIDEO),
    )
    expired_paths = [
        write_store_file(project, f"thumbnails/{old_hash}/1.jpg"),
        write_store_file(project, "thumbnails/unknown/1.jpg", age_days=31),
        write_store_file(project, "reports/today.html", f"<img data-content={old_hash}>"),
        write_store_file(project, "reports/long-ago.html", age_days=31),
        *list_cache_files(project, "frames", OLD_VIDEO),
    ]
    write_store_file(project, f"thumbnails/{new_hash}/1.jpg")
    write_store_file(project, "reports/other.html", f"<i {new_hash}>")
    files = project.files("**/*.*").keys()
    assert run_retention(project)["files"] == 0
    assert run_retention(project, "retention.images_days=30")["files"] == 5
    assert files - project.files("**/*.*").keys() == set(expired_paths)
    assert project.run("run.extract=frames", "retention.images_days=30")["decoded"] == 0


def test_expired_features_are_recomputed_only_for_a_missing_score(dated_project):
    project = dated_project
    before, setting = project.tables(), "retention.features_days=30"
    index = write_store_file(project, "search/key/a")
    for _ in range(2):
        assert project.run(setting)["decoded"] == 0
        assert [
            len(list_cache_files(project, "embeddings", video)) for video in (OLD_VIDEO, NEW_VIDEO)
        ] == [0, 1]
    assert project.tables() == before and not index.exists()
    assert project.run(setting, "events.threshold=0.9")["decoded"] == 0
    assert project.run(setting, "text.anomalies=flood")["decoded"] == 1
    assert not list_cache_files(project, "embeddings", OLD_VIDEO)
    assert {row["label"] for row in project.table("scores")} == {"flood"}


def test_retention_applies_only_to_the_selection(dated_project):
    project = dated_project
    assert project.run("retention.features_days=1", cameras=["yard"])["expired"]["files"] == 1
    assert [
        len(list_cache_files(project, "embeddings", video)) for video in (OLD_VIDEO, NEW_VIDEO)
    ] == [1, 0]
