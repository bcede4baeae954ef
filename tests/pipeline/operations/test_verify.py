import h5py
from dated_videos import (
    NEW_VIDEO,
    OLD_VIDEO,
    get_content_hash,
    list_cache_files,
    list_outcomes,
    write_store_file,
)


def test_verify_repairs_corruption_that_no_run_detects(dated_project):
    project = dated_project
    before = project.tables()
    assert project.verify()["damaged"] == []
    [features], [scores], [media] = (
        list_cache_files(project, s, OLD_VIDEO) for s in ("embeddings", "text", "media")
    )
    with h5py.File(features) as file:
        offset = file["frame"].id.get_chunk_info(0).byte_offset
    with features.open("r+b") as file:
        file.seek(offset)
        file.write(b"12345678")
    shard = next(project.store.glob("tables/scores/*"))
    with shard.open("r+b") as file:  # its footer stays intact
        file.seek(30)
        file.write(b"12345678")
    for path in (
        scores,
        media,
        scores.with_name("recipe.json"),
        project.store / "inventory.parquet",
    ):
        path.write_bytes(path.read_bytes()[:40])
    other_files = project.files(f"cache/*/*/{get_content_hash(project, NEW_VIDEO)}.*")
    assert list_outcomes(project.verify()) == ["repaired"] * 6
    assert project.verify()["damaged"] == []
    assert project.tables() == before
    assert project.files(f"cache/*/*/{get_content_hash(project, NEW_VIDEO)}.*") == other_files


def test_verify_keeps_and_reports_features_without_footage(dated_project):
    project = dated_project
    [features] = list_cache_files(project, "embeddings", OLD_VIDEO)
    features.write_bytes(b"cut")
    (project.archive / OLD_VIDEO).unlink()
    result = project.verify()
    assert result["damaged"] == [{"path": str(features), "video": OLD_VIDEO, "outcome": "lost"}]
    assert result["failed_now"] == 1 and features.exists()
    assert list_outcomes(project.verify(discards=True)) == ["dropped"]
    assert project.verify()["failed_now"] == 0 and project.table("scores", OLD_VIDEO)


def test_verify_reports_corrupt_marks_and_forgotten_list(dated_project):
    project = dated_project
    paths = {
        str(write_store_file(project, name, "{"))
        for name in ("marks/abc.json", "forgotten.parquet")
    }
    assert {f["path"] for f in project.verify()["damaged"] if f["outcome"] == "lost"} == paths
