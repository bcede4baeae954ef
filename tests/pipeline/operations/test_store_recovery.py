"""Corrupt store files, unmounted archives and short baselines lose no published row."""

import json
import os
import shutil

import numpy as np
import pyarrow as pa
import pytest
from dated_videos import list_outcomes
from street import HEIGHT, make_runner_renderer, write_scene_video
from typer.testing import CliRunner

from flows.cli.main import app
from pipeline.monitoring.status import get_store_status
from storage.cache.cache import Cache
from storage.errors import NightsiftError
from storage.store.layout import Store

VIDEOS = "gate/2026-03-01_22-00-00.mp4", "yard/2026-03-02_22-00-00.mp4"
SCENE_ONLY = 'combined.signals=["scene"]', "run.scorers=combined", f"motion.height={HEIGHT}"


def truncate_file(path):
    path.write_bytes(path.read_bytes()[:40])


def corrupt_page(path):
    with path.open("r+b") as file:
        file.seek(30)
        file.write(b"12345678")


@pytest.fixture
def scene_project(text_project):
    """Four videos of 20 s, so that the baseline falls under a minute without any two."""
    text_project.configure("events.threshold = 0.0", "")
    for index in range(3):
        write_scene_video(
            text_project.archive / f"gate/2026-03-01_22-0{index}-00.mp4", first_s=7 * index
        )
    write_scene_video(
        text_project.archive / "gate/2026-03-01_23-00-00.mp4", make_runner_renderer(8, 12)
    )
    text_project.run(*SCENE_ONLY)
    assert len(text_project.table("events")) == 1
    return text_project


@pytest.mark.parametrize("corrupt_file", [truncate_file, os.unlink])
def test_corrupt_manifest_is_restored_from_its_backup(text_project, corrupt_file):
    text_project.add(*VIDEOS)
    text_project.run()
    manifest = text_project.store / "nightsift-store.json"
    expected = manifest.read_bytes()
    corrupt_file(manifest)
    assert get_store_status(text_project.get_context()).events == 2
    assert list_outcomes(text_project.verify()) == ["repaired"]
    assert manifest.read_bytes() == expected


@pytest.mark.parametrize("corrupt_file", [truncate_file, os.unlink])
def test_verify_rebuilds_a_manifest_that_has_no_backup(text_project, corrupt_file):
    text_project.add(*VIDEOS)
    text_project.run()
    expected = text_project.tables()
    for path in text_project.store.glob("nightsift-store*.json"):
        corrupt_file(path)
    with pytest.raises(NightsiftError, match="`nightsift verify` rebuilds it"):
        text_project.run()
    result = CliRunner().invoke(app, ["verify", "--store", str(text_project.store), "--json"])
    assert list_outcomes(json.loads(result.stdout)) == ["reset"]
    assert (text_project.run()["decoded"], text_project.tables()) == (0, expected)


@pytest.mark.parametrize("has_caches", [True, False])
def test_scores_and_events_survive_the_loss_of_inventory_and_videos(text_project, has_caches):
    text_project.add("gate/no-time-in-its-name.mp4", *VIDEOS)
    text_project.run()
    expected = {name: text_project.table(name) for name in ("scores", "events")}
    (text_project.archive / "gate/no-time-in-its-name.mp4").unlink()
    (text_project.archive / VIDEOS[0]).unlink()
    for path in text_project.store.glob("inventory*.parquet"):
        path.unlink()
    for name in ["tables/videos"] + ["cache"] * (not has_caches):
        shutil.rmtree(text_project.store / name)
    text_project.run()
    for name, rows in expected.items():
        actual = text_project.table(name)
        assert [row | {"stamp": ""} for row in actual] == [row | {"stamp": ""} for row in rows]


@pytest.mark.parametrize("table", ["videos", "scores", "events", "coverage", "runs"])
@pytest.mark.parametrize("corrupt_file", [truncate_file, corrupt_page])
def test_run_rebuilds_a_corrupt_shard(text_project, table, corrupt_file):
    text_project.add(VIDEOS[0])
    text_project.run()
    corrupt_file(next(text_project.store.glob(f"tables/{table}/*")))
    text_project.add("gate/2026-03-01_23-00-00.mp4")
    text_project.run()
    assert len(text_project.table("events")) == 2 and text_project.verify()["damaged"] == []


@pytest.mark.slow
@pytest.mark.parametrize(
    "pattern", ["motion/*/*.h5", "usual_motion/*/camera.*", "combined/*/*.parquet", "events/*/*t"]
)
def test_verify_rebuilds_a_file_from_its_recipe(scene_project, pattern):
    project, expected = scene_project, scene_project.tables()
    truncate_file(path := min(project.store.glob(f"cache/{pattern}")))
    other_files = {
        p: stat for p, stat in project.files("cache/*/*/*").items() if "media" not in p.parts
    }
    del other_files[path]
    assert list_outcomes(project.verify()) == ["repaired"]
    assert other_files.items() < project.files("cache/*/*/*").items()
    assert not project.files("cache/embeddings") and project.tables() == expected


@pytest.mark.slow
def test_rows_survive_forgetting_most_of_a_baseline(scene_project):
    project = scene_project
    project.forget(match=["*22-00-00.mp4", "*22-01-00.mp4"])
    expected = project.tables()
    assert project.run(*SCENE_ONLY)["outdated"] == 2
    assert project.tables() == expected and len(expected["events"]) == 1
    write_scene_video(project.archive / "gate/2026-03-02_22-00-00.mp4", seconds=40)
    assert project.run(*SCENE_ONLY)["outdated"] == 0


@pytest.mark.slow
def test_rows_survive_the_loss_of_caches_and_most_of_a_baseline(scene_project):
    project, expected = scene_project, scene_project.table("scores")
    shutil.rmtree(project.store / "cache")
    for path in sorted(project.archive.glob("gate/*"))[:2]:
        path.unlink()
    project.run(*SCENE_ONLY)
    assert project.table("scores") == expected and len(project.table("events")) == 1


def test_features_and_their_directory_are_synced_before_the_table(text_project, monkeypatch):
    synced_inodes, fsync = [], os.fsync

    def record_fsync(descriptor):
        synced_inodes.append(os.fstat(descriptor).st_ino)
        fsync(descriptor)

    text_project.add(VIDEOS[0])
    monkeypatch.setattr(os, "fsync", record_fsync)
    text_project.run()
    [features], [shard] = (
        text_project.files("cache/*/*/*.h5"),
        text_project.files("tables/scores/*"),
    )
    last_inodes = synced_inodes[::-1]
    positions = [last_inodes.index(p.stat().st_ino) for p in (shard, features.parent, features)]
    assert positions == sorted(positions)


def test_nulls_are_kept_in_a_cached_table(tmp_path):
    cache = Cache(Store(tmp_path), "stage", {}, ".parquet")
    table = pa.table({"count": [1, None], "label": [None, "a"], "empty": pa.nulls(2, pa.float32())})
    cache.write_table("content", table)
    with cache.open_columns("content") as columns:
        assert pa.table(dict(columns), table.schema) == table
        assert columns["count"].dtype == np.int64


@pytest.mark.slow
@pytest.mark.parametrize("table", ["videos", "scores", "events"])
def test_run_without_new_videos_rebuilds_a_corrupt_shard_that_it_reads(text_project, table):
    text_project.add(VIDEOS[0])
    text_project.run()
    expected = text_project.tables()
    corrupt_page(next(text_project.store.glob(f"tables/{table}/*")))
    summary = text_project.run(write_report=True)
    assert "report" in summary and text_project.tables() == expected


def test_status_shows_failed_runs(text_project):
    text_project.add(*VIDEOS)
    text_project.run()
    shutil.rmtree(text_project.archive)
    for _ in range(2):
        with pytest.raises(NightsiftError):
            text_project.run()
    runs = get_store_status(text_project.get_context()).model_dump()["runs"]
    assert [run["status"] for run in runs] == ["failed", "failed", "ok"]
    output = CliRunner().invoke(app, ["status", "--store", str(text_project.store)]).stdout
    assert output.count("is it mounted") == 2


def test_marks_without_an_intact_copy_are_reported_and_do_not_stop_the_run(text_project):
    text_project.add(VIDEOS[0])
    text_project.run()
    text_project.mark_event(VIDEOS[0])
    for path in text_project.store.glob("marks/**/*.json"):
        truncate_file(path)
    text_project.add(VIDEOS[1])
    [failure] = text_project.run()["failures"]
    assert failure["video"] == VIDEOS[0] and "no intact copy" in failure["error"]
    assert len(text_project.table("events")) == len(text_project.files("marks/**/*.json")) == 2


@pytest.mark.slow
def test_rewritten_file_keeps_its_event_while_the_baseline_is_too_short(scene_project):
    project = scene_project
    project.forget(match=["*22-00-00.mp4", "*22-01-00.mp4"])
    with (project.archive / "gate/2026-03-01_23-00-00.mp4").open("ab") as file:
        file.write(b"\0\0\0\x08free")
    project.run(*SCENE_ONLY)
    assert len(project.table("events")) == 1
