"""Video files in which each frame encodes its frame number as binary bars."""

from fractions import Fraction

import av
import numpy as np

FRAME_NUMBER_BITS = 10


def draw_numbered_frame(number, width, height, seed=0):
    """Return an RGB frame with the bits of `number` in its top half; `seed` colors the rest."""
    image = np.random.default_rng(seed).integers(0, 255, (1, 1, 3), np.uint8)
    image = np.tile(image, (height, width, 1))
    bits = (number >> (np.arange(width) * FRAME_NUMBER_BITS // width)) & 1
    image[: height // 2] = (bits * 255)[None, :, None]
    return image


def read_frame_number(rgb):
    """Return the number that `draw_numbered_frame` encoded in `rgb`."""
    height, width, _ = rgb.shape
    columns = (2 * np.arange(FRAME_NUMBER_BITS) + 1) * width // (2 * FRAME_NUMBER_BITS)
    return int(sum(1 << bit for bit, x in enumerate(columns) if rgb[height // 4, x].mean() > 127))


def write_video(
    path,
    frames=40,
    seed=0,
    *,
    fps=10,
    size=(160, 96),
    codec="libx264",
    pixels="yuv420p",
    container=None,
    times=None,
    rotation=0,
    options=None,
    container_options=None,
    metadata=None,
):
    """Write `frames` numbered frames, or one at each of `times` (seconds), and return `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"")
    with av.open(f"file:{path}", "w", container, container_options=container_options) as output:
        output.metadata.update(metadata or {})
        log_options = {"x265-params": "log-level=none"} if codec == "libx265" else {}
        stream = output.add_stream(codec, fps, {"g": "10", **log_options, **(options or {})})
        stream.width, stream.height, stream.pix_fmt = *size, pixels
        if times:
            stream.codec_context.time_base = Fraction(1, 1000)
        if rotation:
            stream.set_display_rotation(rotation)
        for number in range(len(times) if times else frames):
            upright = draw_numbered_frame(number, *(size[::-1] if rotation % 180 else size), seed)
            stored = np.ascontiguousarray(np.rot90(upright, -rotation // 90))
            frame = av.VideoFrame.from_ndarray(stored, "rgb24")
            if times:
                frame.pts, frame.time_base = round(times[number] * 1000), Fraction(1, 1000)
            output.mux(stream.encode(frame))
        output.mux(stream.encode())
    return path


def remux_video(source, target):
    """Copy the video packets of `source` into the container `target`, and return `target`."""
    with av.open(source) as original, av.open(target, "w") as output:
        stream = output.add_stream_from_template(original.streams.video[0])
        for packet in filter(lambda packet: packet.size, original.demux(video=0)):
            packet.stream = stream
            output.mux(packet)
    return target


def overwrite_packets(path, first, last):
    """Corrupt the video packets with indices `first:last` in place."""
    with av.open(path) as container:
        packets = [(p.pos, p.size) for p in container.demux(video=0) if p.size]
    data = bytearray(path.read_bytes())
    for position, size in packets[first:last]:
        data[position : position + size] = b"\xff" * size
    path.write_bytes(data)


def write_mpeg_part(
    path, numbers, start_s, *, codec="libx264", pid=256, has_audio=False, size=(160, 96)
):
    """Return the bytes of an MPEG-TS or MPEG-PS part with the frames `numbers` at 25 fps."""
    options = {"output_ts_offset": str(start_s), "mpegts_start_pid": str(pid)}
    with av.open(path, "w", container_options=options) as output:
        if numbers:
            log_options = {"x265-params": "log-level=none"} if codec == "libx265" else {}
            video = output.add_stream(codec, 25, {"g": "10", **log_options})
            video.width, video.height = size
        if has_audio:
            audio = output.add_stream("mp2", 48000)
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 96000), np.int16), layout="stereo")
            silence.sample_rate, silence.pts = 48000, 0
            output.mux([*audio.encode(silence), *audio.encode()])
        for number in numbers:
            pixels = draw_numbered_frame(number, video.width, video.height)
            # Noise makes a part longer than the ranges that FFmpeg probes.
            pixels[-24:] = np.random.default_rng(number).integers(0, 255, pixels[-24:].shape)
            output.mux(video.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        if numbers:
            output.mux(video.encode())
    return path.read_bytes()


def write_fragments(directory, timestamps, initialization_name="init.mp4", **options):
    """Write an initialization segment and a fragment of 20 frames for each of `timestamps`."""
    flags = "empty_moov+default_base_moof+frag_keyframe+skip_trailer"
    path = write_video(
        directory / initialization_name,
        20 * len(timestamps),
        options={"g": "20", "sc_threshold": "0"},
        container="mp4",
        container_options={"movflags": flags},
        **options,
    )
    data, offset, starts = path.read_bytes(), 0, []
    while offset < len(data):
        if data[offset + 4 : offset + 8] == b"moof":
            starts.append(offset)
        offset += int.from_bytes(data[offset : offset + 4])
    path.write_bytes(data[: starts[0]])
    for timestamp, start, end in zip(timestamps, starts, [*starts[1:], None], strict=True):
        (directory / f"{timestamp}.m4s").write_bytes(data[start:end])
