"""Demux the main video of a file whose set of streams changes after the header.

PyAV exposes only the streams that exist when a container is opened. MPEG-TS and MPEG-PS can be
opened at any byte offset, so a byte range without packets of the main stream is opened as a
separate container, in which a replacement stream is visible.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from typing import Any, TypeAlias

import av
from av.container import InputContainer

from stages.video.decoding.timestamps import TimestampNormalizer

Packet: TypeAlias = "av.Packet[Any]"
# Called as `open_range(start, end, is_thorough=True)`. Opens those bytes of the file as a
# container, and yields None if they are not MPEG.
RangeOpener = Callable[..., AbstractContextManager[InputContainer | None]]

_MAX_STEP_S = 1.0  # a larger timestamp difference between packets is a discontinuity
_MARGIN_BYTES = 1 << 21  # searched for interleaved streams on each side of a gap
_TAIL_BYTES = 250_000  # the range that FFmpeg reads to estimate the duration
_TAIL_PACKET_COUNT = 16
_CODEC_PREFIX_BYTES = 5  # a start code and the type of the first NAL unit


def demux_streams(container: InputContainer, *streams: av.stream.Stream) -> Iterator[Packet]:
    """Yield the non-empty packets of `streams`, or of all streams if none is given.

    An empty packet would drain a decoder early; AVI writes one to repeat a frame.
    """
    # After the last packet, PyAV indexes `container.streams` with streams added mid-file.
    with suppress(IndexError):
        yield from (packet for packet in container.demux(*streams) if packet.size)


def measure_replaced_duration_s(container: InputContainer, open_range: RangeOpener) -> float | None:
    """Return the duration of an MPEG file whose video stream is added or replaced, else None.

    FFmpeg's estimate covers only the initial streams. Other files are read at both ends only.
    """
    if not container.streams.video:
        return None
    first_packet = next(demux_streams(container, *container.streams.video), None)
    if first_packet is None or first_packet.pts is None:
        return None
    demuxer, size = MpegDemuxer(open_range), container.size or 0
    tail_ids = [stream_id for _, stream_id, _ in demuxer.index_range(size - _TAIL_BYTES, size)]
    delay_s = (
        float(first_packet.pts * first_packet.time_base)
        - (container.start_time or 0) / av.time_base
    )
    is_replaced = tail_ids and first_packet.stream.id not in tail_ids[-_TAIL_PACKET_COUNT:]
    if not is_replaced and delay_s <= _MAX_STEP_S:
        return None
    normalizer, end_s = TimestampNormalizer(), None
    for packet in demuxer.demux_range(0, size, frozenset()):
        duration_s = float((packet.duration or 0) * packet.time_base)
        end_s = (
            normalizer.normalize_timestamp(_get_decoding_time_s(packet), duration_s) + duration_s
        )
    return end_s


class MpegDemuxer:
    """Demuxer for MPEG-TS and MPEG-PS that continues with a stream's replacement."""

    def __init__(self, open_range: RangeOpener) -> None:
        self._open_range = open_range

    def demux(
        self,
        container: InputContainer,
        stream: av.VideoStream,
        start: int,
        end: int,
        excluded_ids: frozenset[int],
    ) -> Iterator[Packet]:
        """Yield the video packets of `container`, which was opened on the bytes `start:end`."""
        gap_start = start
        previous_time_s: float | None = None
        keyframe_prefix: bytes | None = None
        for packet in demux_streams(container, stream):
            if packet.pos is not None:
                position, time_s = start + packet.pos, _get_decoding_time_s(packet)
                if time_s is not None:
                    if not _is_continuous(previous_time_s, time_s):
                        yield from self._demux_gap(gap_start, position, stream.id, excluded_ids)
                    previous_time_s = time_s
                if packet.is_keyframe:
                    prefix = bytes(memoryview(packet)[:_CODEC_PREFIX_BYTES])
                    if keyframe_prefix not in (None, prefix) and self._has_other_codec(
                        position, end, stream
                    ):
                        yield from self.demux_range(position, end, excluded_ids)
                        return
                    keyframe_prefix = prefix
                gap_start = position + 1
            yield packet
        yield from self._demux_gap(gap_start, end, stream.id, excluded_ids)

    def demux_range(self, start: int, end: int, excluded_ids: frozenset[int]) -> Iterator[Packet]:
        """Yield the packets of the largest stream in `start:end`, and of its replacements."""
        with self._open_range(start, end) as container:
            if container and (streams := _list_video_streams(container, excluded_ids)):
                stream = max(streams, key=lambda stream: stream.width * stream.height)
                yield from self.demux(container, stream, start, end, excluded_ids)

    def index_range(self, start: int, end: int) -> list[tuple[int, int, float]]:
        """Return the position, stream id and time of the video packets in `start:end`, sorted."""
        with self._open_range(max(start, 0), end) as container:
            if not (container and container.streams.video):
                return []
            return sorted(
                (packet.pos, packet.stream.id, time_s)
                for packet in demux_streams(container, *container.streams.video)
                if packet.pos is not None and (time_s := _get_decoding_time_s(packet)) is not None
            )

    def _demux_gap(
        self, start: int, end: int, stream_id: int, excluded_ids: frozenset[int]
    ) -> Iterator[Packet]:
        """Yield the packets that replace `stream_id` in the bytes `start:end`.

        A stream that is interleaved with `stream_id` is a concurrent view, not a replacement.
        """
        excluded_ids |= {stream_id}
        with self._open_range(start, end) as container:
            if not (container and _list_video_streams(container, excluded_ids)):
                return
        excluded_ids |= self._find_interleaved_ids(start - _MARGIN_BYTES, start, stream_id)
        excluded_ids |= self._find_interleaved_ids(end, end + _MARGIN_BYTES, stream_id)
        yield from self.demux_range(start, end, excluded_ids)

    def _find_interleaved_ids(self, start: int, end: int, stream_id: int) -> set[int]:
        """Return the streams with a packet between two consecutive packets of `stream_id`."""
        interleaved_ids: set[int] = set()
        pending_ids: set[int] = set()
        previous_time_s = None
        for _, packet_id, time_s in self.index_range(start, end):
            if packet_id != stream_id:
                pending_ids.add(packet_id)
                continue
            if _is_continuous(previous_time_s, time_s):
                interleaved_ids |= pending_ids
            pending_ids, previous_time_s = set(), time_s
        return interleaved_ids

    def _has_other_codec(self, start: int, end: int, stream: av.VideoStream) -> bool:
        with self._open_range(start, end, is_thorough=False) as container:
            return container is not None and any(
                other.id == stream.id and other.codec_context.name != stream.codec_context.name
                for other in _list_video_streams(container, frozenset())
            )


def _list_video_streams(
    container: InputContainer, excluded_ids: frozenset[int]
) -> list[av.VideoStream]:
    return [
        stream
        for stream in container.streams.video
        if stream.id not in excluded_ids and stream.codec_context is not None
    ]


def _get_decoding_time_s(packet: Packet) -> float | None:
    timestamp = packet.pts if packet.dts is None else packet.dts
    return None if timestamp is None else float(timestamp * packet.time_base)


def _is_continuous(previous_time_s: float | None, time_s: float) -> bool:
    return previous_time_s is not None and abs(time_s - previous_time_s) <= _MAX_STEP_S
