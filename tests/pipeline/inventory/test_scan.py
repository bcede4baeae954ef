"""Unusual files and transient errors, tested through complete runs."""

import errno
import os
import select
import shutil
import socket
from datetime import UTC, datetime
from pathlib import Path

import av
import cv2
import numpy as np
import pyarrow.parquet as pq
import pytest
from street import HEIGHT, WIDTH, make_runner_renderer, render_walkers, write_scene_video
from videos import draw_numbered_frame, write_video

from pipeline.execution.executor import InProcessExecutor
from pipeline.inventory.archives import find_archive_file
from pipeline.inventory.persistence import load_inventory
from storage.archive.file import ArchiveFile
from storage.archive.listing import list_archive
from storage.store.layout import Store

SCENE_SETTINGS = "run.scorers=scene", f"motion.height={HEIGHT}"


def write_images(directory, names, seed=0):
    directory.mkdir(parents=True, exist_ok=True)
    for index, name in enumerate(names):
        cv2.imwrite(str(directory / name), draw_numbered_frame(index, 160, 96, seed))


def list_video_statuses(project):
    return [(row["video"], row["status"], row["frames"]) for row in project.table("videos")]


def test_numbered_images_are_one_video_and_snapshots_are_ignored(project, tmp_path):
    numbered = [f"{index}.jpg" for index in range(1, 12)]
    write_images(project.archive / "Test/one", [*numbered, "cover.jpg"])
    write_images(project.archive / "Test/two", ["frame_005.TIF", "frame_010.TIF", "frame_015.TIF"])
    write_images(project.archive / "Test/one_gt", ["001.bmp", "002.bmp"])
    project.add("gate/1.mp4", "yard/day/1.mp4")
    for directory in ("gate", "yard"):
        write_images(project.archive / directory, ["1.jpg", "2.jpg"])
    write_images(project.archive / "stills", ["20260301220000.jpg", "20260301220001.jpg"])
    write_images(project.archive / "single", ["1.png"])
    write_images(project.archive / "gate/Snapshots", ["1.jpg", "2.jpg"])
    listing = list_archive(project.archive, 25, tmp_path, tmp_path)
    assert sorted(listing.files) == ["Test/one", "Test/two", "gate/1.mp4", "yard/day/1.mp4"]
    assert [Path(image.path).name for image in listing.files["Test/one"].images] == numbered
    assert listing.ignored_count == 12
    assert len(list_archive(project.archive, 0, tmp_path, tmp_path).files) == 2


def test_snapshots_are_ignored_after_their_videos_are_deleted(project):
    project.add("yard/1.mp4", "gate/1.mp4")
    write_images(project.archive / "gate", ["1.jpg", "2.jpg"])
    project.run()
    (project.archive / "gate/1.mp4").unlink()
    assert (project.run()["ignored"], len(project.table("videos"))) == (2, 2)


@pytest.mark.slow
def test_image_directory_is_recomputed_for_changed_image_or_rate_but_not_rename(project):
    write_images(project.archive / "gate/a", [f"{index}.png" for index in range(1, 21)])
    project.run()
    assert [(row["frames"], row["duration_s"]) for row in project.table("videos")] == [(20, 2)]
    (project.archive / "gate/a").rename(project.archive / "gate/b")
    assert project.run()["decoded"] == 0
    store = Store(project.store)
    assert len(find_archive_file(store, load_inventory(store)["gate/b"]).images) == 20
    write_images(project.archive / "gate/b", ["7.png"], seed=1)
    assert project.run()["decoded"] == 1
    assert project.run("archive.images_fps=5")["decoded"] == 1
    assert project.table("videos", "gate/b")[0]["duration_s"] == 4
    assert len(project.table("videos")) == 2  # with the recording that had another image


def test_zero_or_negative_header_frame_count_is_ignored(project):
    for name, count in (("negative.avi", -5), ("zero.avi", 0)):
        path = project.add(name, codec="mpeg4")
        data = bytearray(path.read_bytes())
        for chunk, offset in ((b"avih", 24), (b"strh", 40)):
            position = data.index(chunk) + offset
            data[position : position + 4] = count.to_bytes(4, "little", signed=True)
        path.write_bytes(data)
    project.run()
    assert list_video_statuses(project) == [("negative.avi", "ok", 40), ("zero.avi", "ok", 40)]


def test_edit_list_is_applied_and_cover_art_is_skipped(project, tmp_path):
    source = write_video(tmp_path / "original.mp4")
    with av.open(source) as original, av.open(project.archive / "trimmed.mp4", "w") as output:
        stream = output.add_stream_from_template(original.streams.video[0])
        for packet in filter(lambda packet: packet.size, original.demux()):
            hidden_ticks = round(0.5 / packet.time_base)
            packet.pts, packet.dts = packet.pts - hidden_ticks, packet.dts - hidden_ticks
            packet.stream = stream
            output.mux(packet)
    with av.open(project.archive / "cover.mp4", "w") as output:
        main, cover = output.add_stream("libx264", 10), output.add_stream("mjpeg")
        main.width, main.height, cover.width, cover.height = 160, 96, 320, 320
        cover.pix_fmt, cover.disposition = "yuvj420p", av.stream.Disposition.attached_pic.value
        for stream, count in ((cover, 1), (main, 12)):
            for index in range(count):
                frame = draw_numbered_frame(index, stream.width, stream.height)
                output.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
            output.mux(stream.encode())
    project.run()
    assert list_video_statuses(project) == [("cover.mp4", "ok", 12), ("trimmed.mp4", "ok", 35)]
    assert project.table("videos", "cover.mp4")[0]["width"] == 160
    assert project.table("scores", "trimmed.mp4")[0]["start_s"] == 0


def encode_grayscale_video(path, frames, rotation=0):
    with av.open(path, "w") as output:
        stream = output.add_stream("libx264", 10, {"crf": "12"})
        stream.height, stream.width = frames[0].shape
        if rotation:
            stream.set_display_rotation(rotation)
        for frame in frames:
            grayscale = np.ascontiguousarray(frame, np.uint8)
            output.mux(stream.encode(av.VideoFrame.from_ndarray(grayscale, "gray")))
        output.mux(stream.encode())
    return path.read_bytes()


@pytest.mark.slow
def test_boxes_follow_object_through_rotation_and_resolution_change(project, tmp_path):
    write_scene_video(project.archive / "gate/normal.mp4", seconds=61)
    frames = [make_runner_renderer(3, 6)(index / 10) for index in range(70)]
    encode_grayscale_video(project.archive / "gate/plain.mp4", frames)
    encode_grayscale_video(
        project.archive / "gate/rotated.mp4", [np.rot90(frame, -1) for frame in frames], 90
    )
    doubled = [frame.repeat(2, 0).repeat(2, 1) for frame in frames[20:]]
    parts = encode_grayscale_video(tmp_path / "1.ts", frames[:20]) + encode_grayscale_video(
        tmp_path / "2.ts", doubled
    )
    (project.archive / "gate/resized.ts").write_bytes(parts)
    project.run(*SCENE_SETTINGS, "baseline.match=gate/normal.mp4")

    def get_box_center(video):
        [row] = (
            r for r in project.table("scores", video) if r["start_frame"] <= 45 < r["end_frame"]
        )
        return (row["x0"] + row["x1"]) / 2, (row["y0"] + row["y1"]) / 2

    rows, columns = np.nonzero(frames[45] != render_walkers(4.5))
    for video in ("gate/plain.mp4", "gate/rotated.mp4", "gate/resized.ts"):
        assert get_box_center(video) == pytest.approx(
            (columns.mean(), rows.mean()), abs=WIDTH / 8
        ), video


@pytest.mark.parametrize(
    "error",
    [
        PermissionError(errno.EACCES, "Permission denied"),
        OSError(errno.EBUSY, "Please reduce your request rate"),
        TimeoutError("timed out"),
        MemoryError(),
    ],
)
@pytest.mark.parametrize("phase", ["scanning", "decoding"])
def test_transient_error_is_not_cached(project, monkeypatch, error, phase):
    project.add("a.mp4", frames=30, codec="rawvideo", pixels="rgb24", container="mov")
    original_open = ArchiveFile.open
    is_failing = [phase == "scanning"]

    def open_failing(self):
        file = original_open(self)
        original_read = file.read

        def read(size):
            if is_failing[0] and 500_000 < file.tell() < 1_100_000:
                raise error
            return original_read(size)

        file.read = read
        return file

    def execute_failing(jobs, options):
        is_failing[0] = True
        return InProcessExecutor().execute_jobs(jobs, options)

    with monkeypatch.context() as patch:
        patch.setattr(ArchiveFile, "open", open_failing)
        assert project.run(execute_jobs=execute_failing)["failed_now"] == 1
    assert not project.files("cache/*/*/*")
    project.run()
    assert list_video_statuses(project) == [("a.mp4", "ok", 30)]


def test_playlist_opens_no_connection(project):
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/a.ts"
        playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:4\n#EXTINF:4,\n{url}\n#EXT-X-ENDLIST\n"
        (project.archive / "list.mp4").write_text(playlist)
        (project.archive / "concat.avi").write_text(f"ffconcat version 1.0\nfile {url}\n")
        assert project.run()["videos"]["failed"] == 2
        assert select.select([server], [], [], 0)[0] == []


@pytest.mark.slow
def test_black_and_single_frame_videos_are_scored_with_same_schema(project):
    write_scene_video(project.archive / "gate/2026-03-01_22-00-00.mp4", seconds=61, fps=2)
    write_scene_video(
        project.archive / "gate/2026-03-02_22-00-00.mp4",
        lambda time_s: 0 * render_walkers(0),
        seconds=4,
    )
    project.add("gate/2026-03-03_22-00-00.mp4", frames=1)
    project.run("events.threshold=1", "baseline.match=*-01_*")
    scored = {row["video"] for row in project.table("scores") if row["scorer"] == "combined"}
    assert len(scored) == 3 and all(0 <= row["score"] <= 1 for row in project.table("scores"))
    for name in ("videos", "scores", "events", "detections"):
        first, *others = map(pq.read_schema, project.store.glob(f"tables/{name}/*"))
        assert others == [first, first]


def test_file_that_grows_during_hashing_is_deferred(project, monkeypatch):
    project.add("a.mp4", "b.mp4")
    compute_content_hash = ArchiveFile.compute_content_hash

    def grow_file(file):
        content = compute_content_hash(file)
        if file.path.endswith("a.mp4"):
            project.add("a.mp4", frames=50)
        return content

    with monkeypatch.context() as patch:
        patch.setattr(ArchiveFile, "compute_content_hash", grow_file)
        assert project.run()["still_being_written"] == 1
    assert list_video_statuses(project) == [("b.mp4", "ok", 40)]
    project.run()
    assert list_video_statuses(project)[0] == ("a.mp4", "ok", 50)


def test_event_continues_across_end_of_daylight_saving_time(project):
    transition_s = datetime(2026, 10, 25, 1, tzinfo=UTC).timestamp()
    for name, start in (("02-59-56", transition_s - 4), ("02-00-00", transition_s)):
        os.utime(project.add(f"gate/2026-10-25_{name}.mp4"), (start + 4, start + 4))
    project.run("archive.timezone=Europe/Paris")
    [event] = project.table("events")
    assert [event[end].timestamp() - transition_s for end in ("start_utc", "end_utc")] == [-4, 4]


@pytest.mark.slow
def test_fit_is_independent_of_video_order(project, tmp_path):
    paths = [
        write_scene_video(tmp_path / f"{n}.mp4", seconds=21, first_s=7 * n, fps=5) for n in range(3)
    ]
    fits = []
    for order in (paths, paths[::-1]):
        for index, path in enumerate(order):
            shutil.copy(path, project.archive / f"2026-03-01_22-0{index}-00.mp4")
        shutil.rmtree(project.store, ignore_errors=True)
        project.run(*SCENE_SETTINGS)
        fits.append({p: pq.read_table(p).to_pydict() for p in project.files("cache/*/*/camera.*")})
    assert fits[0] and fits[0] == fits[1]
