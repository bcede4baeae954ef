"""The outputs of decoding: snippets of frames, and the metadata of a video."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Size = tuple[int, int]  # width, height
_MAX_ASPECT_RATIO = 4


@dataclass(frozen=True)
class View:
    """The frames that a model requests from each snippet: uncropped, upright and resized."""

    size: Size | Callable[[int, int], Size]  # fixed, or from the displayed size
    frames: int | None = None  # at most this many, uniformly spaced; None selects all
    excluded_frame_count: int = 0  # omits the frames that a view with this `frames` selects
    fps: float | None = None  # a separate rate (0: every frame), instead of the sampled frames
    is_grayscale: bool = False
    history_frames: int = 0  # also this many frames from before the snippet
    needs_context: bool = False  # also frames sampled from the seconds around the snippet

    @property
    def uses_sampled_frames(self) -> bool:
        """Whether it holds only a snippet's sampled frames, so equal snippets give equal rows."""
        return self.fps is None and not (self.history_frames or self.needs_context)

    def resolve_size(self, width: int, height: int) -> Size:
        """Return the output size for a video with the given displayed size."""
        return self.size(width, height) if callable(self.size) else self.size

    def select_indices(self, available: int) -> list[int]:
        """Return the indices that it selects from `available` sampled frames."""
        indices = list(range(available))
        if self.excluded_frame_count:
            excluded = set(sample_uniform_indices(available, self.excluded_frame_count).tolist())
            indices = [index for index in indices if index not in excluded]
        if self.frames is None or self.frames >= len(indices):
            return indices
        return [indices[index] for index in sample_uniform_indices(len(indices), self.frames)]


@dataclass(frozen=True)
class FrameBatch:
    """Frames with their indices and timestamps."""

    rgb: NDArray[np.uint8]  # (n, height, width, 3), with 1 channel for grayscale
    index: NDArray[np.int64]  # (n,), frame numbers in the file
    time_s: NDArray[np.float64]  # (n,)
    history: "FrameBatch | None" = None
    context: "FrameBatch | None" = None

    def take(self, positions: Sequence[int]) -> "FrameBatch":
        """Return the frames at `positions`, without history or context."""
        rows = np.array(positions, np.intp)
        return FrameBatch(self.rgb[rows], self.index[rows], self.time_s[rows])

    @staticmethod
    def concatenate(parts: Sequence["FrameBatch"]) -> "FrameBatch":
        """Return the frames of all `parts` in order, without history or context."""
        names = ("rgb", "index", "time_s")
        rgb, index, time_s = (np.concatenate([getattr(p, name) for p in parts]) for name in names)
        return FrameBatch(rgb, index, time_s)


@dataclass(frozen=True)
class Snippet:
    """Consecutive sampled frames, and the span that they represent (ends are exclusive)."""

    start_frame: int
    end_frame: int
    start_s: float
    end_s: float
    size: Size  # as displayed
    views: Mapping[View, FrameBatch]
    # It matches the last computed snippet. Views of its sampled frames then have no pixels.
    is_reused: bool = False

    def span_row(self) -> dict[str, NDArray[np.generic]]:
        """Return its `SPAN_COLUMNS` as arrays of one row."""
        return {name: np.array([getattr(self, name)]) for name in SPAN_COLUMNS}


SPAN_COLUMNS = ("start_frame", "end_frame", "start_s", "end_s")


@dataclass(frozen=True, slots=True)
class VideoMetadata:
    """The result of a full decode. It depends only on the file's bytes."""

    status: Literal["ok", "partial", "failed"]
    error: str | None = None
    frames: int | None = None
    duration_s: float | None = None
    width: int | None = None
    height: int | None = None
    dead_s: float | None = None  # duration of frozen or black frames
    lost_s: float | None = None  # duration that failed to decode
    fingerprint: str | None = None  # see `stages.video.decoding.fingerprint`


def compute_size_at_height(height: int, display_width: int, display_height: int) -> Size:
    """Return an even width and `height`, at the displayed aspect ratio clipped to 1:2 to 4:1."""
    ratio = min(max(display_width / display_height, 1 / 2), _MAX_ASPECT_RATIO)
    return 2 * round(height * ratio / 2), height


def sample_uniform_indices(available: int, count: int) -> NDArray[np.intp]:
    """Return the centers of `count` equal parts of range(available), with repeats if needed."""
    return (2 * np.arange(count) + 1) * available // (2 * count)
