import os
import shutil

import h5py
import pytest
from tiny_models import write_model

from storage.errors import NightsiftError, UsageError

GATE, YARD = "gate/2026-03-01_22-00-00.mp4", "yard/clip.mp4"


def get_work_counts(summary):
    """Return the numbers of videos that were decoded, embedded, scored and merged into events."""
    return summary["decoded"], *(summary["computed"][s] for s in ("embeddings", "text", "events"))


def run_two_videos(project):
    project.add(GATE, YARD)
    os.utime(project.archive / YARD, (1_700_000_000, 1_700_000_000))
    assert get_work_counts(project.run()) == (2, 2, 2, 2)
    return project


@pytest.fixture
def project(project):
    return run_two_videos(project)


@pytest.fixture
def text_project(text_project):
    """For exact counts and labels: under the default scorer, they depend on a camera's baseline."""
    return run_two_videos(text_project)


def test_second_run_computes_and_rewrites_nothing(project):
    files = project.files("*/**/*.*")
    run_shards = project.files("tables/runs/*")
    summary = project.run()
    assert get_work_counts(summary) == (0, 0, 0, 0)
    assert summary["videos"] == {"total": 2, "processed": 0, "cached": 2, "failed": 0}
    after = project.files("*/**/*.*") | run_shards
    assert {path: stat for path, stat in after.items() if path in files} == files
    assert {path.parent.name for path in after.keys() - files} == {"logs"}


def test_second_run_opens_no_video(project, monkeypatch):
    monkeypatch.delattr("storage.archive.file.ArchiveFile.open")
    assert project.run()["videos"]["cached"] == 2


@pytest.mark.slow
def test_new_video_is_computed_without_rewriting_other_shards(project):
    shards = project.files("tables/*/????-??-??.parquet")
    project.add("gate/2026-03-02_22-00-00.mp4")
    summary = project.run()
    assert get_work_counts(summary) == (1, 1, 1, 1)
    assert summary["videos"] == {"total": 3, "processed": 1, "cached": 2, "failed": 0}
    assert shards.items() < project.files("tables/*/*").items()


def test_touched_video_changes_nothing(project):
    before = project.tables()
    os.utime(project.archive / YARD)
    assert get_work_counts(project.run()) == (0, 0, 0, 0)
    assert project.tables() == before


def test_renamed_video_keeps_its_rows(text_project):
    before = text_project.table("scores", YARD)
    start = text_project.table("videos", YARD)[0]["start_utc"]
    (text_project.archive / YARD).rename(text_project.archive / "gate/moved.mp4")
    assert text_project.plan()["videos"]["stale"] == 0
    assert get_work_counts(text_project.run()) == (0, 0, 0, 0)
    assert [row["video"] for row in text_project.table("videos")] == [GATE, "gate/moved.mp4"]
    assert text_project.table("videos", "gate/moved.mp4")[0]["start_utc"] == start
    after = text_project.table("scores", "gate/moved.mp4")
    assert [row["score"] for row in after] == [row["score"] for row in before]
    assert {row["camera"] for row in after} == {"gate"}
    assert not text_project.table("scores", YARD)


def test_identical_files_are_computed_once_and_published_under_each_name(text_project):
    shutil.copy(text_project.add("yard/one.mp4"), text_project.archive / "yard/two.mp4")
    shutil.copy(text_project.archive / GATE, text_project.archive / "yard/three.mp4")
    assert get_work_counts(text_project.run()) == (1, 1, 1, 1)
    events = text_project.table("events")
    assert len({row["video"] for row in events}) == len({row["event_id"] for row in events}) == 5


@pytest.mark.slow
def test_overwritten_video_is_recomputed(project):
    project.add(YARD, frames=70)
    assert {item["reason"] for item in project.plan()["stale"]} == {"its bytes changed"}
    assert get_work_counts(project.run()) == (1, 1, 1, 1)
    assert project.table("videos", YARD)[0]["frames"] == 70
    scores = project.table("scores", YARD, scorer="text")
    spans = [(row["start_frame"], row["end_frame"]) for row in scores]
    assert spans == [(0, 16), (16, 32), (32, 48), (48, 64), (64, 70)]


def test_changed_prompts_rescore_without_decoding(text_project):
    before = text_project.table("scores", scorer="text")
    assert get_work_counts(text_project.run('text.anomalies=["flood"]')) == (0, 0, 2, 2)
    after = text_project.table("scores", scorer="text")
    assert len(after) == len(before)
    assert all(new["score"] != old["score"] for new, old in zip(after, before, strict=True))
    assert {row["label"] for row in text_project.table("events")} == {"flood"}


def test_changed_threshold_recomputes_only_events(project):
    scores = project.files("tables/scores/*")
    assert get_work_counts(project.run("events.threshold=1")) == (0, 0, 0, 2)
    assert project.table("events") == []
    assert project.files("tables/scores/*") == scores


@pytest.mark.slow
def test_changed_backbone_recomputes_and_reverting_uses_cache(project, tiny_clip):
    before = project.tables()
    assert get_work_counts(project.run(f"embeddings.backbone={tiny_clip}")) == (2, 2, 2, 2)
    assert project.table("scores") != before["scores"]
    assert get_work_counts(project.run()) == (0, 0, 0, 0)
    assert project.tables() == before


@pytest.mark.slow
def test_model_is_identified_by_files_not_directory(project, tiny_xclip, tmp_path):
    setting = f"embeddings.backbone={shutil.copytree(tiny_xclip, tmp_path / 'copy')}"
    assert get_work_counts(project.run(setting)) == (0, 0, 0, 0)
    write_model(tmp_path / "copy", "xclip", seed=1)
    assert get_work_counts(project.run(setting)) == (2, 2, 2, 2)


def test_execution_settings_are_not_in_cache_key(project):
    settings = ["run.batch_frames=8", "run.workers=3", "run.precision=float32", "sampling.fps=5"]
    assert get_work_counts(project.run(*settings)) == (0, 0, 0, 0)


def test_rescore_works_without_archive(project):
    shutil.rmtree(project.archive)
    assert get_work_counts(project.rescore("text.anomalies=flood")) == (0, 0, 2, 2)
    assert {row["label"] for row in project.table("scores", scorer="text")} == {"flood"}


@pytest.mark.slow
def test_rescore_keeps_rows_it_cannot_recompute(project, tiny_clip):
    before = project.tables()
    summary = project.rescore(f"embeddings.backbone={tiny_clip}")
    assert (get_work_counts(summary), summary["outdated"]) == ((0, 0, 0, 0), 2)
    assert project.tables() == before


@pytest.mark.slow
def test_rows_survive_loss_of_footage_and_cache(project):
    before = [row["score"] for row in project.table("scores", YARD)]
    (project.archive / YARD).unlink()
    shutil.rmtree(project.store / "cache")
    os.utime(project.add("yard/same-day.mp4"), (1_700_000_100, 1_700_000_100))
    assert project.run("text.anomalies=flood")["outdated"] == 1
    assert [row["score"] for row in project.table("scores", YARD)] == before
    assert project.table("events", YARD)
    assert project.table("videos", YARD)[0]["has_footage"] is False


@pytest.mark.slow
def test_unselected_rows_are_kept(project):
    before = project.table("scores", YARD)
    assert get_work_counts(project.rescore("text.anomalies=flood", cameras=["gate"])) == (
        0,
        0,
        1,
        1,
    )
    assert project.table("scores", YARD) == before
    project.add("gate/2026-03-05_10-00-00.mp4", "gate/2026-03-06_10-00-00.mp4")
    assert get_work_counts(project.run(since="2026-03-05", until="2026-03-05")) == (1, 1, 1, 1)
    assert all(row["has_footage"] for row in project.table("videos"))


@pytest.mark.slow
def test_empty_archive_raises_and_loses_nothing(project, tmp_path):
    before = project.tables()
    project.archive.rename(tmp_path / "unmounted")
    with pytest.raises(NightsiftError, match="is it mounted") as raised:
        project.run()
    assert not isinstance(raised.value, UsageError)
    assert project.table("scores") == before["scores"]
    assert not any(row["has_footage"] for row in project.table("videos"))
    (tmp_path / "unmounted").rename(project.archive)
    assert get_work_counts(project.run()) == (0, 0, 0, 0)
    assert project.tables() == before


@pytest.mark.slow
def test_moved_archive_is_accepted_and_unrelated_archive_is_rejected(project, tmp_path):
    project.archive = project.archive.rename(tmp_path / "moved")
    assert get_work_counts(project.run()) == (0, 0, 0, 0)
    before = project.tables()
    project.archive = tmp_path / "other"
    project.add(GATE)
    with pytest.raises(UsageError, match="its own --store"):
        project.run()
    project.rescore()
    assert project.tables() == before


@pytest.mark.slow
def test_regenerate_recomputes_stage_and_dependents(project):
    before = project.tables()
    embeddings, text = (
        project.files("cache/embeddings/*/*"),
        project.files("cache/text/*/*.parquet"),
    )
    assert get_work_counts(project.regenerate("text")) == (0, 0, 2, 2)
    assert project.files("cache/embeddings/*/*") == embeddings
    assert not project.files("cache/text/*/*.parquet").items() & text.items()
    assert project.tables() == before
    with pytest.raises(UsageError, match="Did you mean 'embeddings'"):
        project.regenerate("embedding")


@pytest.mark.slow
def test_regenerate_skips_videos_without_footage(project):
    (project.archive / YARD).unlink()
    assert get_work_counts(project.regenerate("embeddings")) == (1, 1, 1, 1)
    assert len(project.files("cache/embeddings/*/*.h5")) == 2
    assert project.table("scores", YARD)


def test_plan_gives_reasons_and_writes_nothing(text_project):
    text_project.add("gate/new.mp4")
    files = text_project.files("**/*")
    plan = text_project.plan("events.threshold=0.7")
    assert {(item["stage"], item["reason"], item["videos"]) for item in plan["stale"]} == {
        ("embeddings", "new video", 1),
        ("text", "new video", 1),
        ("events", "new video", 1),
        ("events", "events.threshold changed from 0.0 to 0.7", 2),
    }
    assert (plan["decode"], plan["decode_s"], list(plan["cameras"])) == (1, 4, ["gate", "yard"])
    assert text_project.files("**/*") == files


@pytest.mark.parametrize("corruption", ["truncate", "overwrite"])
@pytest.mark.slow
def test_corrupt_embeddings_are_rebuilt_when_read(project, corruption):
    path = next(iter(project.files("cache/embeddings/*/*.h5")))
    data = bytearray(path.read_bytes())
    with h5py.File(path) as file:
        offset = file["frame"].id.get_chunk_info(0).byte_offset
    data[offset : offset + 8] = b"12345678"
    path.write_bytes(data[:1000] if corruption == "truncate" else data)
    summary = project.run("text.anomalies=flood")
    assert (get_work_counts(summary), summary["videos"]["failed"]) == ((1, 1, 2, 2), 0)


def test_lost_tables_and_corrupt_scores_are_rebuilt_in_one_run(project):
    before = project.tables()
    shutil.rmtree(project.store / "tables")
    next(iter(project.files("cache/text/*/*.parquet"))).write_bytes(b"PAR1")
    assert get_work_counts(project.run()) == (0, 0, 1, 0)
    assert project.tables() == before


@pytest.mark.parametrize("is_corrupt", [False, True])
@pytest.mark.slow
def test_lost_inventory_is_recovered_from_tables(project, is_corrupt):
    (project.archive / YARD).unlink()
    project.run()
    before = project.tables()
    (project.store / "inventory.parquet").unlink()
    if is_corrupt:
        (project.store / "inventory.parquet").write_bytes(b"PAR1")
    assert get_work_counts(project.rescore()) == get_work_counts(project.run()) == (0, 0, 0, 0)
    assert project.tables() == before


@pytest.mark.slow
def test_unselected_new_content_is_not_cached_under_old_hash(project):
    before = project.table("scores", YARD)
    project.add(YARD, frames=70)
    assert get_work_counts(project.regenerate("embeddings", until="2024-01-01")) == (0, 0, 0, 0)
    assert project.table("scores", YARD) == before


def test_reused_name_keeps_earlier_recording(text_project):
    for day, frame_count in (("01", 20), ("08", 30)):
        text_project.add(
            "gate/1.mp4", frames=frame_count, metadata={"creation_time": f"2026-04-{day}T10:00:00Z"}
        )
        text_project.run()
    text_project.run("text.anomalies=flood")
    rows = [row for row in text_project.table("videos") if row["video"].startswith("gate/1")]
    assert [(r["video"], r["frames"], r["has_footage"], r["start_utc"].day) for r in rows] == [
        ("gate/1.mp4", 30, True, 8),
        ("gate/1.mp4~20260401T100000Z", 20, False, 1),
    ]
    assert text_project.table("events", rows[1]["video"])[0]["label"] == "flood"


def test_corrected_timezone_applies_to_videos_without_footage(project):
    shutil.rmtree(project.archive)
    assert get_work_counts(project.rescore("archive.timezone=Asia/Tokyo")) == (0, 0, 0, 0)
    assert project.table("events", GATE)[0]["start_utc"].hour == 13


def test_plan_counts_video_without_footage_as_outdated(project, tiny_clip):
    (project.archive / YARD).unlink()
    counts = project.plan(f"embeddings.backbone={tiny_clip}")["videos"]
    assert counts == {"total": 2, "stale": 1, "fresh": 0, "outdated": 1, "failed": 0}
