"""Decode packets into frames, and detect the frames that are lost to corruption."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from typing import Any

import av
from av.container import InputContainer

from stages.video.decoding.demuxer import Packet, demux_streams
from stages.video.decoding.fingerprint import FingerprintBuilder

# Between two Matroska blocks there are only a few bytes of headers.
_MAX_BLOCK_HEADER_BYTES = 128
_MAX_LOST_FRAMES = 100_000  # a larger jump indicates a corrupt timestamp


def decode_frames(
    container: InputContainer,
    stream: av.VideoStream,
    packets: Iterable[Packet],
    fingerprint: FingerprintBuilder | None = None,
) -> Iterator[av.VideoFrame | None]:
    """Yield the frames of `packets` in display order, with None for each that was lost.

    `packets` belong to `stream`, or to streams that replace it and have separate decoders.
    """
    # In these containers, undecodable leading packets are corruption, not a mid-stream start.
    starts_at_keyframe = container.format.name.startswith(("mov", "matroska"))
    for decoder, group in groupby(
        _flag_skipped_bytes(container, stream, packets, fingerprint), itemgetter(0)
    ):
        if decoder.is_open:
            decoder.flush_buffers()
        else:
            decoder.thread_type, decoder.thread_count = stream.thread_type, stream.thread_count
        yield from _decode_stream(decoder, map(itemgetter(1, 2), group), starts_at_keyframe)


def _decode_stream(
    decoder: av.VideoCodecContext, packets: Iterable[tuple[Any, bool]], starts_at_keyframe: bool
) -> Iterator[av.VideoFrame | None]:
    has_seen_keyframe = False  # a segment of a live stream may start between keyframes
    undecoded_count, has_errors = 0, False  # of the packets before the first keyframe
    latest_pts: int | None = None
    next_dts: int | None = None  # in MPEG-TS, where reordered frames make `pts` jump too
    awaits_keyframe = False
    for packet, follows_skip in packets:
        if packet is None:
            awaits_keyframe = True
            break
        if not (has_seen_keyframe or packet.is_keyframe):
            frames = list(_decode_packet(decoder, packet))
            has_errors |= None in frames
            undecoded_count += (not packet.is_discard) - sum(frame is not None for frame in frames)
            yield from filter(None, frames)
            continue
        if not has_seen_keyframe and has_errors and starts_at_keyframe:
            yield from [None] * undecoded_count
        has_seen_keyframe = True
        lost_count = 0
        if latest_pts is not None and packet.pts is not None and packet.duration:
            lost_count = round((packet.pts - latest_pts) / packet.duration) - 1
        # Missing bytes alone may be padding or a splice, and missing time a variable rate.
        awaits_keyframe |= (
            follows_skip and lost_count > 0 and (next_dts is None or packet.dts != next_dts)
        )
        if not starts_at_keyframe and packet.dts is not None:
            next_dts = packet.dts + (packet.duration or 0)
        if awaits_keyframe:
            if not packet.is_keyframe:
                continue
            yield from _decode_packet(decoder, None)
            decoder.flush_buffers()
            yield from [None] * (lost_count if 0 < lost_count < _MAX_LOST_FRAMES else 1)
            awaits_keyframe = False
        if packet.pts is not None:
            latest_pts = packet.pts if packet.is_keyframe else max(packet.pts, latest_pts or 0)
        yield from _decode_packet(decoder, packet)
    yield from _decode_packet(decoder, None)
    if awaits_keyframe:
        yield None


def _decode_packet(
    decoder: av.VideoCodecContext, packet: "Packet | None"
) -> Iterator[av.VideoFrame | None]:
    """Yield the frames of `packet`, or None on an error. `packet=None` drains the decoder."""
    try:
        yield from decoder.decode(packet)
    except MemoryError:
        raise
    except av.FFmpegError:
        yield None


def _flag_skipped_bytes(
    container: InputContainer,
    stream: av.VideoStream,
    packets: Iterable[Packet],
    fingerprint: FingerprintBuilder | None,
) -> Iterator[tuple[av.VideoCodecContext, "Packet | None", bool]]:
    """Yield each packet's decoder, the packet, and whether the demuxer skipped bytes before it.

    Matroska and MPEG-TS skip damage without an error. A None packet marks a demuxer error.
    """
    is_matroska = container.format.name.startswith("matroska")
    decoder = stream.codec_context
    end_position: int | None = None
    packets_to_flag = 0
    try:
        # In Matroska, a skip is visible only in the positions of all streams' packets.
        for packet in demux_streams(container) if is_matroska else packets:
            if is_matroska and packet.pos is not None:
                if end_position is not None and packet.pos - end_position > _MAX_BLOCK_HEADER_BYTES:
                    packets_to_flag = 1
                end_position = (
                    max(packet.pos, end_position or 0) + packet.size
                )  # laced audio shares one position
            if not is_matroska or packet.stream.index == stream.index:
                if packet.is_corrupt:
                    packets_to_flag = 3  # MPEG-TS flags a packet shortly before the gap
                if fingerprint:
                    fingerprint.add_packet(packet)
                decoder = packet.stream.codec_context
                yield decoder, packet, packets_to_flag > 0
                packets_to_flag -= 1
    except MemoryError:
        raise
    except av.FFmpegError:
        yield decoder, None, True
