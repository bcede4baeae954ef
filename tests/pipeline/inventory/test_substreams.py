"""Recorder layouts with main streams and sub streams, tested through complete runs."""

from datetime import UTC, datetime

import pytest


def list_videos(project):
    return [(row["camera"], row["start_utc"]) for row in project.table("videos")]


def test_cameras_below_date_directories_get_names_and_times(project):
    project.add(*(f"recordings/2026-03-01/22/{name}.mp4" for name in ("gate/00.00", "yard/05.10")))
    [template] = project.plan()["layouts"]["default"]["templates"]
    assert (template["path_count"], template["example"]["camera"]) == (2, "gate")
    project.run()
    expected = [
        ("gate", datetime(2026, 3, 1, 22, tzinfo=UTC)),
        ("yard", datetime(2026, 3, 1, 22, 5, 10, tzinfo=UTC)),
    ]
    assert list_videos(project) == expected
    assert project.rescore("events.threshold=0.1") and list_videos(project) == expected


@pytest.mark.slow
def test_substream_gives_no_duplicate_event_even_if_it_arrives_first(project):
    main, sub = (f"gate/Rec{stream}02_20260301_220000_220004.mp4" for stream in "MS")
    project.add(sub)
    project.run()
    project.mark_event(sub)
    project.add(main, *(name.replace("_2200", "_2300") for name in (main, sub)))
    summary = project.run()
    assert (summary["decoded"], summary["substreams"]) == (2, 2)
    assert [(row["video"][:9], row["verdict"]) for row in project.table("events")] == [
        ("gate/RecM", "true"),
        ("gate/RecM", None),
    ]


@pytest.mark.parametrize("frame_count", [5, 0])
def test_short_or_failed_main_stream_does_not_replace_substream(project, frame_count):
    main, sub = (f"gate/Rec{stream}02_20260301_220000_220004.mp4" for stream in "MS")
    if frame_count:
        project.add(sub)
        project.run()
        project.add(main, frames=frame_count)
    else:
        project.add(sub).with_name(main.partition("/")[2]).touch()
    for _ in range(2):
        project.run()
    assert project.table("videos", sub)[0]["has_footage"] and project.table("events", sub)


@pytest.mark.slow
def test_forgotten_recording_does_not_return_through_substream(project):
    main, sub = (f"gate/Rec{stream}02_20260301_220000_220004.mp4" for stream in "MS")
    project.add(main, sub, main.replace("_2200", "_2300"))
    project.run()
    project.forget(match=[main])
    (project.archive / main).unlink()
    assert project.run()["decoded"] == 0
