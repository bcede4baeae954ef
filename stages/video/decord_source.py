"""A frame source that decodes with decord, the alternative to PyAV.

decord decodes some valid files incorrectly without an error, so only formats and codecs that it
supports are accepted. A `DecordError` does not mean that the file is invalid: it is not recorded
as a failure, so a later run can use PyAV.
"""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, BinaryIO

import av
import numpy as np

from stages.video.color_matrices import has_custom_matrix
from stages.video.decoding.container import MAX_DURATION_HOURS, open_container, select_main_stream
from stages.video.decoding.frame_source import DecodedFrame, FrameSource, open_with_pyav
from stages.video.decoding.timestamps import TimestampNormalizer
from stages.video.orientation import Orientation, read_orientation

_SUPPORTED_FORMATS = ("mov", "matroska", "avi")
_SUPPORTED_CODECS = ("h264", "hevc", "mpeg4", "mjpeg", "vp8", "vp9", "ffv1")


class DecordError(Exception):
    """decord does not support the file, which PyAV may still decode."""

    def __init__(self, cause: str) -> None:
        super().__init__(f'decord cannot read {cause}: set sampling.reader = "pyav"')


@contextmanager
def open_with_decord(file: BinaryIO, thread_count: int) -> Iterator[FrameSource]:
    """Yield a frame source that decodes `file` with decord, or raise `DecordError`."""
    import decord

    # Unless it is given a path, decord holds the whole file in memory.
    with tempfile.NamedTemporaryFile() as local_copy:
        shutil.copyfileobj(file, local_copy)
        local_copy.flush()
        file.seek(0)
        # PyAV rejects playlists and oversized videos before decord opens them.
        with open_with_pyav(file, thread_count) as pyav_source:
            first_frame = next(
                (decoded.image for decoded in pyav_source.frames if decoded.image), None
            )
        if first_frame and has_custom_matrix(first_frame):
            raise DecordError(f"the color matrix with code {first_frame.colorspace}")
        orientation = read_orientation(first_frame) if first_frame else Orientation(0, False)
        file.seek(0)
        stream_index, frame_count, is_mov = _probe_stream(file)
        # decord ignores mirroring, and applies the rotation in MP4 and MOV only.
        applied_turns = orientation.quarter_turns if is_mov else 0
        decord.logging.set_level(decord.logging.QUIET)
        try:
            reader = decord.VideoReader(local_copy.name, num_threads=thread_count)
            if stream_index or len(reader) != frame_count:
                raise DecordError("this file's frames")
            frames = _iter_frames(reader, pyav_source.frame_interval_s, applied_turns, orientation)
            # The pixel aspect ratio is that of the stored frames, and these are rotated.
            exponent = -1 if orientation.quarter_turns % 2 else 1
            yield replace(
                pyav_source,
                frames=frames,
                pixel_aspect_ratio=pyav_source.pixel_aspect_ratio**exponent,
            )
        except (decord.DECORDError, RuntimeError) as error:
            raise DecordError("this file") from error


def _probe_stream(file: BinaryIO) -> tuple[int, int, bool]:
    """Return the main video stream's index and frame count, and whether the file is MP4 or MOV."""
    with open_container(file) as container:
        stream = select_main_stream(container)
        if not container.format.name.startswith(_SUPPORTED_FORMATS):
            raise DecordError(f"the container {container.format.name}")
        if stream.codec_context.name not in _SUPPORTED_CODECS:
            raise DecordError(f"the codec {stream.codec_context.name}")
        frame_count = sum(
            bool(packet.size) and not packet.is_discard for packet in container.demux(stream)
        )
        is_mov = container.format.name.startswith("mov")
        return list(container.streams.video).index(stream), frame_count, is_mov


def _iter_frames(
    reader: Any, frame_interval_s: float, applied_turns: int, orientation: Orientation
) -> Iterator[DecodedFrame]:
    normalizer, keyframe_indices = TimestampNormalizer(), set(reader.get_key_indices())
    spans = reader.get_frame_timestamp(range(len(reader)))
    if not (abs(spans - spans[0, 0]) < MAX_DURATION_HOURS * 3600).all():
        raise DecordError("this file's timestamps")
    for index, (start_s, end_s) in enumerate(spans.tolist()):
        duration_s = round(end_s - start_s, 3) or frame_interval_s  # decord's times are float32
        pixels = orientation.apply(np.rot90(reader.next().asnumpy(), -applied_turns))
        image = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
        time_s = normalizer.normalize_timestamp(start_s, duration_s)
        yield DecodedFrame(image, time_s, duration_s, index in keyframe_indices)
