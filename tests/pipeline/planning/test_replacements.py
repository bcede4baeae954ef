"""Files whose names are reused, and recordings that change their file."""

import os
from dataclasses import replace
from datetime import UTC, datetime

import av
import cv2
import pytest
from videos import draw_numbered_frame, remux_video, write_video

from pipeline.inventory.persistence import load_inventory, save_inventory
from pipeline.labels.marks import MarkStore
from pipeline.monitoring.status import get_store_status
from storage.store.layout import Store

FIRST_START_S = datetime(2026, 3, 1, 22, tzinfo=UTC).timestamp()
DAY_S = 86400


def set_modified(path, timestamp):
    os.utime(path, (timestamp, timestamp))
    return path


def list_events(project):
    return [(row["video"], row["verdict"]) for row in project.table("events")]


def remove_fingerprint(project, video):
    inventory = load_inventory(store := Store(project.store))
    record = replace(inventory[video], media=replace(inventory[video].media, fingerprint=None))
    save_inventory(store, {**inventory, video: record})


@pytest.mark.parametrize("suffix", ["ts", "h264", "avi", "mp4"])
@pytest.mark.slow
def test_ring_buffer_keeps_every_overwritten_recording(project, suffix):
    names = [f"gate/{index}.{suffix}" for index in range(4)]
    for index, name in enumerate(names):
        set_modified(project.add(name), FIRST_START_S + 60 * index)
    project.run()
    marked_event = project.mark_event(names[0])
    original_starts = {row["event_id"]: row["start_utc"] for row in project.table("events")}
    for index, name in enumerate(names[:2]):
        set_modified(project.add(name), FIRST_START_S + DAY_S + 60 * index)
    assert project.run()["decoded"] == 2
    events = {row["event_id"]: row for row in project.table("events")}
    assert len(project.table("videos")) == len(events) == 6
    assert {
        event_id: events[event_id]["start_utc"] for event_id in original_starts
    } == original_starts
    kept_event = events[marked_event["event_id"]]
    assert (kept_event["video"].partition("~")[0], kept_event["verdict"]) == (names[0], "true")
    assert project.table("events", names[0])[0]["verdict"] is None
    assert not any(project.run()["computed"].values())


@pytest.mark.slow
def test_incomplete_file_does_not_erase_previous_recording(project):
    project.add("gate/0.mp4", metadata={"creation_time": "2026-03-01T22:00:00Z"})
    project.run()
    project.mark_event("gate/0.mp4")
    path = project.add("gate/0.mp4", metadata={"creation_time": "2026-03-02T22:00:00Z"})
    complete_data = path.read_bytes()
    path.write_bytes(complete_data[: len(complete_data) // 2])
    assert project.run()["failed_now"] == 1
    path.write_bytes(complete_data)
    project.run()
    assert list_events(project) == [("gate/0.mp4", None), ("gate/0.mp4~20260301T220000Z", "true")]


@pytest.mark.slow
def test_recordings_with_same_name_and_header_time_are_all_kept(project):
    for _ in range(3):
        project.add("gate/0.mp4", metadata={"creation_time": "2026-03-01T22:00:00Z"})
        project.run()
    assert len({row["content"] for row in project.table("events")}) == 3


@pytest.mark.slow
def test_name_repeated_at_end_of_daylight_saving_time_is_two_recordings(project):
    name, zone = "gate/2026-10-25_02-20-00.ts", "archive.timezone=Europe/Paris"
    first = datetime(2026, 10, 25, 0, 20, tzinfo=UTC).timestamp()
    for start in (first, first + 3600):
        set_modified(project.add(name), start + 4)
        project.run(zone)
    os.utime(project.archive / name)
    project.run(zone)
    assert [row["start_utc"].timestamp() for row in project.table("events")] == [
        first + 3600,
        first,
    ]


@pytest.mark.parametrize("has_fingerprint", [True, False])
@pytest.mark.slow
def test_grown_file_is_one_recording_and_keeps_marks(project, has_fingerprint):
    path = project.add("gate/0.ts", frames=80)
    complete_data = path.read_bytes()
    path.write_bytes(complete_data[: len(complete_data) // 2])
    set_modified(path, FIRST_START_S)
    project.run()
    event = project.mark_event("gate/0.ts")
    if not has_fingerprint:  # as in store format 2
        remove_fingerprint(project, "gate/0.ts")
    path.write_bytes(complete_data)
    project.run()
    assert [(row["video"], row["frames"]) for row in project.table("videos")] == [("gate/0.ts", 80)]
    assert list_events(project) == [("gate/0.ts", "true")]
    assert project.table("events")[0]["start_utc"] == event["start_utc"]


def test_recording_with_only_a_common_prefix_is_separate(project):
    write_video(project.archive / "gate/0.avi", frames=30, codec="mjpeg", pixels="yuvj420p")
    project.run()
    with av.open(project.archive / "gate/0.avi") as container:
        last_packet = [packet for packet in container.demux() if packet.size][27]
        offset = last_packet.pos + last_packet.size - 20
    path = write_video(project.archive / "gate/0.avi", frames=40, codec="mjpeg", pixels="yuvj420p")
    data = bytearray(path.read_bytes())
    data[offset] ^= 1
    path.write_bytes(data)
    project.run()
    assert [row["frames"] for row in project.table("videos")] == [40, 30]


@pytest.mark.parametrize("target", ["gate/a.mkv", "gate/a.ts", "gate/other.mov", "gate/a.mp4"])
@pytest.mark.parametrize("codec", ["libx264", "libx265"])
@pytest.mark.slow
def test_rows_marks_and_times_follow_remux(project, tmp_path, target, codec):
    path = project.add(
        "gate/a.mp4", codec=codec, metadata={"creation_time": "2026-03-01T22:00:00Z"}
    )
    project.run()
    project.mark_event("gate/a.mp4")
    remux_video(path.rename(tmp_path / "original.mp4"), project.archive / target)
    project.run()
    assert list_events(project) == [(target, "true")]
    assert project.table("events")[0]["start_utc"].timestamp() == FIRST_START_S
    assert get_store_status(project.get_context()).model_dump()["marks"] == {
        "total": 1,
        "without_footage": 0,
        "orphaned": 0,
    }


@pytest.mark.slow
def test_marks_follow_remux_whose_original_is_deleted_later(project):
    path = project.add("gate/a.ts")
    remux_video(path, project.archive / "gate/a.mp4")
    project.run()
    project.mark_event("gate/a.ts")
    path.unlink()
    project.run()
    assert list_events(project) == [("gate/a.mp4", "true")]


def test_status_counts_marks_without_footage_and_orphaned_marks(project):
    project.add("gate/a.mp4")
    project.run()
    project.mark_event("gate/a.mp4")
    write_video(project.archive / "gate/a.mp4", codec="mpeg4")
    project.run()
    marks = MarkStore(Store(project.store))
    marks.copy(next(iter(marks.content_hashes)), "0" * 32)
    assert get_store_status(project.get_context()).model_dump()["marks"] == {
        "total": 2,
        "without_footage": 1,
        "orphaned": 1,
    }


def test_files_that_swap_names_keep_their_rows(project):
    project.add("gate/0.ts", "gate/1.ts")
    project.run()
    project.mark_event("gate/0.ts")
    for source, target in (("1", "2"), ("0", "1")):
        (project.archive / f"gate/{source}.ts").rename(project.archive / f"gate/{target}.ts")
    assert project.run()["decoded"] == 0
    assert list_events(project) == [("gate/1.ts", "true"), ("gate/2.ts", None)]


def test_marks_keep_their_frames_when_frame_rate_changes(project):
    (project.archive / "gate/a").mkdir(parents=True)
    for index in range(20):
        cv2.imwrite(
            str(project.archive / f"gate/a/{index}.png"), draw_numbered_frame(index, 160, 96)
        )
    project.run()
    project.mark_event("gate/a")
    project.run("archive.images_fps=5")
    [mark] = MarkStore(Store(project.store)).get_marks(project.table("videos")[0]["content"])
    assert (mark.start_s, mark.end_s) == (0, 4)


@pytest.mark.slow
def test_completed_and_renamed_file_is_one_recording(project):
    path = project.add("gate/0.ts", frames=80)
    complete_data = path.read_bytes()
    path.write_bytes(complete_data[: len(complete_data) // 2])
    project.run()
    path.rename(path.with_name("1.ts")).write_bytes(complete_data)
    project.run()
    assert list_events(project) == [("gate/1.ts", None)]


@pytest.mark.slow
def test_forget_removes_video_whose_file_changed_since_last_run(project):
    project.add("gate/0.ts", "gate/1.ts")
    project.run()
    project.mark_event("gate/0.ts")
    project.add("gate/0.ts")
    assert project.forget(match=["gate/0.ts"])["marks"] == 1
    assert list_events(project) == [("gate/1.ts", None)]


def test_remux_without_fingerprint_is_matched_by_recorded_start(project, tmp_path):
    path = project.add(name := "gate/2026-03-01_22-00-00.mp4")
    project.run()
    remove_fingerprint(project, name)
    remux_video(path.rename(tmp_path / "original.mp4"), path.with_suffix(".mkv"))
    project.run()
    assert [row["video"] for row in project.table("videos")] == [name.replace(".mp4", ".mkv")]
