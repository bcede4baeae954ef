import base64
import csv
import json
import re
import shutil
import subprocess
import sys

import av
import cv2
import numpy as np
import pytest
from project_fixture import ProjectFixture
from street import make_runner_renderer, write_scene_video
from videos import draw_numbered_frame, read_frame_number

from pipeline.common.progress import Progress
from pipeline.labels.marks import MarkStore
from pipeline.operations.export_events import EventExportOptions, export_events
from pipeline.reporting.clips import ClipOptions
from pipeline.reporting.report import refresh_latest_report, write_report
from pipeline.tables.reader import EventFilter, TableReader, list_top_events
from storage.errors import UsageError
from storage.store.layout import Store

pytestmark = pytest.mark.slow


def render_report(project, **selection):
    path = project.config.with_name("report.html")
    write_report(project.get_context(**selection), None, 24, path)
    return path.read_text()


def run_and_refresh(project, *overrides):
    project.run(*overrides)
    refresh_latest_report(Store(project.store), project.get_context(*overrides))
    return (project.store / "reports/latest.html").read_text()


def decode_thumbnails(page):
    encoded = re.findall(r'data:image/jpeg;base64,([^"]+)', page)
    return [cv2.imdecode(np.frombuffer(base64.b64decode(data), np.uint8), 1) for data in encoded]


def run_export(project, output_directory, event_filter=None, **options):
    export_options = EventExportOptions(event_filter or EventFilter(), **options)
    return export_events(
        project.get_context(), output_directory, export_options, Progress()
    ).model_dump()


def list_events(context, scorer=None, **options):
    return list_top_events(context, scorer, 0, **options).model_dump()


def decode_clip(path):
    with av.open(path) as clip:
        assert clip.streams.video[0].codec.name == "h264"
        return [frame.to_ndarray(format="rgb24") for frame in clip.decode(video=0)]


@pytest.fixture(scope="module")
def street(tmp_path_factory, tiny_xclip):
    """A runner from 4 to 8 s, then a gap, and a file that fails."""
    project = ProjectFixture(tmp_path_factory.mktemp("street"), tiny_xclip, scorers=["text"])
    project.configure('["text"]', '["scene"]')
    project.configure("threshold = 0.0", 'threshold = 0.5\ncameras.gate.timezone = "Asia/Tokyo"')
    write_scene_video(project.archive / "gate/2026-03-01_22-00-00.mp4", seconds=62)
    write_scene_video(
        project.archive / "gate/2026-03-01_22-05-00.mp4", make_runner_renderer(4, 8), seconds=14
    )
    (project.archive / "gate/2026-03-01_22-07-00.mp4").write_text("no")
    project.run("motion.height=64", 'baseline.match=["*22-00-00*"]')
    return project


def test_report_shows_event_time_box_and_label(street):
    page, [event] = render_report(street), street.table("events")
    assert re.search(r"2026-03-01 22:05:0[34] JST", page)
    assert all(text in page for text in ("fast movement", "1 gap", "not a video in a known"))
    assert "2 processed, 0 cached, 1 failed" in page
    assert not re.search(r'(src|href)="(?!data:)', page)
    assert re.search(r'class="band ok" d="(M[\d.]+ 0h[\d.]+){2}"', page)
    assert f'<rect x="{event["x0"]:.1f}" y="{event["y0"]:.1f}"' in page
    [thumbnail] = decode_thumbnails(page)
    expected = make_runner_renderer(4, 8)(event["box_frame"] / 10)
    assert np.abs(thumbnail[..., 0] - expected).max() < 40


def test_clip_boxes_cover_runner_only_when_requested(street, tmp_path):
    def find_box_pixels(output_directory, has_boxes):
        run_export(street, output_directory, clip_options=ClipOptions(has_boxes))
        frames = np.array(decode_clip(next(output_directory.glob("*.mp4"))), int)
        return frames[..., 0] - frames[..., 2] > 120

    assert not find_box_pixels(tmp_path / "plain", False).any()
    box_pixels = find_box_pixels(tmp_path / "boxed", True)
    assert not box_pixels[:15].any() and not box_pixels[-15:].any()
    rows, columns = np.nonzero(box_pixels[35])
    assert rows.min() <= 67 <= rows.max()
    assert columns.min() <= 1.5 * 32 + 4 <= columns.max()


def test_output_path_inside_archive_is_rejected(street):
    with pytest.raises(UsageError, match="never written"):
        write_report(street.get_context(), None, 1, street.archive / "report.html")
    with pytest.raises(UsageError, match="never written"):
        run_export(street, street.archive / "events")


def test_empty_selection_has_report(street):
    assert "No footage" in render_report(street, since="2030-01-01")


def test_reports_show_new_dates_and_keep_thumbnails_of_deleted_footage(text_project, tmp_path):
    text_project.add("gate/2026-03-01_10-00-00.mp4", "yard/2026-03-01_10-00-00.mkv")
    assert len(decode_thumbnails(run_and_refresh(text_project))) == 2
    expected_files = text_project.files("reports/*")
    run_and_refresh(text_project)
    assert text_project.files("reports/*") == expected_files

    text_project.add("gate/2026-03-03_10-00-00.mp4")
    page = run_and_refresh(text_project)
    assert len(decode_thumbnails(page)) == 1
    assert "no footage" in page  # of the yard

    shutil.rmtree(text_project.archive)
    assert len(decode_thumbnails(render_report(text_project))) == 3
    assert (
        run_export(text_project, tmp_path / "clips", clip_options=ClipOptions())["without_footage"]
        == 3
    )


def test_no_thumbnail_for_changed_file_or_past_retention(text_project):
    text_project.add("2020-03-01_10-00-00.mp4")
    page = run_and_refresh(text_project, "retention.images_days=30")
    assert not decode_thumbnails(page)
    assert text_project.table("videos")[0]["content"] in page  # so that `forget` finds the page
    text_project.add("2020-03-01_10-00-00.mp4", frames=50)
    assert not decode_thumbnails(render_report(text_project))
    assert not list(text_project.store.glob("thumbnails/*/*.jpg"))


def test_clip_spans_all_files_of_event(text_project, tmp_path):
    text_project.add("a/2026-03-01_23-59-56.avi", codec="mpeg4", size=(161, 97))
    text_project.add("a/2026-03-02_00-00-00.ts", size=(320, 192))
    (text_project.archive / "images").mkdir()
    for index in range(12):
        cv2.imwrite(
            str(text_project.archive / f"images/{index}.png"), draw_numbered_frame(index, 160, 96)
        )
    text_project.run()
    run_export(text_project, tmp_path / "out", file_format="json", clip_options=ClipOptions())
    events = json.loads((tmp_path / "out/events.json").read_text())
    clips = {
        e["video"]: list(map(read_frame_number, decode_clip(tmp_path / "out" / e["clip"])))
        for e in events
    }
    assert clips == {"a/2026-03-01_23-59-56.avi": 2 * [*range(40)], "images": [*range(12)]}


def test_names_are_escaped_and_verdicts_are_exported(text_project, tmp_path):
    name, label = "=1+1/<script>a;=2.mp4", "@sum(<b>1</b>)"
    text_project.add(name, "b/other.mp4")
    text_project.run(f"text.anomalies=[{json.dumps(label)}]")
    page = render_report(text_project)
    assert "&lt;script&gt;a" in page and "<script>" not in page and "<b>1" not in page

    reader = TableReader(text_project.get_context())
    MarkStore(reader.store).set_verdict(
        text_project.table("events", name)[0], reader.get_time_range, "false"
    )
    assert "leaving out 1 marked false" in render_report(text_project)
    assert list_events(text_project.get_context(), verdict="unmarked")["total"] == 1
    run_export(text_project, tmp_path / "csv", EventFilter(verdict="false"))
    with (tmp_path / "csv/events.csv").open(newline="") as file:
        [row] = csv.DictReader(file)
    cells = [row[column] for column in ("video", "camera", "label", "verdict")]
    assert cells == [f"./{name}", "'=1+1", f"'{label}", "false"]
    run_export(text_project, tmp_path / "json", EventFilter(verdict="false"), file_format="json")
    [row] = json.loads((tmp_path / "json/events.json").read_text())
    assert (row["video"], row["label"], row["verdict"]) == (name, label, "false")


def test_readers_default_to_the_configured_scorers(text_project, tmp_path):
    text_project.add("gate/2026-03-01_10-00-00.mp4")
    text_project.run()
    text_project.add("gate/2026-03-02_10-00-00.mp4")
    text_project.run('run.scorers=["combined"]', 'combined.signals=["text"]')
    assert len(text_project.table("events")) == 3

    result = list_events(text_project.get_context())
    assert [event["scorer"] for event in result["events"]] == ["text"]
    assert (result["other_scorers"], result["videos_of_other_scorers"]) == (["combined"], 1)
    assert list_events(text_project.get_context(), "combined")["total"] == 2
    assert run_export(text_project, tmp_path / "events")["events"] == 1
    page = render_report(text_project)
    assert page.count('class="card"') == 1
    assert "1 video not searched for events by text" in page

    # No selected video has results of run.scorers, so the scorer that did run is shown.
    for context in (
        text_project.get_context(since="2026-03-02"),
        text_project.get_context('run.scorers=["scene"]'),
    ):
        result = list_events(context)
        assert {event["scorer"] for event in result["events"]} == {"combined"}
        assert result["scorers"] == ["combined"]
    for path in Store(text_project.store).inventory_copy_paths:
        path.unlink()
    assert list_events(text_project.get_context('run.scorers=["scene"]'))["total"] == 2


def test_configured_scorer_without_events_has_no_fallback(text_project):
    text_project.add("gate/a.mp4")
    text_project.run("events.threshold=1.0")
    text_project.run('run.scorers=["combined"]', 'combined.signals=["text"]')
    result = list_events(text_project.get_context())
    assert (result["scorers"], result["total"]) == (["text"], 0)


def test_report_module_imports_neither_torch_nor_av():
    check = (
        "import sys, pipeline.reporting.report; sys.exit(bool({'torch', 'av'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
