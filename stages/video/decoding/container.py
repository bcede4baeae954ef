"""Open video containers safely, read their headers and demux their main video."""

import errno
import io
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Any, BinaryIO, cast

import av
from av.container import InputContainer

from stages.video.decoding.demuxer import (
    MpegDemuxer,
    Packet,
    demux_streams,
    measure_replaced_duration_s,
)
from storage.archive.fragments import FragmentFile

# Playlists and concat scripts are excluded: they open other files and URLs.
_ALLOWED_FORMATS = (
    "mov,matroska,avi,mpegts,mpeg,mpegvideo,flv,asf,ogg,mxf,dv,dhav,ivf,obu,m4v,h264,hevc,"
    "mjpeg,mpjpeg,jpeg_pipe,yuv4mpegpipe"
)
# Cameras whose clock was never set write 1904, 1970 or 2000.
_VALID_YEARS = (2001, 2200)
_MIN_BYTES_PER_S = 1000
MAX_DURATION_HOURS = 48
_MPEG_FORMATS = ("mpegts", "mpeg")  # streams can be added or replaced at any byte offset
# Probing otherwise stops as soon as the initial streams are known.
_THOROUGH_PROBE_OPTIONS = {
    "scan_all_pmts": "1",
    "probesize": str(1 << 24),
    "analyzeduration": str(3600 * av.time_base),
}


class UnreadableVideoError(Exception):
    """The file's content cannot be decoded. I/O failures raise `OSError` instead."""


@dataclass(frozen=True)
class ContainerHeader:
    """Metadata that is available without decoding."""

    duration_s: float | None = None  # unverified, so suitable only for estimates
    creation_time: float | None = None  # seconds since the epoch


class _DeferredErrorFile:
    """File wrapper that stores an `OSError` in `error` instead of raising it.

    FFmpeg would treat the error as corrupt data, and PyAV would print it.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._file, self.name, self.tell = file, getattr(file, "name", ""), file.tell
        self.error: OSError | None = None

    def read(self, size: int) -> bytes:
        try:
            return b"" if self.error else self._file.read(size)
        except OSError as error:
            self.error = error
            return b""

    def seek(self, offset: int, whence: int = 0) -> int:
        try:
            return self._file.seek(offset, whence)
        except OSError as error:
            if error.errno != errno.EINVAL:  # EINVAL is an invalid offset in a corrupt file
                self.error = error
            return -1


class _ByteRange(io.RawIOBase):
    """A read-only view of `file[start:end]` that preserves the position of `file`."""

    def __init__(self, file: BinaryIO, start: int, end: int) -> None:
        self._file, self._start, self._size, self._position = file, start, end - start, 0

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def read(self, size: int = -1) -> bytes:
        saved_position = self._file.tell()
        self._file.seek(self._start + self._position)
        data = self._file.read(max(0, min(size, self._size - self._position)))
        self._file.seek(saved_position)
        self._position += len(data)
        return data


@contextmanager
def open_container(file: BinaryIO, **options: str) -> Iterator[InputContainer]:
    """Open `file` with FFmpeg's container `options`, and yield the container.

    Raises `UnreadableVideoError` for an invalid file. A read error is raised on exit.
    """
    source = _DeferredErrorFile(file)
    try:
        container = _open_with_av(source, options)
        if container.format.name in _MPEG_FORMATS and not container.streams.video:
            container.close()
            source.seek(0)
            container = _open_with_av(source, options | _THOROUGH_PROBE_OPTIONS)
        with container:
            yield container
    finally:
        if source.error:
            raise source.error


def _open_with_av(file: Any, options: dict[str, str]) -> Any:
    signature = file.read(12)
    file.seek(0)
    if not signature:
        raise UnreadableVideoError("the file is empty")
    try:
        return av.open(
            file,
            "r",
            container_options={"format_whitelist": _ALLOWED_FORMATS, **options},
            metadata_errors="replace",
            buffer_size=1 << 18,
        )
    except MemoryError:
        raise
    except av.FFmpegError as error:
        if signature[4:8] == b"ftyp":
            cause = "the MP4 index is missing or damaged: the recording was not finished"
        elif signature.startswith((b"#EXTM3U", b"ffconcat")):
            cause = "a playlist, not a video"
        else:
            cause = "not a video in a known container"
        raise UnreadableVideoError(cause) from error


@contextmanager
def _open_mpeg_range(
    file: BinaryIO, start: int, end: int, is_thorough: bool = True, **options: str
) -> Iterator[InputContainer | None]:
    """Yield the container in the bytes `start:end` of `file`, or None if they are not MPEG."""
    byte_range = cast(BinaryIO, _ByteRange(file, start, end))
    options |= _THOROUGH_PROBE_OPTIONS if is_thorough else {}
    options["format_whitelist"] = ",".join(_MPEG_FORMATS)
    with ExitStack() as stack:
        container = None
        with suppress(UnreadableVideoError):
            container = stack.enter_context(open_container(byte_range, **options))
        yield container


def demux_video(
    file: BinaryIO, container: InputContainer, stream: av.VideoStream
) -> Iterator[Packet]:
    """Yield the packets of `stream` and of the streams that replace it, in file order."""
    if container.format.name not in _MPEG_FORMATS:
        return demux_streams(container, stream)
    demuxer = MpegDemuxer(partial(_open_mpeg_range, file))
    return demuxer.demux(container, stream, 0, container.size or 0, frozenset())


def select_main_stream(container: InputContainer) -> av.VideoStream:
    """Return the decodable video stream with the highest resolution, excluding cover art."""
    cover_art = av.stream.Disposition.attached_pic
    streams = [stream for stream in container.streams.video if not stream.disposition & cover_art]
    if not streams:
        raise UnreadableVideoError("the file has no video stream")
    decodable = [stream for stream in streams if stream.codec_context is not None]
    if not decodable:
        raise UnreadableVideoError("the video's codec is unknown")
    return max(decodable, key=lambda stream: stream.width * stream.height)


def get_declared_duration_s(container: InputContainer, stream: av.VideoStream) -> float | None:
    """Return the duration that the header declares for `stream`, or None if it is unreliable."""
    duration_s = _read_stream_duration_s(container, stream)
    # A recorder that cannot seek back leaves a very large placeholder duration.
    is_placeholder = duration_s and duration_s > max(
        MAX_DURATION_HOURS * 3600, (container.size or 0) / _MIN_BYTES_PER_S
    )
    return None if is_placeholder else duration_s


def _read_stream_duration_s(container: InputContainer, stream: av.VideoStream) -> float | None:
    if container.format.name == "avi" and stream.frames and stream.average_rate:
        return float(stream.frames / stream.average_rate)  # `duration` depends on the file size
    if stream.duration and stream.time_base:
        origin = (stream.start_time or 0) if _is_fragmented_mp4(container) else 0
        return float((stream.duration - origin) * stream.time_base)
    with suppress(KeyError, ValueError):
        hours, minutes, seconds = map(float, stream.metadata["DURATION"].split(":"))
        start_s = float((stream.start_time or 0) * (stream.time_base or 0))
        return hours * 3600 + minutes * 60 + seconds - start_s
    return None


def _is_fragmented_mp4(container: InputContainer) -> bool:
    """For a fragmented MP4 file, FFmpeg reports the end timestamp as the duration."""
    return container.format.name.startswith("mov") and not any(s.frames for s in container.streams)


def _read_creation_time(container: InputContainer) -> float | None:
    with suppress(KeyError, ValueError):
        timestamp = datetime.fromisoformat(container.metadata["creation_time"])
        if _VALID_YEARS[0] <= timestamp.year <= _VALID_YEARS[1]:
            return timestamp.replace(tzinfo=timestamp.tzinfo or UTC).timestamp()
    return None


def read_header(file: BinaryIO) -> ContainerHeader:
    """Return the header of `file`; its fields are None if they are missing or unreadable.

    No decoder runs, so this is safe for a file that would crash one.
    """
    options: dict[str, Any] = {"codec_whitelist": "none", "probesize": "65536"}
    with suppress(UnreadableVideoError), open_container(file, **options) as container:
        # A fragment inherits the creation time of the whole stream.
        creation_time = None if isinstance(file, FragmentFile) else _read_creation_time(container)
        duration_s = (container.duration or 0) / av.time_base
        if _is_fragmented_mp4(container) and container.streams.video:
            duration_s = _read_stream_duration_s(container, container.streams.video[0]) or 0
        elif container.format.name in _MPEG_FORMATS:
            open_range = partial(_open_mpeg_range, file, **options)
            with suppress(av.FFmpegError):
                duration_s = measure_replaced_duration_s(container, open_range) or duration_s
        return ContainerHeader(
            duration_s if 0 < duration_s <= MAX_DURATION_HOURS * 3600 else None, creation_time
        )
    return ContainerHeader()
