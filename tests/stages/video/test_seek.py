import pytest
from videos import overwrite_packets, read_frame_number, write_video

from stages.video.decoding import decoder
from stages.video.seek import decode_time_range
from storage.archive.file import ArchiveFile


def decode_frame_numbers(path, start_s, end_s):
    frames = decode_time_range(ArchiveFile(str(path), 0, 0), start_s, end_s, (80, 48))
    return [read_frame_number(pixels) for _, pixels in frames]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((f"a.{suffix}", {}) for suffix in ("mp4", "mkv", "ts", "flv", "h264", "avi")),
        ("a.avi", {"codec": "mpeg4", "options": {"bf": "2"}}),
        ("a.mpg", {"codec": "mpeg2video", "options": {"bf": "2"}}),
        ("a.webm", {"codec": "libvpx-vp9"}),
        ("a.hevc", {"codec": "libx265"}),
        ("a.mjpeg", {"codec": "mjpeg", "pixels": "yuvj420p"}),
        ("a.mp4", {"rotation": 90}),
        ("a.mkv", {"times": [100 + number / 25 for number in range(60)]}),
    ],
)
def test_time_range_yields_expected_frames(tmp_path, name, options):
    path = write_video(tmp_path / name, 60, fps=25, **options)
    assert decode_frame_numbers(path, 1.4, 1.6) == [35, 36, 37, 38, 39]
    for number in (0, 9, 14, 20, 29, 43, 59):
        assert decode_frame_numbers(path, (number + 0.5) / 25, (number + 0.5) / 25) == [number]


def test_time_range_spans_timestamp_reset(tmp_path):
    part = write_video(tmp_path / "part.ts", 30, options={"bf": "0"}).read_bytes()
    (tmp_path / "a.ts").write_bytes(2 * part)
    assert decode_frame_numbers(tmp_path / "a.ts", 2.8, 3.2) == [28, 29, 0, 1]
    assert decode_frame_numbers(tmp_path / "a.ts", 5.5, 5.5) == [25]


@pytest.mark.parametrize("suffix", ["mp4", "ts"])
def test_earlier_frames_are_not_decoded(tmp_path, suffix, monkeypatch):
    calls, decode_packet = [], decoder._decode_packet
    monkeypatch.setattr(
        decoder, "_decode_packet", lambda *args: calls.append(1) or decode_packet(*args)
    )
    assert decode_frame_numbers(write_video(tmp_path / f"a.{suffix}", 400), 38, 38) == [380]
    assert len(calls) < 30


def test_earlier_corruption_does_not_shift_time_range(tmp_path):
    path = write_video(tmp_path / "a.mp4", 100, options={"bf": "0"})
    overwrite_packets(path, 0, 3)
    assert decode_frame_numbers(path, 7, 7.2) == [70, 71]
