"""Benchmark footage, assembled from real clips.

Ten-second segments are encoded once. Each file is a different random sequence of them.
"""

import itertools
import math
import random
from pathlib import Path

import av
import cv2
import numpy as np

FPS = 25
FILE_MINUTES = 5
# Width, height and bit rate, as a surveillance recorder would set them.
SIZES = {"480p": (854, 480, 1_000_000), "1080p": (1920, 1080, 4_000_000)}
_SEGMENT_S = 10
_BUSY_SEGMENT_COUNT, _STATIC_SEGMENT_COUNT = 18, 3


def list_clips(data_directory, *data_sets):
    """Return the sorted paths of the MP4 files of `data_sets`. Exit if there are none."""
    clips = sorted(path for name in data_sets for path in (data_directory / name).rglob("*.mp4"))
    if not clips:
        raise SystemExit(f"{data_directory} has no MP4 files in: {', '.join(data_sets)}")
    return clips


def build_busy_archive(data_directory, work_directory, size, minutes, file_minutes=FILE_MINUTES):
    """Return the directory of an archive in which every snippet has motion."""
    clips = list_clips(data_directory, "clips", "fights", "ped2")
    frames = _loop_resized_frames(random.Random(0).sample(clips, len(clips)), size)
    segments = [
        _encode_segment(work_directory, size, f"busy{index}", frames)
        for index in range(_BUSY_SEGMENT_COUNT)
    ]
    directory = work_directory / f"busy-{size}-{minutes:g}-{file_minutes:g}"
    return _write_archive(
        directory, minutes, file_minutes, lambda rng, count: rng.choices(segments, k=count)
    )


def build_idle_archive(data_directory, work_directory, size, minutes, busy_fraction=0.1):
    """Return the directory of an archive of two views that are empty but for `busy_fraction`."""
    views = []
    for name, pattern in (("campus", "clips/01_*.mp4"), ("path", "ped2/train/*.mp4")):
        clips = sorted(data_directory.glob(pattern))
        samples = list(itertools.islice(_loop_resized_frames(clips, size), 0, 1200, 48))
        background = np.median(samples, axis=0).astype(np.uint8)
        static_frames = add_noise_and_clock(itertools.repeat(background))
        static_segments = [
            _encode_segment(work_directory, size, f"{name}-still{index}", static_frames)
            for index in range(_STATIC_SEGMENT_COUNT)
        ]
        busy_frames = add_noise_and_clock(_loop_resized_frames(clips, size))
        busy_segment = _encode_segment(work_directory, size, f"{name}-passing", busy_frames)
        views.append((static_segments, busy_segment))

    def sample_segments(rng, count):
        static_segments, busy_segment = rng.choice(views)
        busy_count = int(count * busy_fraction)
        segments = [busy_segment] * busy_count + rng.choices(static_segments, k=count - busy_count)
        return rng.sample(segments, count)

    directory = work_directory / f"idle-{size}-{minutes:g}-{busy_fraction:g}"
    return _write_archive(directory, minutes, FILE_MINUTES, sample_segments)


def decode_frames(paths):
    """Yield the PyAV frames of each video in `paths`."""
    for path in paths:
        with av.open(path) as container:
            yield from container.decode(video=0)


def add_noise_and_clock(frames, seed=0, noise_levels=3):
    """Yield YUV 4:2:0 `frames` with a timestamp overlay, and noise of deviation `noise_levels`."""
    rng, noise = np.random.default_rng(seed), None
    for index, planes in enumerate(frames):
        height, width = len(planes) * 2 // 3, planes.shape[1]
        if noise is None:
            noise = np.rint(rng.normal(0, noise_levels, 2 * planes.size)).astype(np.int8)
        frame_noise = noise[rng.integers(planes.size) :][: planes.size].reshape(planes.shape)
        planes = cv2.add(planes, frame_noise, dtype=cv2.CV_8U)
        minutes, seconds = divmod(index // FPS + 35, 60)
        text, origin = f"2026-03-14 02:{minutes:02}:{seconds:02}", (width // 40, height // 14)
        font, thickness = cv2.FONT_HERSHEY_SIMPLEX, max(1, height // 240)
        cv2.putText(planes, text, origin, font, height / 640, 235, thickness)
        yield planes


def encode_video(frames, path: Path, bit_rate: int = 0, **options: str) -> Path:
    """Write YUV 4:2:0 `frames` as H.264 with a keyframe every 2 s, and return `path`.

    A `bit_rate` of 0 means CRF 23. `options` go to libx264.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_suffix(".part")
    with av.open(temporary_path, "w", format="mp4") as output:
        stream = output.add_stream("libx264", FPS, {"preset": "veryfast", "g": "50", **options})
        stream.thread_type, stream.bit_rate = "FRAME", bit_rate
        for index, planes in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(planes, "yuv420p")
            if not index:
                stream.width, stream.height = frame.width, frame.height
            output.mux(stream.encode(frame))
        output.mux(stream.encode())
    return temporary_path.rename(path)


def _write_archive(directory, minutes, file_minutes, sample_segments):
    for index in range(math.ceil(minutes / file_minutes)):
        path = directory / f"{index:03}.mp4"
        if not path.exists():
            segment_count = round(
                60 * min(file_minutes, minutes - index * file_minutes) / _SEGMENT_S
            )
            _concatenate_segments(sample_segments(random.Random(index), segment_count), path)
    return directory


def _encode_segment(work_directory, size, name, frames):
    path = work_directory / "pieces" / size / f"{name}.mp4"
    if not path.exists():
        encode_video(itertools.islice(frames, _SEGMENT_S * FPS), path, SIZES[size][2])
    return path


def _concatenate_segments(segments, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as output:
        stream = None
        for index, segment in enumerate(segments):
            with av.open(segment) as container:
                video = container.streams.video[0]
                stream = stream or output.add_stream_from_template(video)
                offset = round(index * _SEGMENT_S / video.time_base)
                for packet in container.demux(video):
                    if packet.dts is not None:
                        packet.pts += offset
                        packet.dts += offset
                        packet.stream = stream
                        output.mux(packet)


def _loop_resized_frames(clips, size):
    reformatter = av.video.reformatter.VideoReformatter()
    for frame in decode_frames(itertools.cycle(clips)):
        yield reformatter.reformat(frame, *SIZES[size][:2], "yuv420p").to_ndarray()
