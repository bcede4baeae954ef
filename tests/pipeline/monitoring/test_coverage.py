"""The `coverage` table, and silent cameras."""

import shutil
import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pyarrow.parquet as pq
import pytest
from videos import write_video

from pipeline.common.deadline import Deadline
from pipeline.execution.executor import InProcessExecutor
from pipeline.monitoring.run_table import list_recent_runs
from storage.errors import NightsiftError
from storage.store.layout import Store


def read_coverage(project):
    rows = pq.read_table(project.store / "tables/coverage").to_pylist()
    return {(row.pop("camera"), str(row.pop("date"))): row for row in rows}


@pytest.mark.slow
def test_coverage_reports_missing_failed_and_frozen_footage(text_project):
    text_project.configure(
        "events.threshold", 'cameras.gate.timezone = "Asia/Tokyo"\nevents.threshold'
    )
    text_project.add("gate/2026-03-01_23-59-59.mp4", "gate/2026-03-04_12-00-00.mp4")
    text_project.add("yard/2026-03-01_12-00-00.mp4", "roof/2026-03-01_12-00-00.mp4")
    text_project.add("roof/2026-03-04_01-00-00.mp4", frames=20)
    (text_project.archive / "yard/2026-03-03_12-00-00.mp4").write_bytes(b"x" * 500_000)

    def freeze_short_video(jobs, options):
        for result in InProcessExecutor().execute_jobs(jobs, options):
            dead_s = 2.0 if result.media.frames == 20 else 0.0
            yield replace(result, media=replace(result.media, dead_s=dead_s))

    last_seen = "2026-03-01T12:00:04+00:00"
    summary = text_project.run(execute_jobs=freeze_short_video)
    assert summary["silent_cameras"] == {"roof": last_seen, "yard": last_seen}
    rows = read_coverage(text_project)

    def get_seconds(camera, column):
        return [round(rows[camera, f"2026-03-0{day}"][column] * 3600) for day in (1, 2, 3, 4)]

    assert len(rows) == 12
    assert get_seconds("gate", "recorded_h") == get_seconds("gate", "scored_h") == [1, 3, 0, 4]
    assert get_seconds("yard", "scored_h") == [4, 0, 0, 0]
    assert get_seconds("yard", "failed_h") == [0, 0, 2, 0]
    assert get_seconds("roof", "dead_h") == [0, 0, 0, 2]
    assert [rows["yard", "2026-03-03"][key] for key in ("videos", "failed_videos")] == [1, 1]

    assert list(text_project.run("run.retired_cameras=yard")["silent_cameras"]) == ["roof"]
    assert list(text_project.run(cameras=["yard"])["silent_cameras"]) == ["yard"]
    assert not text_project.run("run.silent_after_h=0")["silent_cameras"]
    assert not text_project.run(until="2026-03-01")["silent_cameras"]


def test_only_camera_of_live_archive_is_reported_silent(text_project, monkeypatch):
    now = datetime.now(UTC)
    text_project.add(f"gate/{now - timedelta(hours=1):%Y-%m-%d_%H-%M-%S}.mp4")
    assert not text_project.run()["silent_cameras"]
    later = now + timedelta(days=2)
    monkeypatch.setattr(time, "time", later.timestamp)
    assert list(text_project.run()["silent_cameras"]) == ["gate"]
    assert read_coverage(text_project)["gate", str(later.date())]["recorded_h"] == 0


@pytest.mark.slow
def test_backlog_postponed_by_deadline_is_unscored_until_next_run(rules_project, monkeypatch):
    text_project = rules_project
    text_project.configure("train.steps", "baseline.minutes = 0.01\ntrain.steps")
    text_project.add(*(f"gate/2026-03-0{day}_12-00-00.mp4" for day in (1, 2, 3, 4, 5, 9)))
    text_project.add("gate/2026-03-09_13-00-00.mp4")

    def has_scored_latest_day(_):
        return len(text_project.files("cache/events/*/*.parquet")) >= 3  # with the baseline's video

    def execute_until_deadline(jobs, options):
        for job in jobs:
            yield from InProcessExecutor().execute_jobs([job], options)

    with monkeypatch.context() as patch:
        patch.setattr(Deadline, "has_passed", property(has_scored_latest_day))
        project = text_project.open_project(execute_jobs=execute_until_deadline)
        summary = project.run(deadline="1h").model_dump()
    scored_dates = {row["video"][5:15] for row in text_project.table("scores")}
    assert "2026-03-09" in scored_dates and not {"2026-03-01", "2026-03-02"} & scored_dates
    assert (summary["postponed"], summary["outdated"], summary["failed_now"]) == (4, 0, 0)
    assert read_coverage(text_project)["gate", "2026-03-01"]["scored_h"] == 0
    next_summary = text_project.run()
    assert (summary["decoded"] + next_summary["decoded"], next_summary["postponed"]) == (7, 0)
    assert len({row["video"] for row in text_project.table("scores")}) == 7


def make_video_name(camera, days_ago):
    return f"{camera}/{datetime.now(UTC) - timedelta(days_ago):%Y-%m-%d_%H-%M-%S}.mp4"


@pytest.mark.slow
def test_missing_archive_keeps_report_and_silent_cameras_of_others(text_project, tmp_path):
    text_project.add(make_video_name("door", 5))
    text_project.run()
    text_project.run_on(f"depot={write_video(tmp_path / 'depot/1.mp4', seed=100).parent}")
    shutil.rmtree(tmp_path / "depot")
    text_project.add(make_video_name("gate", 0.01))
    with pytest.raises(NightsiftError, match="is it mounted"):
        text_project.run(archive=None, write_report=True)
    [run] = list_recent_runs(Store(text_project.store), 1)
    assert (run["status"], run["processed"], run["silent_cameras"]) == ("failed", 1, ["door"])
    assert (text_project.store / "reports/latest.html").exists()


def test_future_dated_file_does_not_hide_silent_camera(text_project):
    text_project.add(
        make_video_name("gate", 5), make_video_name("gate", -365), make_video_name("yard", 0.01)
    )
    assert list(text_project.run()["silent_cameras"]) == ["gate"]
