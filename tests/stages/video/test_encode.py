import av
import numpy as np
import pytest

from stages.video.encode import extract_jpeg, write_mp4
from storage.archive.file import ArchiveFile


def test_extract_jpeg_returns_none_for_invalid_file(tmp_path):
    (tmp_path / "a.mp4").write_text("no")
    assert extract_jpeg(ArchiveFile(str(tmp_path / "a.mp4"), 0, 0), 1, (80, 48), 80) is None


def test_write_mp4_preserves_colors_and_times(tmp_path):
    red = np.full((48, 80, 3), (200, 40, 60), np.uint8)
    assert write_mp4(tmp_path / "a.mp4", ((time_s, red) for time_s in (5, 5.1, 5.1, 6)))
    with av.open(tmp_path / "a.mp4") as clip:
        frames = list(clip.decode(video=0))
    assert [frame.time for frame in frames] == pytest.approx([0, 0.1, 1])
    assert np.abs(frames[0].to_ndarray(format="rgb24").astype(int) - red).max() <= 4
