import av
import numpy as np
import pytest
from videos import overwrite_packets, read_frame_number, write_video

from stages.core.types import FrameBatch, View
from stages.video.decord_source import DecordError
from stages.video.reader import VideoReader
from stages.video.sampling import SamplingSettings

VIEW = View((80, 32))
parametrize_readers = pytest.mark.parametrize("reader", ["pyav", "decord"])


def decode_video(path, fps=0, threads=2, reader="pyav"):
    """Return the metadata, and the indices, times and pixels of the sampled frames."""
    with path.open("rb") as file:
        video_reader = VideoReader(file, threads)
        snippets = video_reader.iter_snippets(SamplingSettings(fps=fps, reader=reader), [VIEW])
        batch = FrameBatch.concatenate([snippet.views[VIEW] for snippet in snippets])
    return video_reader.get_metadata(), batch.index, batch.time_s, batch.rgb


@parametrize_readers
@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((f"a.{suffix}", {}) for suffix in ("mp4", "mov", "mkv", "ts", "flv", "h264", "avi")),
        ("a.avi", {"codec": "mpeg4", "options": {"bf": "2"}}),
        ("a.mpg", {"codec": "mpeg2video"}),
        ("a.webm", {"codec": "libvpx-vp9"}),
        ("a.hevc", {"codec": "libx265"}),
        ("a.mp4", {"codec": "libx265", "pixels": "yuv420p10le"}),
        ("a.mjpeg", {"codec": "mjpeg", "pixels": "yuvj420p"}),
        ("a.mkv", {"codec": "ffv1", "pixels": "gray"}),
        ("a.mp4", {"pixels": "yuv444p", "size": (161, 97)}),
        ("a.mp4", {"options": {"flags": "+ildct+ilme"}}),
    ],
)
def test_all_frames_are_read_in_order_with_correct_times(tmp_path, name, options, reader):
    path = write_video(tmp_path / name, 33, fps=25, **options)
    is_indexed = path.suffix in (".mp4", ".mov", ".mkv", ".webm", ".avi")
    if reader == "decord" and (not is_indexed or options.get("codec") == "mpeg4"):
        with pytest.raises(DecordError):
            decode_video(path, reader=reader)
        return
    metadata, indices, times, rgb = decode_video(path, reader=reader)
    assert (metadata.status, metadata.frames) == ("ok", 33)
    assert (metadata.width, metadata.height) == options.get("size", (160, 96))
    assert [read_frame_number(frame) for frame in rgb] == list(indices) == list(range(33))
    assert np.allclose(times, np.arange(33) / 25)
    assert metadata.duration_s == pytest.approx(33 / 25)


@parametrize_readers
@pytest.mark.parametrize("rotation", [90, 180, -90])
def test_rotation_is_applied(tmp_path, rotation, reader):
    metadata, _, _, rgb = decode_video(
        write_video(tmp_path / "a.mp4", 12, rotation=rotation), reader=reader
    )
    assert (metadata.width, metadata.height) == ((96, 160) if rotation % 180 else (160, 96))
    assert [read_frame_number(frame) for frame in rgb] == list(range(12))


@parametrize_readers
def test_sampling_follows_timestamps_with_start_offset(tmp_path, reader):
    timestamps = [0, 0.05, 0.1, 0.15, 0.2, 0.9, 0.95, 1.0, 1.1, 1.25]
    path = write_video(tmp_path / "a.mkv", times=[100 + timestamp for timestamp in timestamps])
    metadata, indices, times, rgb = decode_video(path, fps=5, reader=reader)
    assert metadata.status == "ok"
    assert [read_frame_number(frame) for frame in rgb] == list(indices) == [0, 4, 5, 7, 9]
    assert np.allclose(times, [0, 0.2, 0.9, 1.0, 1.25])


def test_timestamp_reset_and_resolution_change_lose_no_frames(tmp_path):
    first = write_video(tmp_path / "1.ts", 30).read_bytes()
    second = write_video(tmp_path / "2.ts", 30, size=(320, 240)).read_bytes()
    (tmp_path / "a.ts").write_bytes(first + second)
    metadata, _, times, rgb = decode_video(tmp_path / "a.ts")
    assert (metadata.frames, metadata.width, metadata.height) == (60, 160, 96)
    assert [read_frame_number(frame) for frame in rgb] == [*range(30), *range(30)]
    assert np.allclose(times, np.arange(60) / 10)


@parametrize_readers
@pytest.mark.parametrize(("colorspace", "color_range"), [(1, 1), (1, 2), (6, 1), (6, 2)])
def test_colors_follow_matrix_and_range(tmp_path, colorspace, color_range, reader):
    color = np.array([200, 40, 60])
    kr, kb = (0.2126, 0.0722) if colorspace == 1 else (0.299, 0.114)
    r, g, b = color / 255
    y = kr * r + (1 - kr - kb) * g + kb * b
    black_level, luma, chroma = (16, 219, 224) if color_range == 1 else (0, 255, 255)
    yuv = [
        black_level + luma * y,
        128 + chroma * (b - y) / (2 - 2 * kb),
        128 + chroma * (r - y) / (2 - 2 * kr),
    ]
    with av.open(tmp_path / "a.mp4", "w") as output:
        stream = output.add_stream("libx264", 10, {"qp": "0"})
        stream.width, stream.height, stream.pix_fmt = 160, 96, "yuv444p"
        stream.codec_context.colorspace, stream.codec_context.color_range = colorspace, color_range
        planes = np.tile(np.round(yuv).astype(np.uint8)[:, None, None], (1, 96, 160))
        frame = av.VideoFrame.from_ndarray(planes, "yuv444p")
        frame.colorspace, frame.color_range = colorspace, color_range
        output.mux([*stream.encode(frame), *stream.encode()])
    assert np.abs(decode_video(tmp_path / "a.mp4", reader=reader)[3][0, 16, 40] - color).max() <= 3


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
def test_decoding_resumes_after_corruption(tmp_path, suffix, threads):
    path = write_video(tmp_path / f"a.{suffix}", 200, options={"bf": "0"})
    overwrite_packets(path, 63, 66)
    metadata, indices, times, rgb = decode_video(path, threads=threads)
    numbers = [read_frame_number(frame) for frame in rgb]
    assert metadata.status == "partial"
    assert numbers[:60] == list(range(60))
    assert numbers[-50:] == list(range(150, 200))
    assert not {63, 64, 65, 69} & set(numbers)
    assert list(indices) == numbers
    assert np.allclose(times, np.array(numbers) / 10)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mp4", {"container_options": {"movflags": "faststart"}}),
        ("a.mkv", {}),
        ("a.avi", {"codec": "mpeg4"}),
    ],
)
def test_truncated_file_is_partial(tmp_path, name, options):
    path = write_video(tmp_path / name, 200, **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    metadata, indices, _, rgb = decode_video(path)
    assert metadata.status == "partial"
    assert metadata.error.endswith("to 20.0 s")
    assert 50 < metadata.frames < 190
    assert [read_frame_number(frame) for frame in rgb[:50]] == list(indices[:50])


def test_largest_stream_is_selected(tmp_path):
    with av.open(tmp_path / "a.mkv", "w") as output:
        streams = [output.add_stream("libx264", 10) for _ in range(2)]
        for stream, side in zip(streams, (32, 128), strict=True):
            stream.width = stream.height = side
        for stream, frame_count in zip(streams, (3, 7), strict=True):
            for _ in range(frame_count):
                black = np.zeros((stream.height, stream.width, 3), np.uint8)
                output.mux(stream.encode(av.VideoFrame.from_ndarray(black, "rgb24")))
            output.mux(stream.encode())
    metadata = decode_video(tmp_path / "a.mkv")[0]
    assert (metadata.status, metadata.frames, metadata.width) == ("ok", 7, 128)


@pytest.mark.parametrize("keyframe_interval", [10, 50])
def test_corrupt_first_keyframe_does_not_shift_frames(tmp_path, keyframe_interval):
    options = {"g": str(keyframe_interval), "sc_threshold": "0"}
    overwrite_packets(path := write_video(tmp_path / "a.mp4", 120, options=options), 0, 3)
    metadata, indices, times, rgb = decode_video(path)
    assert (metadata.status, metadata.frames) == ("partial", 120)
    assert (
        list(indices)
        == [read_frame_number(frame) for frame in rgb]
        == list(range(keyframe_interval, 120))
    )
    assert times == pytest.approx(indices / 10)
