"""Whether reusing idle snippets loses any of 50 synthetic events in idle footage.

An event is kept if a snippet that shows it goes through the models, with no periodic recheck.
"""

import itertools
from collections import Counter
from dataclasses import dataclass

import av
import cv2
import numpy as np

from benchmarks.support.arguments import add_directories
from benchmarks.support.footage import (
    FPS,
    SIZES,
    add_noise_and_clock,
    decode_frames,
    encode_video,
    list_clips,
)
from stages.video.reader import VideoReader
from stages.video.sampling import SamplingSettings
from stages.video.threads import limit_opencv_threads

_EVENT_COUNT = 50


@dataclass(frozen=True)
class _Event:
    height: int  # in pixels
    speed: float  # pixels a second
    duration_s: float
    contrast: int = 45  # to the background's brightness; 0 changes only the color
    is_visible_before: bool = False
    start_s: float = 8.5  # keyframes are at 8 and 10 s, and the clock ticks at 9
    top: float | None = None  # as a fraction of the frame's height


_EVENTS = {
    "one second between keyframes": _Event(60, 80, 1),
    "a figure 20 pixels high, for a second": _Event(20, 15, 1),
    "a very slow walker": _Event(50, 1, 6, is_visible_before=True),
    "a very slow walker beside the clock": _Event(20, 1, 6, is_visible_before=True, top=0.03),
    "a bag left behind": _Event(16, 0, 3),
    "a bag beside the clock, as it ticks": _Event(16, 0, 1, start_s=9, top=0.04),
    "a faint figure": _Event(70, 30, 1, contrast=16),
    "a change of color alone": _Event(40, 0, 1, contrast=0),
}


def add_arguments(parser):
    """Add this benchmark's arguments to `parser`."""
    add_directories(parser)
    parser.add_argument("--seed", type=int, default=0)


def run_benchmark(arguments):
    """Print each event that was lost or did not follow an idle snippet, and the totals."""
    limit_opencv_threads()
    rng, counts = np.random.default_rng(arguments.seed), Counter()
    clips = list_clips(arguments.data_directory, "clips", "fights")
    path = arguments.work_directory / "planted.mp4"
    events = itertools.islice(itertools.cycle(_EVENTS.items()), _EVENT_COUNT)
    for index, (name, event) in enumerate(events):
        size, is_cbr = "1080p" if index % 5 == 4 else "480p", bool(index % 2)
        width, height, bit_rate = SIZES[size]
        first_frame = next(decode_frames([clips[rng.integers(len(clips))]]))
        background = first_frame.reformat(width, height, "yuv420p").to_ndarray()
        noise = rng.uniform(1, 6)
        frames = add_noise_and_clock(_render_frames(background, event, rng), index, noise)
        cbr_options = {"maxrate": str(bit_rate), "bufsize": str(bit_rate), "nal-hrd": "cbr"}
        encode_video(frames, path, bit_rate * is_cbr, **(cbr_options if is_cbr else {}))
        with path.open("rb") as file:
            snippets = list(VideoReader(file).iter_snippets(SamplingSettings(recheck_s=3600), []))
        was_idle = [s.is_reused for s in snippets if s.end_s <= event.start_s][-1]
        is_kept = any(not s.is_reused for s in snippets if s.end_s > event.start_s)
        has_larger_packet = _has_larger_packet(path, event.start_s)
        counts.update(kept=is_kept, idle=was_idle, larger_packet=has_larger_packet)
        if not (is_kept and was_idle):
            outcome = "not idle before it" if is_kept else "LOST"
            print(f"{name}, {size}, noise {noise:.1f}, CBR {is_cbr}: {outcome}", flush=True)
    print(f"{counts['kept']} of {_EVENT_COUNT} kept; {counts['idle']} followed a reused snippet")
    print(f"Packet sizes alone would have shown {counts['larger_packet']}")


def _render_frames(background, event, rng):
    height, width = len(background) * 2 // 3, background.shape[1]
    left = rng.uniform(0.32, 0.85) * width
    top = round((rng.uniform(0.1, 0.8) if event.top is None else event.top) * height)
    region = background[top : top + event.height, int(left) : int(left) + event.height]
    background_luma = int(region.mean())
    luma = background_luma + event.contrast * (1 if background_luma < 128 else -1)
    for index in range(round((event.start_s + event.duration_s) * FPS)):
        planes, age_s = background.copy(), index / FPS - event.start_s
        x = round(left + event.speed * max(age_s, 0))
        if event.contrast and (age_s >= 0 or event.is_visible_before):
            axes = event.height // 5, event.height // 2
            cv2.ellipse(planes, (x, top + axes[1]), axes, 0, 0, 360, luma, cv2.FILLED)
        elif age_s >= 0:
            red = planes[height:].reshape(2, height // 2, width // 2)[1]
            red[top // 2 : (top + event.height) // 2, x // 2 : (x + event.height) // 2] += 40
        yield planes


def _has_larger_packet(path, start_s):
    """Return the cheaper test's result: whether a packet is 25% larger than any just before."""
    with av.open(path) as container:
        packets = [p for p in container.demux(video=0) if p.size and not p.is_keyframe]
        sizes = [(p.pts * p.time_base, p.size) for p in packets]
    max_size_before = max(size for time_s, size in sizes if start_s - 4 < time_s < start_s - 0.5)
    return max(size for time_s, size in sizes if time_s > start_s - 0.5) > 1.25 * max_size_before
