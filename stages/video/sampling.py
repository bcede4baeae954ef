"""Sample frames by timestamp, and group them into snippets that tile the video."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Generic, Literal, TypeVar

from pydantic import Field

from stages.core.settings import Section

ImageT = TypeVar("ImageT")

# Increment when the same file and settings produce different frames, pixels or times.
DECODING_VERSION = 1
# A timestamp that is rounded to milliseconds can be slightly earlier than its sampling tick.
_TICK_TOLERANCE_S = 0.001
_MAX_VIEW_FRAMES_PER_SAMPLE = 16


class SamplingSettings(Section):
    """The `sampling` section: which frames are decoded, and how they form snippets."""

    keyed_if_changed = ("reuse_idle", "recheck_s", "reader")

    fps: float = Field(default=5.0, ge=0, le=1000)
    """Frames per second that models receive, selected by timestamp. 0 selects every frame."""

    snippet_frames: int = Field(default=8, ge=1, le=128)
    """Sampled frames in a snippet, the unit that is scored."""

    reuse_idle: bool = True
    """Reuse the last result while frames are static, ignoring noise and a timestamp overlay."""

    recheck_s: float = Field(default=60.0, gt=0)
    """Seconds after which the models run again on a static scene."""

    reader: Literal["pyav", "decord"] = "pyav"
    """"decord" requires the extra of that name, and supports fewer formats."""


@dataclass(frozen=True, slots=True)
class TimedFrame(Generic[ImageT]):
    """An image with its frame index and time in the video."""

    index: int
    time_s: float
    duration_s: float
    image: ImageT
    follows_gap: bool = False


@dataclass
class FrameGroup(Generic[ImageT]):
    """A snippet's sampled frames before resizing, and its exclusive end."""

    samples: list[TimedFrame[ImageT]] = field(default_factory=list)
    end_frame: int = 0
    end_s: float = 0.0


def compute_view_fps(view_fps: float, sampling_fps: float) -> float:
    """Return `view_fps`, capped so that a long snippet fits in memory. 0 means every frame."""
    return min(filter(None, (view_fps, sampling_fps * _MAX_VIEW_FRAMES_PER_SAMPLE)), default=0)


class FrameRateSampler:
    """Selects the first frame at or after each multiple of 1 / `fps`, and the first after a gap."""

    def __init__(self, fps: float) -> None:
        self._fps, self._last_tick = fps, -1

    def accept_frame(self, frame: TimedFrame[ImageT]) -> bool:
        """Return whether `frame` is sampled. Call it for every frame, in order."""
        tick = math.floor((frame.time_s + _TICK_TOLERANCE_S) * self._fps)
        is_due, self._last_tick = tick > self._last_tick, tick
        return is_due or frame.follows_gap or not self._fps


def group_frames(
    frames: Iterable[TimedFrame[ImageT]], settings: SamplingSettings
) -> Iterator[FrameGroup[ImageT]]:
    """Yield groups of sampled frames, whose spans cover every frame and exclude every gap."""
    group: FrameGroup[ImageT] = FrameGroup()
    sampler = FrameRateSampler(settings.fps)
    for frame in frames:
        if sampler.accept_frame(frame):
            is_full = len(group.samples) == settings.snippet_frames
            if group.samples and (is_full or frame.follows_gap):
                if not frame.follows_gap:
                    group.end_s = frame.time_s
                yield group
                group = FrameGroup()
            group.samples.append(frame)
        group.end_frame = frame.index + 1
        group.end_s = round(frame.time_s + frame.duration_s, 6)
    if group.samples:
        yield group
