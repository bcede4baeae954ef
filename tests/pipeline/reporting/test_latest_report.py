"""latest.html shows the store's current state, and never an all-clear without evidence."""

import html
import re
from pathlib import Path

import numpy as np
import pytest
from street import HEIGHT, WIDTH, write_scene_video

from pipeline.execution.executor import InProcessExecutor
from pipeline.reporting.report import refresh_latest_report
from storage.errors import NightsiftError
from storage.store.layout import Store

pytestmark = pytest.mark.slow

NO_EVENTS = "events.threshold=1.0"


def refresh_page(project, *overrides):
    refresh_latest_report(Store(project.store), project.get_context(*overrides))
    return (project.store / "reports/latest.html").read_text()


def run_and_refresh(project, *overrides):
    project.run(*overrides)
    return refresh_page(project, *overrides)


def get_totals(page):
    return dict(re.findall(r"<dt>(.*?)</dt><dd>(.*?)</dd>", page))


def get_alerts(page):
    return html.unescape("\n".join(re.findall(r'<li class="alert.*?>(.*?)</li>', page, re.S)))


def get_bands(page):
    return set(re.findall(r'class="band (\w+)', page))


def test_scored_footage_without_events_has_no_alert(text_project):
    text_project.add("gate/2026-03-01_10-00-00.mp4")
    page = run_and_refresh(text_project, NO_EVENTS)
    assert (get_alerts(page), get_bands(page)) == ("", {"ok"})
    assert "No events in 4 s of scored footage." in page


def test_failed_run_is_shown_until_run_succeeds(text_project, tmp_path):
    text_project.add("gate/2026-03-01_10-00-00.mp4")
    run_and_refresh(text_project)
    text_project.archive.rename(tmp_path / "unmounted")
    text_project.archive.mkdir()
    with pytest.raises(NightsiftError):
        text_project.run()
    assert re.search(r"run of .* failed: .*is it mounted", get_alerts(refresh_page(text_project)))
    text_project.rescore()
    assert "is it mounted" in get_alerts(refresh_page(text_project))
    (tmp_path / "unmounted").rename(text_project.archive)
    assert get_alerts(run_and_refresh(text_project)) == ""


def test_invalid_settings_and_corrupt_table_replace_stale_page(text_project):
    text_project.add("gate/2026-03-01_10-00-00.mp4")
    run_and_refresh(text_project)
    text_project.configure("events.threshold", "events.treshold")
    page = Path(refresh_latest_report(Store(text_project.store), None)).read_text()
    text_project.configure("events.treshold", "events.threshold")
    assert "treshold" in get_alerts(page)
    assert get_totals(page)["events"] == "1"
    (text_project.store / "tables/videos/2026-03-01.parquet").write_text("truncated")
    with pytest.raises(NightsiftError):
        refresh_page(text_project)
    page = (text_project.store / "reports/latest.html").read_text()
    assert "2026-03-01.parquet is corrupt" in get_alerts(page)
    assert not get_totals(page) and "No events" not in page


def test_rescore_replaces_events(text_project):
    text_project.add("gate/2026-03-01_10-00-00.mp4")
    assert get_totals(run_and_refresh(text_project))["events"] == "1"
    text_project.rescore(NO_EVENTS)
    assert get_totals(refresh_page(text_project, NO_EVENTS))["events"] == "0"


def test_failed_video_on_existing_date_is_listed_with_content_hash(text_project):
    failed_video = "gate/2026-03-01_11-00-00.mp4"
    text_project.add("gate/2026-03-01_10-00-00.mp4")
    run_and_refresh(text_project)
    text_project.add("gate/2026-03-02_10-00-00.mp4")
    (text_project.archive / failed_video).write_text("truncated")
    page = run_and_refresh(text_project)
    assert failed_video in page and "No video" not in page
    assert text_project.table("videos", failed_video)[0]["content"] in page

    text_project.add("gate/2026-03-03_10-00-00.mp4")
    assert "1 video on other dates failed" in run_and_refresh(text_project)


def test_events_and_videos_cover_the_same_period(text_project):
    text_project.add("gate/2026-03-02_10-00-00.mp4", "gate/2026-03-02_11-00-00.mp4")
    run_and_refresh(text_project)
    text_project.add("gate/2026-03-01_10-00-00.mp4", "gate/2026-03-03_10-00-00.mp4")
    totals = get_totals(run_and_refresh(text_project))
    assert (totals["videos"], totals["events"]) == ("4", "4")


def test_event_past_midnight_is_in_next_report(text_project):
    text_project.add("gate/2026-03-01_10-00-00.mp4", "gate/2026-03-01_23-59-56.mp4")
    run_and_refresh(text_project)
    text_project.add("gate/2026-03-02_00-00-00.mp4")
    totals = get_totals(run_and_refresh(text_project))
    assert (totals["videos"], totals["events"]) == ("1", "1")


def test_deleting_old_footage_does_not_widen_the_period(text_project):
    old_path = text_project.add("gate/2026-03-01_10-00-00.mp4")
    run_and_refresh(text_project)
    old_path.unlink()
    text_project.add("gate/2026-03-09_10-00-00.mp4")
    assert get_totals(run_and_refresh(text_project))["videos"] == "1"


def test_black_footage_is_drawn_as_dead(text_project):
    write_scene_video(
        text_project.archive / "gate/2026-03-01_10-00-00.mp4",
        lambda _: np.zeros((HEIGHT, WIDTH)),
        12,
    )
    page = run_and_refresh(text_project, NO_EVENTS)
    assert get_bands(page) == {"dead"}
    assert "12 s of footage is black or frozen" in get_alerts(page)
    assert "This is not an all-clear" in page


def test_postponed_videos_are_drawn_as_unscored(text_project):
    def execute_first_job(jobs, options):
        return InProcessExecutor().execute_jobs(jobs[:1], options)

    text_project.add("gate/2026-03-01_10-00-00.mp4", "yard/2026-03-01_11-00-00.mp4")
    assert text_project.run(NO_EVENTS, execute_jobs=execute_first_job)["postponed"] == 1
    page = refresh_page(text_project, NO_EVENTS)
    assert get_bands(page) == {"ok", "unscored"}
    assert (get_totals(page)["videos"], get_totals(page)["not scored"]) == ("2", "1")
    assert "This is not an all-clear" in page and "no footage" not in page
    assert get_alerts(run_and_refresh(text_project, NO_EVENTS)) == ""


def test_camera_with_short_baseline_is_drawn_as_uncalibrated(text_project):
    write_scene_video(text_project.archive / "gate/2026-03-01_10-00-00.mp4", seconds=4)
    page = run_and_refresh(text_project, 'run.scorers=["scene"]', "motion.height=64")
    assert get_bands(page) == {"uncalibrated"}
    assert re.search(r"not calibrated.*gate", get_alerts(page))
    assert "This is not an all-clear" in page


def test_unchanged_store_rewrites_no_report(text_project):
    text_project.add("gate/2026-03-01_10-00-00.mp4")
    run_and_refresh(text_project)
    expected = text_project.files("reports/*")
    run_and_refresh(text_project)
    assert text_project.files("reports/*") == expected
