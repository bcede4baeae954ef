"""Decode a time range of a video without decoding the frames before it."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice

import av
import numpy as np
from av.container import InputContainer
from numpy.typing import NDArray

from stages.core.types import Size
from stages.video.decoding.container import demux_video, open_container, select_main_stream
from stages.video.decoding.demuxer import Packet, demux_streams
from stages.video.decoding.frame_source import (
    DecodedFrame,
    decode_timed_frames,
    get_frame_interval_s,
    open_images,
)
from stages.video.decoding.timestamps import TimestampNormalizer
from stages.video.resize import FrameScaler
from storage.archive.file import ArchiveFile

RgbFrame = NDArray[np.uint8]  # (height, width, 3), upright

# Other formats may have no timestamps, or timestamps that jump backward.
_SEEKABLE_FORMATS = ("mov", "matroska", "avi")
_MAX_REORDER_DELAY_S = 0.5  # an index may use decoding time, which precedes display time
_MAX_REORDERED_PACKETS = 16
_TIME_TOLERANCE_S = 1e-4


def decode_time_range(
    file: ArchiveFile, start_s: float, end_s: float, size: Size
) -> Iterator[tuple[float, RgbFrame]]:
    """Yield (time_s, pixels) from the frame displayed at `start_s` up to `end_s`.

    Times match those of `VideoReader`, and pixels are resized to `size`.
    """
    scaler, pending_image, pending_time_s = FrameScaler(size), None, start_s
    for frame in _decode_from_keyframe(file, start_s):
        if frame.image is None:
            continue
        if pending_image and frame.time_s > start_s + _TIME_TOLERANCE_S:
            yield pending_time_s, scaler(pending_image)
            if frame.time_s >= end_s - _TIME_TOLERANCE_S:
                return
        pending_image, pending_time_s = frame.image, max(frame.time_s, start_s)
    if pending_image:
        yield pending_time_s, scaler(pending_image)


def _decode_from_keyframe(file: ArchiveFile, start_s: float) -> Iterator[DecodedFrame]:
    """Yield the frames from a keyframe at or before `start_s`."""
    if file.images:
        with open_images(file, min(int(start_s * file.fps), len(file.images) - 1)) as source:
            yield from source.frames
        return
    with file.open() as handle, open_container(handle) as container:
        stream = select_main_stream(container)
        if container.format.name.startswith(_SEEKABLE_FORMATS):
            yield from _seek_and_decode(container, stream, start_s)
            return
        keyframe_index, keyframe_s = _find_last_keyframe(
            demux_video(handle, container, stream), stream, start_s
        )
    with file.open() as handle, open_container(handle) as container:
        stream = select_main_stream(container)
        stream.thread_type = "AUTO"
        packets = islice(demux_video(handle, container, stream), keyframe_index, None)
        for frame in decode_timed_frames(container, stream, packets, TimestampNormalizer()):
            yield replace(frame, time_s=keyframe_s + frame.time_s)


def _seek_and_decode(
    container: InputContainer, stream: av.VideoStream, start_s: float
) -> Iterator[DecodedFrame]:
    normalizer, stream.thread_type = TimestampNormalizer(), "AUTO"

    def decode_remaining() -> Iterator[DecodedFrame]:
        return decode_timed_frames(container, stream, demux_streams(container, stream), normalizer)

    if start_s > _MAX_REORDER_DELAY_S and stream.time_base:
        # The first frame sets the origin of `normalizer`.
        next(decode_remaining(), None)
        offset = int((start_s - _MAX_REORDER_DELAY_S) / stream.time_base)
        container.seek((stream.start_time or 0) + offset, stream=stream)
    return decode_remaining()


def _find_last_keyframe(
    packets: Iterable[Packet], stream: av.VideoStream, start_s: float
) -> tuple[int, float]:
    """Return the packet index and time of the last keyframe before `start_s`, by demuxing."""
    normalizer, time_base_s = TimestampNormalizer(), float(stream.time_base or 0)
    keyframe_index, keyframe_s = 0, 0.0
    gop_packets: list[Packet] = []  # the keyframe and the first packets after it
    for index, packet in enumerate(packets):
        if not (gop_packets or packet.is_keyframe):
            continue
        timestamp_s = None if packet.pts is None else packet.pts * time_base_s
        duration_s = (packet.duration or 0) * time_base_s
        time_s = normalizer.normalize_timestamp(
            timestamp_s, duration_s if duration_s > 0.001 else get_frame_interval_s(stream)
        )
        if packet.is_keyframe and (not gop_packets or time_s < start_s - _MAX_REORDER_DELAY_S):
            keyframe_index, keyframe_s, gop_packets = index, time_s, []
        elif time_s > start_s:
            break
        if len(gop_packets) < _MAX_REORDERED_PACKETS:
            gop_packets.append(packet)
    if gop_packets and gop_packets[0].pts is None and keyframe_s:
        keyframe_s += _count_leading_frames(stream, gop_packets) * get_frame_interval_s(stream)
    return keyframe_index, keyframe_s


def _count_leading_frames(stream: av.VideoStream, gop_packets: list[Packet]) -> int:
    """Count the frames stored after a keyframe but displayed before it.

    A decoder that starts at the keyframe drops them.
    """
    with suppress(av.FFmpegError):
        return len(gop_packets) - sum(len(stream.decode(packet)) for packet in (*gop_packets, None))
    return 0
