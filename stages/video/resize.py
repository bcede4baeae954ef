"""Resize decoded frames, convert their colors and apply their orientation."""

import av
import cv2
import numpy as np
from av.video.reformatter import Colorspace, Interpolation, VideoReformatter
from numpy.typing import NDArray

from stages.core.types import Size
from stages.video.color_matrices import convert_to_rgb, has_custom_matrix
from stages.video.decoding.container import UnreadableVideoError
from stages.video.orientation import read_orientation

# Without full chroma interpolation, colors are coarse and dark, and the cosine similarity of
# embeddings changes by up to 0.15.
_INTERPOLATION = Interpolation.BILINEAR | Interpolation.FULL_CHR_H_INT
_SQUARE_PIXEL_TOLERANCE = 0.05  # encoders write ratios like 267:268 when they round a size


class FrameScaler:
    """Scales and converts in one step, so that no full-size RGB frame is allocated."""

    def __init__(self, size: Size, is_grayscale: bool = False) -> None:
        self._size, self._pixel_format = size, "gray" if is_grayscale else "rgb24"
        self._reformatter = VideoReformatter()
        self._last_result: tuple[av.VideoFrame, NDArray[np.uint8]] | None = None

    def __call__(self, frame: av.VideoFrame) -> NDArray[np.uint8]:
        """Return (height, width, 3) RGB or (height, width) grayscale. The last result is cached."""
        if not (self._last_result and self._last_result[0] is frame):
            self._last_result = frame, self._scale(frame)
        return self._last_result[1]

    def _scale(self, frame: av.VideoFrame) -> NDArray[np.uint8]:
        orientation = read_orientation(frame)
        size = self._size[::-1] if orientation.quarter_turns % 2 else self._size
        if not has_custom_matrix(frame):
            return orientation.apply(self._reformat(frame, size, self._pixel_format))
        # With the same matrix and range on both sides, swscale only scales the planes.
        planes = self._reformat(
            frame,
            size,
            "yuv444p",
            src_colorspace=Colorspace.ITU709,
            dst_colorspace=Colorspace.ITU709,
            src_color_range=frame.color_range,
            dst_color_range=frame.color_range,
        )
        pixels = convert_to_rgb(planes, frame)
        if self._pixel_format == "gray":
            pixels = np.asarray(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), np.uint8)
        return orientation.apply(pixels)

    def _reformat(
        self, frame: av.VideoFrame, size: Size, pixel_format: str, **color_options: int
    ) -> NDArray[np.uint8]:
        try:
            scaled = self._reformatter.reformat(
                frame, *size, pixel_format, interpolation=_INTERPOLATION, threads=1, **color_options
            )
        except MemoryError:
            raise
        except av.FFmpegError as error:
            raise UnreadableVideoError("the video's color format is not supported") from error
        return np.asarray(scaled.to_ndarray(), np.uint8)


def compute_display_size(frame: av.VideoFrame, pixel_aspect_ratio: float) -> Size:
    """Return the size of `frame` after applying `pixel_aspect_ratio` and its rotation."""
    width = frame.width
    if abs(pixel_aspect_ratio - 1) > _SQUARE_PIXEL_TOLERANCE:
        width = round(width * pixel_aspect_ratio)
    is_transposed = read_orientation(frame).quarter_turns % 2
    return (frame.height, width) if is_transposed else (width, frame.height)
