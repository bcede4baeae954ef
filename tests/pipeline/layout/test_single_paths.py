"""The camera and start time of a path that is parsed without its archive."""

import os
from datetime import UTC, datetime

import pytest
from layout_simulator import parse_utc

from pipeline.config.loader import apply_overrides
from pipeline.inventory.path_parsing import parse_camera_and_start


def parse_path(video, *overrides, modified=0):
    camera, start = parse_camera_and_start(video, modified, apply_overrides({}, overrides))
    return camera, start and datetime.fromtimestamp(start, UTC).strftime("%F %T")


@pytest.mark.parametrize(
    ("video", "camera", "start"),
    [
        ("a.mp4", "default", None),
        ("gate/sub/a.mp4", "gate", None),
        ("01/a.mp4", "01", None),
        ("2026-03-01/a.mp4", "default", None),
        ("01.03.2026/gate/a.mp4", "gate", None),
        ("2026/03/01/gate/a.mp4", "gate", None),
        ("20260301/22/gate/a.mp4", "gate", None),
        ("gate/ch01_20260301220509.mp4", "gate", "2026-03-01 22:05:09"),
        ("gate/2026-03-01/22.05.09-22.10.00.dav", "gate", "2026-03-01 22:05:09"),
        ("gate/2026-03-01 22-05.mp4", "gate", "2026-03-01 22:05:00"),
        ("gate/2026-03-01T22:05:09+02:00.mp4", "gate", "2026-03-01 20:05:09"),
        ("gate/2026-03-01/0001.mp4", "gate", None),
        ("gate/2026-02-31_22-05-09.mp4", "gate", None),
    ],
)
def test_camera_and_start_are_parsed(video, camera, start):
    assert parse_path(video) == (camera, start)


def test_pattern_time_format_and_timezone_are_applied():
    pattern = r"archive.pattern=(?P<camera>cam\d+)_(?P<start>.+)\.mp4"
    assert parse_path("x/cam7_1772402400.mp4", pattern) == ("cam7", "2026-03-01 22:00:00")
    day_first = "archive.time_format=%d%m%y-%H%M"
    zone = "cameras.cam7.timezone=Asia/Tokyo"
    _, start = parse_path("x/cam7_010326-2200.mp4", pattern, day_first, zone)
    assert start == "2026-03-01 13:00:00"
    assert parse_path("x/cam7_1772402400.mp4", pattern, "archive.camera=all")[0] == "all"


@pytest.mark.parametrize(("ended", "start"), [("00:40", "00:30"), ("01:40", "01:30")])
def test_modification_time_resolves_repeated_hour(ended, start):
    modified = parse_utc(f"2026-10-25T{ended}")
    result = parse_path(
        "2026-10-25_02-30-00.mp4", "archive.timezone=Europe/Paris", modified=modified
    )
    assert result[1] == f"2026-10-25 {start}:00"


@pytest.mark.slow
def test_start_time_prefers_name_then_header_then_mtime(text_project):
    metadata = {"creation_time": "2026-05-06T07:08:09Z"}
    text_project.add("2026-03-01_22-00-00.mp4", "header.mp4", metadata=metadata)
    os.utime(text_project.add("plain.mp4"), (0, parse_utc("2026-07-01T12:00:04")))
    text_project.run()
    assert [
        (row["time_source"], row["start_utc"].timestamp()) for row in text_project.table("videos")
    ] == [
        ("name", parse_utc("2026-03-01T22:00")),
        ("metadata", parse_utc("2026-05-06T07:08:09")),
        ("modified", parse_utc("2026-07-01T12:00")),
    ]
    event = text_project.table("events", "plain.mp4")[0]
    assert event["end_utc"].timestamp() == parse_utc("2026-07-01T12:00:04")


@pytest.mark.parametrize(
    "video",
    [
        "gate/2026-03-01/2026-03-01_22-00-05.mp4",
        "gate/20260301/20260301220005_20260301221005.mp4",
        "gate/2026/03/01/20260301_220005.mp4",
        "gate/2026-03-01/2026-03-01_22-00-05/1.mp4",
        "gate/2026-03-01_22-00-05/2026-03-01.mp4",
        "gate/2026/03/01/220005.mp4",
    ],
)
def test_repeated_date_is_not_parsed_as_time(video):
    start = parse_camera_and_start(video, 0, apply_overrides({}, []))[1]
    assert datetime.fromtimestamp(start, UTC) == datetime(2026, 3, 1, 22, 0, 5, tzinfo=UTC)
