"""Encode JPEG thumbnails and browser-compatible MP4 clips."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from fractions import Fraction
from itertools import chain
from pathlib import Path

import av
import cv2
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from stages.core.types import Size
from stages.video.decoding.container import UnreadableVideoError
from stages.video.seek import RgbFrame, decode_time_range
from storage.archive.file import ArchiveFile

_BOX_RGB = (255, 196, 0)
_TIME_BASE = Fraction(1, 1000)
_BT709 = 1  # FFmpeg's code, for the matrix, the primaries and the transfer function


def compute_output_size(size: Size, max_side: int | None) -> Size:
    """Return `size` scaled down to at most `max_side`, with even sides as H.264 requires."""
    scale = min(1, (max_side or max(size)) / max(size))
    width, height = (max(2, 2 * round(side * scale / 2)) for side in size)
    return width, height


def extract_jpeg(file: ArchiveFile, time_s: float, size: Size, max_side: int) -> bytes | None:
    """Return the frame at `time_s` as a JPEG, or None if it cannot be read or decoded."""
    with suppress(OSError, UnreadableVideoError, av.FFmpegError):
        for _, pixels in decode_time_range(
            file, time_s, time_s, compute_output_size(size, max_side)
        ):
            bgr = np.ascontiguousarray(pixels[..., ::-1])
            return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, 80])[1].tobytes()
    return None


def draw_box(pixels: RgbFrame, box: Sequence[float]) -> RgbFrame:
    """Return a copy of `pixels` with the outline of `box`: normalized x0, y0, x1, y1."""
    height, width, _ = pixels.shape
    x0, y0, x1, y1 = np.round(np.multiply(box, [width, height] * 2)).astype(int).tolist()
    annotated = pixels.copy()
    cv2.rectangle(annotated, (x0, y0), (x1, y1), _BOX_RGB, max(2, max(width, height) // 400))
    return annotated


def write_mp4(path: Path, frames: Iterator[tuple[float, RgbFrame]]) -> bool:
    """Encode (time_s, pixels) `frames` to `path`, preserving their intervals.

    Returns False, and writes nothing, if `frames` is empty.
    """
    if (first_frame := next(frames, None)) is None:
        return False
    with av.open(f"file:{path}", "w", "mp4", {"movflags": "faststart"}) as output:
        stream = output.add_stream("libx264", options={"preset": "veryfast", "bf": "0"})
        stream.height, stream.width, _ = first_frame[1].shape
        codec = stream.codec_context
        codec.time_base, codec.thread_type = _TIME_BASE, "AUTO"
        codec.colorspace = codec.color_primaries = codec.color_trc = _BT709
        converter, last_pts = VideoReformatter(), -1
        for time_s, pixels in chain([first_frame], frames):
            if (pts := round((time_s - first_frame[0]) / _TIME_BASE)) > last_pts:
                frame = converter.reformat(
                    av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24"),
                    format="yuv420p",
                    dst_colorspace=Colorspace.ITU709,
                    dst_color_range=ColorRange.MPEG,
                )
                frame.pts, frame.time_base, last_pts = pts, _TIME_BASE, pts
                output.mux(stream.encode(frame))
        output.mux(stream.encode())
    return True
