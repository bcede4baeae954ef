"""Frame sources: a video file decoded by PyAV, or a directory of numbered images."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import BinaryIO

import av
import cv2
import numpy as np
from av.container import InputContainer

from stages.video.decoding.container import (
    MAX_DURATION_HOURS,
    UnreadableVideoError,
    demux_video,
    get_declared_duration_s,
    open_container,
    select_main_stream,
)
from stages.video.decoding.decoder import decode_frames
from stages.video.decoding.demuxer import Packet
from stages.video.decoding.fingerprint import FingerprintBuilder
from stages.video.decoding.timestamps import TimestampNormalizer
from storage.archive.file import ArchiveFile

MAX_SIDE_PIXELS = 8192
_DEFAULT_FPS = 25  # for a file that declares no frame rate


@dataclass(frozen=True, slots=True)
class DecodedFrame:
    """A decoded frame with its normalized time."""

    image: av.VideoFrame | None  # None if it was lost
    time_s: float
    duration_s: float
    is_keyframe: bool = True  # decodes correctly even if earlier frames were lost


@dataclass(frozen=True)
class FrameSource:
    """An iterator over a video's frames, with the metadata of its stream."""

    frames: Iterator[DecodedFrame]  # every frame, in display order
    frame_interval_s: float
    declared_duration_s: float | None = None
    pixel_aspect_ratio: float = 1.0
    fingerprint: FingerprintBuilder = field(default_factory=FingerprintBuilder)  # fed by `frames`


@contextmanager
def open_with_pyav(file: BinaryIO, thread_count: int) -> Iterator[FrameSource]:
    """Yield a frame source that decodes the main video stream of `file` with PyAV."""
    with open_container(file) as container:
        stream = select_main_stream(container)
        declared_duration_s = get_declared_duration_s(container, stream)
        check_limits(stream.width, stream.height, declared_duration_s or 0)
        stream.thread_type, stream.thread_count = "AUTO", thread_count
        packets, fingerprint = demux_video(file, container, stream), FingerprintBuilder()
        frames = decode_timed_frames(container, stream, packets, TimestampNormalizer(), fingerprint)
        pixel_aspect_ratio = float(stream.sample_aspect_ratio or 1)
        yield FrameSource(
            frames,
            get_frame_interval_s(stream),
            declared_duration_s,
            pixel_aspect_ratio,
            fingerprint,
        )


@contextmanager
def open_images(directory: ArchiveFile, start_index: int = 0) -> Iterator[FrameSource]:
    """Yield a frame source over `directory.images`, from `start_index`."""
    interval_s, fingerprint = 1 / directory.fps, FingerprintBuilder()
    check_limits(0, 0, len(directory.images) * interval_s)
    frames = (
        DecodedFrame(
            _decode_image(_read_image(image, fingerprint)), round(index * interval_s, 6), interval_s
        )
        for index, image in enumerate(directory.images[start_index:], start_index)
    )
    yield FrameSource(frames, interval_s, fingerprint=fingerprint)


def read_fingerprint(video: ArchiveFile, packet_limit: int | None = None) -> str | None:
    """Return the fingerprint of `video`, or of its first `packet_limit` packets, undecoded."""
    fingerprint = FingerprintBuilder()
    for image in video.images[:packet_limit]:
        _read_image(image, fingerprint)
    if not video.images:
        with video.open() as file, open_container(file) as container, suppress(av.FFmpegError):
            for packet in demux_video(file, container, select_main_stream(container)):
                fingerprint.add_packet(packet)
                if fingerprint.packet_count == packet_limit:
                    break
    return fingerprint.build()


def decode_timed_frames(
    container: InputContainer,
    stream: av.VideoStream,
    packets: Iterable[Packet],
    normalizer: TimestampNormalizer,
    fingerprint: FingerprintBuilder | None = None,
) -> Iterator[DecodedFrame]:
    """Decode `packets`, and yield each frame with the time that `normalizer` assigns to it."""
    time_base_s, interval_s = float(stream.time_base or 0), get_frame_interval_s(stream)
    is_avi = container.format.name == "avi"  # AVI has only decoding timestamps
    for index, frame in enumerate(decode_frames(container, stream, packets, fingerprint)):
        if frame is None:
            if index == 0 and stream.start_time is not None:
                normalizer.set_origin(stream.start_time * time_base_s)
            yield DecodedFrame(None, normalizer.normalize_timestamp(None, interval_s), interval_s)
            continue
        timestamp = frame.dts if is_avi else frame.pts
        duration_s = (frame.duration or 0) * time_base_s
        if duration_s <= 0 or (timestamp is None and duration_s < 0.001):
            duration_s = interval_s
        time_s = normalizer.normalize_timestamp(
            None if timestamp is None else timestamp * time_base_s, duration_s
        )
        yield DecodedFrame(None if frame.is_corrupt else frame, time_s, duration_s, frame.key_frame)


def get_frame_interval_s(stream: av.VideoStream) -> float:
    """Return the nominal interval between the frames of `stream`."""
    return 1 / float(stream.guessed_rate or stream.average_rate or _DEFAULT_FPS)


def check_limits(width: int, height: int, duration_s: float) -> None:
    """Raise `UnreadableVideoError` if the resolution or the duration exceeds its limit."""
    if max(width, height) > MAX_SIDE_PIXELS:
        raise UnreadableVideoError(
            f"{width}×{height} is over the limit of {MAX_SIDE_PIXELS} pixels a side"
        )
    if duration_s > MAX_DURATION_HOURS * 3600:
        raise UnreadableVideoError(f"longer than the limit of {MAX_DURATION_HOURS} hours a file")


def _read_image(image: ArchiveFile, fingerprint: FingerprintBuilder) -> bytes:
    with image.open() as file:
        fingerprint.add_payload(data := file.read())
    return data


def _decode_image(data: bytes) -> av.VideoFrame | None:
    try:
        bgr = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)
    except cv2.error:
        return None
    return None if bgr is None else av.VideoFrame.from_ndarray(np.asarray(bgr, np.uint8), "bgr24")
