import cv2
import numpy as np
import pytest
from videos import draw_numbered_frame, read_frame_number, write_video

from stages.core.types import View
from stages.video.decord_source import DecordError
from stages.video.reader import VideoReader
from stages.video.sampling import SamplingSettings
from storage.archive.file import ArchiveFile

VIEW = View((80, 32))


def decode_video(source, **settings):
    reader = VideoReader(source)
    snippets = reader.iter_snippets(SamplingSettings(fps=0, **settings), [VIEW])
    batches = [snippet.views[VIEW] for snippet in snippets]
    numbers = [read_frame_number(rgb) for batch in batches for rgb in batch.rgb]
    return reader.get_metadata(), numbers, np.concatenate([batch.time_s for batch in batches])


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
def test_image_directory_is_read_with_gap_for_corrupt_image(tmp_path, suffix):
    paths = [tmp_path / f"{number}.{suffix}" for number in range(12)]
    for number, path in enumerate(paths):
        cv2.imwrite(path, draw_numbered_frame(number, 160, 96))
    paths[5].write_bytes(b"")
    images = tuple(ArchiveFile(str(path), 0, 0) for path in paths)
    metadata, numbers, times = decode_video(ArchiveFile(str(tmp_path), 0, 0, images=images, fps=4))
    assert (metadata.status, metadata.frames, metadata.width, metadata.lost_s) == (
        "partial",
        12,
        160,
        0.25,
    )
    assert numbers == [0, 1, 2, 3, 4, 6, 7, 8, 9, 10, 11]
    assert list(times * 4) == numbers


def test_concatenated_streams_with_b_frames_lose_no_frames(tmp_path):
    parts = [write_video(tmp_path / f"{seed}.ts", 30, seed).read_bytes() for seed in (1, 2)]
    (path := tmp_path / "a.ts").write_bytes(b"".join(parts))
    with path.open("rb") as file:
        metadata, numbers, _ = decode_video(file)
    assert (metadata.status, numbers) == ("ok", [*range(30), *range(30)])


@pytest.mark.parametrize("name", ["a.h264", "a.ts"])
def test_decord_rejects_unsupported_container(tmp_path, name):
    raises_decord_error = pytest.raises(DecordError, match='reader = "pyav"')
    with write_video(tmp_path / name).open("rb") as file, raises_decord_error:
        decode_video(file, reader="decord")
