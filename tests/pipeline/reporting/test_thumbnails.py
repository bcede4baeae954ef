"""Every event gets a thumbnail while its footage exists."""

import subprocess
import sys
import threading

import cv2
import psutil
import pyarrow as pa
import pytest
from videos import read_frame_number

from pipeline.reporting.report import DEFAULT_EVENT_LIMIT, refresh_latest_report
from pipeline.tables.schemas import get_events_table
from storage.store.layout import Store

pytestmark = pytest.mark.slow


def refresh_thumbnails(project, *overrides):
    """Return the number of stored thumbnails."""
    refresh_latest_report(Store(project.store), project.get_context(*overrides))
    return len(project.files("thumbnails/*/*.jpg"))


def add_videos(project, count, day=1):
    names = (f"gate/2026-03-{day:02}_{n // 60:02}-{n % 60:02}-00.mp4" for n in range(count))
    project.add(*names, frames=8, size=(32, 32))


def test_each_event_gets_thumbnail_of_its_box_frame(text_project):
    text_project.add("gate/2026-03-01_10-00-00.mp4", frames=510, size=(80, 32), options={"g": "1"})
    text_project.run()
    [event], table = text_project.table("events"), get_events_table(Store(text_project.store))
    rows = [event | {"event_id": str(frame), "box_frame": frame} for frame in range(510)]
    temporary_path = table.write_temporary_shard([pa.Table.from_pylist(rows, table.schema)], set())
    table.store.commit_file(temporary_path, table.get_shard_path("2026-03-01"))
    refresh_thumbnails(text_project)
    directory = text_project.store / "thumbnails" / event["content"]
    numbers = [
        read_frame_number(cv2.imread(str(directory / f"{frame}.jpg"))) for frame in range(510)
    ]
    assert numbers == [*range(510)]


def test_thumbnails_postponed_by_deadline_are_created_next_time(text_project):
    add_videos(text_project, DEFAULT_EVENT_LIMIT + 2)
    text_project.run()
    refresh_latest_report(Store(text_project.store), text_project.get_context(), stop_at=0)
    assert len(text_project.files("thumbnails/*/*.jpg")) == DEFAULT_EVENT_LIMIT
    assert refresh_thumbnails(text_project) == DEFAULT_EVENT_LIMIT + 2


def test_decoder_crash_loses_no_thumbnail(text_project):
    def kill_decoder_after_first_thumbnail():
        while not (text_project.files("thumbnails/*/*.jpg") or is_finished.wait(0.001)):
            pass
        for process in set(psutil.Process().children()) - earlier_processes:
            process.kill()
            killed_processes.append(process)

    add_videos(text_project, 30)
    text_project.run()
    earlier_processes, killed_processes = set(psutil.Process().children()), []
    is_finished = threading.Event()
    killer = threading.Thread(target=kill_decoder_after_first_thumbnail)
    killer.start()
    try:
        assert refresh_thumbnails(text_project) == 30
    finally:
        is_finished.set()
        killer.join()
    assert killed_processes


def test_thumbnails_are_created_after_archive_is_remounted(text_project, tmp_path):
    add_videos(text_project, 2)
    text_project.run()
    text_project.archive.rename(tmp_path / "unmounted")
    assert refresh_thumbnails(text_project) == 0
    (tmp_path / "unmounted").rename(text_project.archive)
    assert refresh_thumbnails(text_project) == 2


def test_rescore_creates_thumbnails_for_earlier_dates(text_project):
    for day in (1, 2):
        add_videos(text_project, 1, day)
        text_project.run("events.threshold=1.0")
        assert refresh_thumbnails(text_project, "events.threshold=1.0") == 0
    text_project.rescore()
    assert refresh_thumbnails(text_project) == 2


@pytest.mark.parametrize("has_main_file", [True, False], ids=["script", "interactive"])
def test_decoder_works_without_main_guard(text_project, tmp_path, has_main_file):
    add_videos(text_project, 1)
    text_project.run()
    source = (
        "from pipeline.reporting.report import refresh_latest_report\n"
        "from storage.store.layout import Store\n"
        f"with open({str(tmp_path / 'starts')!r}, 'a') as file: file.write('started')\n"
        f"refresh_latest_report(Store.open({str(text_project.store)!r}, must_exist=True), None)\n"
    )
    script = tmp_path / "script.py"
    script.write_text(source)
    command = [sys.executable, script if has_main_file else "-"]
    subprocess.run(command, input=source, text=True, check=True, timeout=120)
    assert (tmp_path / "starts").read_text() == "started"
    assert len(text_project.files("thumbnails/*/*.jpg")) == 1
