"""Display matrices and color matrices, in each reader and in thumbnails."""

import av
import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from stages.core.types import View
from stages.video.decord_source import DecordError
from stages.video.encode import extract_jpeg
from stages.video.images import read_rgb_image
from stages.video.reader import VideoReader
from stages.video.sampling import SamplingSettings
from storage.archive.file import ArchiveFile

RGB = np.array([200, 90, 60])
QUADRANTS = np.kron(np.uint8([[240, 160], [80, 0]]), np.ones((48, 80), np.uint8))
QUADRANTS_RGB = np.dstack([QUADRANTS] * 3)


def read_first_frame(path, reader="pyav", is_grayscale=False):
    view = View(lambda width, height: (width, height), is_grayscale=is_grayscale)
    with path.open("rb") as file:
        snippets = list(VideoReader(file).iter_snippets(SamplingSettings(reader=reader), [view]))
    return snippets[0].views[view].rgb[0].astype(int)


def read_thumbnail(path, size):
    jpeg = extract_jpeg(ArchiveFile(str(path), 0, 0), 0, size, max(size))
    return cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR_RGB).astype(int)


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
def test_display_matrix_is_applied(tmp_path, degrees, is_mirrored, suffix):
    with av.open(path := tmp_path / f"a.{suffix}", "w") as output:
        stream = output.add_stream("libx264", 10)
        stream.width, stream.height = 160, 96
        stream.set_display_rotation(degrees, hflip=is_mirrored)
        for _ in range(3):
            output.mux(stream.encode(av.VideoFrame.from_ndarray(QUADRANTS_RGB, "rgb24")))
        output.mux(stream.encode())
    expected = np.rot90(QUADRANTS_RGB, degrees // 90)[:, :: -1 if is_mirrored else 1]
    size = expected.shape[1::-1]
    for actual in (
        read_first_frame(path),
        read_first_frame(path, "decord"),
        read_thumbnail(path, size),
    ):
        assert actual.shape == expected.shape
        assert np.abs(actual - expected).mean() < 3


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied_to_image(tmp_path, orientation, suffix):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(QUADRANTS_RGB).save(path := tmp_path / f"a.{suffix}", exif=exif)
    with Image.open(path) as image:
        expected = np.asarray(ImageOps.exif_transpose(image), int)
    assert np.abs(read_rgb_image(path) - expected).mean() < 3


def encode_linear(kr, kb):
    def encode(r, g, b):
        y = kr * r + (1 - kr - kb) * g + kb * b
        return y, (b - y) / (2 - 2 * kb), (r - y) / (2 - 2 * kr)

    return encode


def encode_ycgco(r, g, b):
    return (r + 2 * g + b) / 4, (2 * g - r - b) / 4, (r - b) / 2


def encode_ydzdx(r, g, b):
    return g, (0.986566 * b - g) / 2, (r - 0.991902 * g) / 2


def encode_bt2020_constant_luminance(r, g, b):
    light = ((np.array([r, g, b]) + 0.099) / 1.099) ** (1 / 0.45)
    y = 1.099 * (light @ [0.2627, 0.678, 0.0593]) ** 0.45 - 0.099
    return y, (b - y) / (1.9404 if b <= y else 1.5816), (r - y) / (1.7184 if r <= y else 0.9936)


def write_uniform_video(path, yuv, matrix, color_range, transfer=14):
    with av.open(path, "w") as output:
        stream = output.add_stream("libx264", 10, {"qp": "0"})
        stream.width, stream.height = 160, 96
        codec = stream.codec_context
        codec.colorspace, codec.color_range = matrix, color_range
        codec.color_primaries, codec.color_trc = 9, transfer
        planes = np.repeat(np.round(yuv).astype(np.uint8), [96 * 160, 48 * 80, 48 * 80])
        frame = av.VideoFrame.from_ndarray(planes.reshape(-1, 160), "yuv420p")
        frame.colorspace, frame.color_range = matrix, color_range
        output.mux([*stream.encode(frame), *stream.encode()])
    return path


@pytest.mark.parametrize("color_range", [1, 2])
@pytest.mark.parametrize(
    ("matrix", "encode"),
    [
        (1, encode_linear(0.2126, 0.0722)),
        *((matrix, encode_linear(0.299, 0.114)) for matrix in (2, 3, 5, 6)),
        (4, encode_linear(0.3, 0.11)),
        (7, encode_linear(0.212, 0.087)),
        (8, encode_ycgco),
        *((matrix, encode_linear(0.2627, 0.0593)) for matrix in (9, 12)),
        *((matrix, encode_bt2020_constant_luminance) for matrix in (10, 13)),
        (11, encode_ydzdx),
    ],
)
def test_color_matrix_is_applied(tmp_path, matrix, encode, color_range):
    offsets, scales = (
        ([16, 128, 128], [219, 224, 224]) if color_range == 1 else ([0, 128, 128], 255)
    )
    yuv = offsets + np.multiply(encode(*RGB / 255), scales)
    path = write_uniform_video(tmp_path / "a.mp4", yuv, matrix, color_range)
    assert np.abs(read_first_frame(path) - RGB).max() <= 3
    assert np.abs(read_thumbnail(path, (160, 96)) - RGB).max() <= 4
    assert np.abs(read_first_frame(path, is_grayscale=True) - 120).max() <= 10
    if matrix == 8 or matrix >= 10:
        with pytest.raises(DecordError, match="color matrix"):
            read_first_frame(path, "decord")
    else:
        assert np.abs(read_first_frame(path, "decord") - RGB).max() <= 3


@pytest.mark.parametrize(("transfer", "expected"), [(16, [145, 127, 118]), (18, [155, 121, 105])])
def test_ictcp_matches_zimg_conversion(tmp_path, transfer, expected):
    path = write_uniform_video(tmp_path / "a.mp4", [130, 120, 150], 14, 1, transfer)
    assert np.abs(read_first_frame(path) - expected).max() <= 3
