"""MPEG files whose streams are added or replaced after the header."""

import av
import numpy as np
import pytest
from videos import draw_numbered_frame, read_frame_number, write_mpeg_part

from stages.core.types import View
from stages.video.decoding.container import read_header
from stages.video.reader import VideoReader
from stages.video.sampling import SamplingSettings
from stages.video.seek import decode_time_range
from storage.archive.file import ArchiveFile

VIEW = View((80, 32))
MPEG2 = {"codec": "mpeg2video"}
PART_FRAME_COUNT, FPS = 200, 25


def write_joined_parts(path, parts):
    """Write consecutive parts of 8 s. Each item of `parts` overrides `write_mpeg_part`."""
    data = b""
    for index, overrides in enumerate(parts):
        numbers = range(index * PART_FRAME_COUNT, (index + 1) * PART_FRAME_COUNT)
        data += write_mpeg_part(path, **{"numbers": numbers, "start_s": 10 + 8 * index} | overrides)
    path.write_bytes(data)
    return path


def decode_video(path):
    with path.open("rb") as file:
        reader = VideoReader(file, threads=2)
        sampling = SamplingSettings(fps=0, reuse_idle=False)
        views = [snippet.views[VIEW] for snippet in reader.iter_snippets(sampling, [VIEW])]
    numbers = [read_frame_number(rgb) for view in views for rgb in view.rgb]
    return reader.get_metadata(), numbers, np.concatenate([view.time_s for view in views])


def read_duration_s(path):
    with path.open("rb") as file:
        return read_header(file).duration_s


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("audio.ts", [{}, {"has_audio": True}, {}]),
        ("audio.mpg", [MPEG2, MPEG2 | {"has_audio": True}, MPEG2]),
        ("pid.ts", [{}, {"pid": 300}, {"pid": 300}]),
        ("pid_returns.ts", [{}, {"pid": 300}, {}]),
        ("three_pids.ts", [{}, {"pid": 300}, {"pid": 400, "size": (320, 192)}]),
        ("pid_and_codec.ts", [{}, {"pid": 300} | MPEG2, {"pid": 400, "codec": "libx265"}]),
        ("timestamp_reset.ts", [{}, {"pid": 300, "start_s": 10}, {"pid": 400, "start_s": 10}]),
    ],
)
@pytest.mark.slow
def test_all_frames_are_read_when_streams_change(tmp_path, name, parts):
    path = write_joined_parts(tmp_path / name, parts)
    metadata, numbers, times = decode_video(path)
    assert (metadata.status, metadata.frames, metadata.lost_s) == ("ok", 600, 0)
    assert numbers == list(range(600))
    assert times == pytest.approx(np.arange(600) / FPS, abs=0.05)
    assert read_duration_s(path) == pytest.approx(24, abs=0.2)
    for first, last in ((195, 205), (300, 305), (395, 405), (590, 600)):
        span = (first + 0.5) / FPS, (last - 0.5) / FPS
        frames = decode_time_range(ArchiveFile(str(path), 0, 0), *span, (80, 48))
        assert [read_frame_number(pixels) for _, pixels in frames] == list(range(first, last))


@pytest.mark.slow
def test_codec_change_under_one_pid_loses_at_most_one_gop(tmp_path):
    metadata, numbers, _ = decode_video(
        write_joined_parts(tmp_path / "a.ts", [{}, {"codec": "libx265"}])
    )
    assert numbers[:195] == list(range(195))
    assert numbers[-190:] == list(range(210, 400))
    assert metadata.duration_s == pytest.approx(16, abs=0.1)


@pytest.mark.slow
def test_video_between_audio_only_parts_is_read(tmp_path):
    audio = {"numbers": (), "has_audio": True, "pid": 400}
    path = write_joined_parts(tmp_path / "a.ts", [audio, {}, audio])
    assert decode_video(path)[1] == list(range(200, 400))
    assert read_duration_s(path) == pytest.approx(8, abs=0.2)


def test_concurrent_stream_does_not_replace_main_stream(tmp_path):
    with av.open(tmp_path / "a.ts", "w") as output:
        main, substream = (output.add_stream("libx264", FPS, {"bf": "0"}) for _ in range(2))
        main.width, main.height, substream.width, substream.height = 160, 96, 80, 48
        for stream, numbers in ((main, range(50, 100)), (substream, range(200))):
            for number in numbers:
                frame = av.VideoFrame.from_ndarray(draw_numbered_frame(number, 160, 96), "rgb24")
                frame.pts = number
                output.mux(stream.encode(frame))
            output.mux(stream.encode())
    assert decode_video(tmp_path / "a.ts")[1] == list(range(50, 100))
