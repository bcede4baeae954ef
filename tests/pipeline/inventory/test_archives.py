import json
import shutil
from datetime import UTC
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from videos import write_video

from pipeline.config.context import CommandOptions
from pipeline.inventory.archives import find_archive_file, validate_output_path
from pipeline.inventory.persistence import load_inventory
from pipeline.reporting.alerts import list_run_alerts
from storage.errors import NightsiftError, UsageError, format_error
from storage.store.layout import FORMAT_VERSION, Store

GATE = "gate/2026-03-01_22-00-00.mp4"


@pytest.fixture
def project(project):
    project.add(GATE)
    project.run()
    return project


def list_video_sources(project):
    return [(row["source"], row["video"], row["camera"]) for row in project.table("videos")]


@pytest.mark.slow
def test_two_archives_with_same_path_share_a_store(project, tmp_path):
    depot = tmp_path / "depot"
    for seed, name in enumerate([GATE, "dock/1.mp4"]):
        write_video(depot / name, 20, seed=100 + seed)
    assert project.run_on(f"depot={depot}")["videos"]["total"] == 2
    expected = [("depot", "dock/1.mp4", "dock"), ("default", GATE, "gate")]
    assert list_video_sources(project) == [*expected, ("depot", f"{GATE}@depot", "gate")]
    assert all(row["has_footage"] for row in project.table("videos"))
    assert {(row["source"], row["video"]) for row in project.table("events")} == {
        row[:2] for row in list_video_sources(project)
    }
    for archive, total in ((None, 3), ("depot", 2), (str(depot), 2), (str(project.archive), 1)):
        videos = project.run_on(archive)["videos"]
        assert (videos["total"], videos["cached"]) == (total, total)
    assert project.rescore(match=["gate/*.mp4"])["videos"]["total"] == 2
    store = Store(project.store)
    assert find_archive_file(store, load_inventory(store)[f"{GATE}@depot"]).path == str(
        depot / GATE
    )
    with pytest.raises(UsageError, match="never written to"):
        validate_output_path(store, depot / "out")
    project.rescore("archive.cameras_by_source=true")
    assert [camera for *_, camera in list_video_sources(project)] == [
        "depot/dock",
        "gate",
        "depot/gate",
    ]


@pytest.mark.slow
def test_video_moved_to_another_archive_keeps_name_and_rows(project, tmp_path):
    [event] = project.table("events")
    depot = write_video(tmp_path / "depot/gate/1.mp4", seed=100).parents[1]
    project.add("stays.mp4")
    project.run_on(f"depot={depot}")
    project.run()
    shutil.move(project.archive / GATE, depot / GATE)
    for _ in range(2):
        assert project.run_on(None)["decoded"] == 0
        [moved] = project.table("events", GATE)
        assert (moved["source"], moved["event_id"]) == ("depot", event["event_id"])


def test_move_seen_in_two_runs_leaves_one_video(project, tmp_path):
    [event] = project.table("events")
    (tmp_path / "depot/gate").mkdir(parents=True)
    shutil.move(project.archive / GATE, tmp_path / "depot" / GATE)
    project.run_on(f"depot={tmp_path / 'depot'}")
    for _ in range(2):
        assert project.run_on(None)["videos"]["cached"] == 1
        [moved] = project.table("events")
        assert (moved["source"], moved["event_id"]) == ("depot", event["event_id"])
        shutil.rmtree(project.archive, ignore_errors=True)


@pytest.mark.slow
def test_forget_keeps_same_path_in_another_source(project, tmp_path):
    project.run_on(f"depot={write_video(tmp_path / 'depot' / GATE, seed=100).parents[1]}")
    assert project.forget(writes=False, match=["gate/*.mp4"])["videos"] == 2
    assert project.forget(match=[GATE])["examples"] == [GATE]
    assert project.run_on(None)["decoded"] == 0
    assert list_video_sources(project) == [("depot", f"{GATE}@depot", "gate")]


def test_credentials_in_settings_and_output_urls_are_rejected(project):
    setting = 'synthesis.endpoint="https://me:hush@localhost/v1"'
    with pytest.raises(UsageError, match="no password"):
        project.get_options(setting)
    with pytest.raises(UsageError, match="no password"):
        CommandOptions(str(project.store), "s3://me:hush@bucket/a.toml")
    project.append_settings(setting)
    with pytest.raises(UsageError, match="no password"):
        project.run()
    assert "hush" not in format_error(OSError(Path("s3://me:hush@bucket/a.csv")))
    with pytest.raises(UsageError, match="not to a URL"):
        validate_output_path(Store(project.store), Path("s3://bucket/out"))


@pytest.mark.slow
def test_unrelated_or_overlapping_archive_is_rejected(project, tmp_path):
    before = project.tables()
    other = write_video(tmp_path / "other" / GATE, seed=100).parents[1]
    for directory in (project.archive, other):
        (directory / "empty.mp4").touch()
    for archive, message in (
        (other, "add it as NAME="),
        (f"again={project.archive}", "overlaps"),
        (f"part={project.archive}/gate", "overlaps"),
    ):
        with pytest.raises(UsageError, match=message):
            project.run_on(str(archive))
    assert project.tables() == before
    project.store = tmp_path / "named"
    project.run_on(f"depot={project.archive}")
    with pytest.raises(UsageError, match="have names"):
        project.run_on(str(other))


def test_archive_may_be_beside_but_not_inside_store_directories(project):
    project.store = project.archive.parent
    assert project.run()["videos"]["processed"] == 1
    with pytest.raises(UsageError, match="never written to"):
        project.run_on(f"nested={project.store}/cache")


def test_format_1_store_opens_and_gains_columns(project):
    before = project.tables()
    added_columns = "source verdict probability reused dead_s lost_s checksum images_fps replaced"
    added_columns += " left_bucket"
    for path in project.store.rglob("*.parquet"):
        table = pq.read_table(path).replace_schema_metadata(pq.read_metadata(path).metadata)
        pq.write_table(table.drop_columns(set(added_columns.split()) & {*table.column_names}), path)
    manifest_path = project.store / "nightsift-store.json"
    manifest_path.write_text(
        json.dumps(json.loads(manifest_path.read_text()) | {"format": 1, "sources": {}})
    )
    assert project.run()["videos"] == {"total": 1, "processed": 0, "cached": 1, "failed": 0}
    for name, table in project.tables().items():
        assert table[0].keys() == before[name][0].keys() and table[0]["source"] == "default"
    assert project.table("scores")[0]["score"] == before["scores"][0]["score"]
    shutil.rmtree(project.store / "tables")
    project.rescore()
    assert project.table("events")[0]["probability"] is None
    assert Store(project.store).read_manifest().format == FORMAT_VERSION


@pytest.mark.slow
def test_run_on_one_archive_keeps_alert_of_another(project, tmp_path):
    project.add("gate/a.mp4")
    write_video(tmp_path / "depot/yard/b.mp4", seed=9)
    project.run()
    project.run_on(f"depot={tmp_path / 'depot'}")
    (tmp_path / "depot/yard").rename(tmp_path / "unmounted")
    with pytest.raises(NightsiftError):
        project.run_on("depot")
    project.run()
    [alert] = list_run_alerts(Store(project.store), UTC)
    assert "is it mounted" in alert.text
    (tmp_path / "unmounted").rename(tmp_path / "depot/yard")
    project.run_on("depot")
    assert list_run_alerts(Store(project.store), UTC) == []
