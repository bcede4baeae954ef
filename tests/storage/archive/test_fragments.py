"""`init.mp4` with `.m4s` fragments, in a directory and in a bucket."""

import av
import numpy as np
import pytest
from videos import read_frame_number, write_fragments, write_video

from stages.video.decoding.container import ContainerHeader, read_header
from stages.video.seek import decode_time_range
from storage.archive.fragments import select_initialization
from storage.archive.listing import find_file, list_archive
from storage.fs.paths import resolve_path

TIMESTAMPS = [1772402400, 1772402402, 1772402404]
FRAGMENTS = [f"porch/{timestamp}.m4s" for timestamp in TIMESTAMPS]


def summarize_videos(project):
    rows = project.table("videos")
    return {row["video"]: (row["status"], row["frames"], row["duration_s"]) for row in rows}


@pytest.mark.parametrize("is_in_bucket", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_each_fragment_is_one_video(text_project, tmp_path, request, is_in_bucket):
    metadata = {"creation_time": "2026-03-01T22:00:00Z"}
    write_fragments(text_project.archive / "porch", TIMESTAMPS, metadata=metadata)
    if is_in_bucket:
        s3 = request.getfixturevalue("s3")
        s3.upload_directory(text_project.archive, f"{s3.url}/archive")
        text_project.archive = f"{s3.url}/archive"
    text_project.run()
    assert summarize_videos(text_project) == dict.fromkeys(FRAGMENTS, ("ok", 20, 2.0))
    file = find_file(resolve_path(text_project.archive), FRAGMENTS[2], 0, tmp_path)
    frames = decode_time_range(file, 1.2, 1.5, (80, 48))
    assert [read_frame_number(pixels) for _, pixels in frames] == [52, 53, 54]
    with file.open() as opened:
        assert read_header(opened) == ContainerHeader(
            duration_s=pytest.approx(2, abs=0.25), creation_time=None
        )


@pytest.mark.parametrize(
    ("kept_bytes", "cause"), [(None, "has no initialization segment"), (100, "is incomplete")]
)
def test_fragment_is_retried_until_initialization_segment_exists(text_project, kept_bytes, cause):
    write_fragments(text_project.archive / "porch", TIMESTAMPS)
    path = text_project.archive / "porch/init.mp4"
    data = path.read_bytes()
    path.unlink()
    if kept_bytes:
        path.write_bytes(data[:kept_bytes])
    text_project.run()
    assert [cause in row["error"] for row in text_project.table("videos")] == [True] * 3
    path.write_bytes(data)
    text_project.run()
    assert summarize_videos(text_project) == dict.fromkeys(FRAGMENTS, ("ok", 20, 2.0))


def test_rewritten_initialization_segment_keeps_earlier_results(text_project):
    write_fragments(text_project.archive / "porch", TIMESTAMPS)
    text_project.run()
    write_fragments(text_project.archive / "porch", [1772402500], size=(320, 192))
    assert text_project.run()["videos"]["processed"] == 1
    assert [row["width"] for row in text_project.table("videos")] == [160, 160, 160, 320]


def test_listing_omits_only_initialization_segments(tmp_path):
    root = tmp_path / "archive"
    write_fragments(root / "expired", [1], "init-1.mp4")
    (root / "expired/1.m4s").unlink()
    write_video(root / "gate/init.mp4")
    self_initializing_path = write_video(root / "yard/whole.m4s", container="mp4")
    listing = list_archive(root, 0, tmp_path, tmp_path)
    assert (list(listing.files), listing.ignored_count) == (["gate/init.mp4", "yard/whole.m4s"], 1)
    with listing.files["yard/whole.m4s"].open() as file:
        assert file.read() == self_initializing_path.read_bytes()


def test_dash_video_fragments_are_read_and_audio_fragments_are_ignored(text_project):
    with av.open(
        text_project.archive / "a.mpd", "w", container_options={"seg_duration": "2"}
    ) as output:
        video = output.add_stream("libx264", 10, {"g": "20"})
        video.width, video.height = 160, 96
        audio = output.add_stream("aac", 8000)
        silence = av.AudioFrame.from_ndarray(np.zeros((2, 32000), np.float32), "fltp", "stereo")
        silence.sample_rate, silence.pts = 8000, 0
        for _ in range(40):
            output.mux(video.encode(av.VideoFrame.from_ndarray(np.zeros((96, 160, 3), np.uint8))))
        output.mux([*video.encode(), *audio.encode(silence), *audio.encode()])
    text_project.run()
    expected = {f"chunk-stream0-0000{number}.m4s": ("ok", 20, 2.0) for number in (1, 2)}
    assert summarize_videos(text_project) == expected


@pytest.mark.parametrize(
    ("fragment_name", "modified_ns_by_name", "expected"),
    [
        ("chunk-stream1-00002.m4s", {"init-stream0.m4s": 4, "init-stream1.m4s": 9}, 1),
        ("stream_0_1.m4s", {"init_0.mp4": 1, "init_1.mp4": 4}, 0),
        ("yard_7.m4s", {"gate_init.mp4": 4, "yard_init.mp4": 1}, 1),
        ("1772402450.m4s", {"init-1772402400.mp4": 9, "init-1772402460.mp4": 4}, 0),
        ("1772402460.m4s", {"init-1772402400.mp4": 4, "init-1772402460.mp4": 9}, 1),
        ("12.m4s", {"init-a.mp4": 1, "init-b.mp4": 3, "init-c.mp4": 6}, 1),
    ],
)
def test_select_initialization_matches_stream_then_time(
    fragment_name, modified_ns_by_name, expected
):
    selected = select_initialization(fragment_name, 5, modified_ns_by_name)
    assert selected == list(modified_ns_by_name)[expected]
