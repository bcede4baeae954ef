"""Decode a video once into snippets, with the pixels that each view requires."""

import math
from bisect import bisect_right
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import BinaryIO

import av
import numpy as np
from numpy.typing import NDArray

from stages.core.types import FrameBatch, Size, Snippet, VideoMetadata, View, sample_uniform_indices
from stages.video.change_detection import ChangeDetector, compute_analysis_size
from stages.video.context import attach_context_frames, attach_history_frames
from stages.video.decoding.container import UnreadableVideoError
from stages.video.decoding.frame_source import (
    FrameSource,
    check_limits,
    open_images,
    open_with_pyav,
)
from stages.video.decord_source import open_with_decord
from stages.video.resize import FrameScaler, compute_display_size
from stages.video.sampling import (
    FrameGroup,
    FrameRateSampler,
    SamplingSettings,
    TimedFrame,
    compute_view_fps,
    group_frames,
)
from storage.archive.file import ArchiveFile

_BACKENDS = {"pyav": open_with_pyav, "decord": open_with_decord}
_DURATION_TOLERANCE_S = 1.0  # headers are rounded; a larger shortfall means a truncated file
_MIN_GAP_S = 5.0  # a longer interval between frames is a gap, not a variable frame rate
_MIN_ANALYSIS_FPS = 10
_CHROMA_CHECKS_PER_SNIPPET = 2

SourceFrame = TimedFrame[av.VideoFrame]
ResizedFrame = TimedFrame[NDArray[np.uint8]]


class VideoReader:
    """Reads an open video file or an image directory.

    Exhaust `iter_snippets()`, then call `get_metadata()`.
    """

    def __init__(self, file: BinaryIO | ArchiveFile, threads: int = 1) -> None:
        self._file, self._thread_count = file, threads
        self._get_scaler = cache(FrameScaler)  # views of one size share their pixels
        self._frame_count = 0
        self._end_s = 0.0
        self._size: Size = (0, 0)
        self._change_detector = ChangeDetector(self._size)
        self._fingerprint: str | None = None
        self._gaps: list[tuple[float, float]] = []
        self._keyframe_indices: list[int] = []  # not yet passed to the change detector

    def iter_snippets(
        self, sampling: SamplingSettings, views: Collection[View]
    ) -> Iterator[Snippet]:
        """Decode the video, and yield its snippets with a frame batch for each of `views`."""
        snippets = self._decode_snippets(sampling, views)
        for view in views:
            snippets = attach_history_frames(snippets, view) if view.history_frames else snippets
            snippets = attach_context_frames(snippets, view) if view.needs_context else snippets
        return snippets

    def get_metadata(self) -> VideoMetadata:
        """Return the metadata measured while decoding. Any gap makes its status "partial"."""
        assert self._frame_count, "iter_snippets() has not been exhausted"
        error = None
        if self._gaps:
            spans = ", ".join(f"{start:.1f} to {end:.1f} s" for start, end in self._gaps[:5])
            suffix = f" and {len(self._gaps) - 5} more spans" if len(self._gaps) > 5 else ""
            error = f"damaged or missing, and not scored: {spans}{suffix}"
        lost_s = round(math.fsum(end - start for start, end in self._gaps), 3)
        dead_s = self._change_detector.dead_s
        measurements = self._frame_count, self._end_s, *self._size, dead_s, lost_s
        return VideoMetadata("partial" if error else "ok", error, *measurements, self._fingerprint)

    def _open_source(self, sampling: SamplingSettings) -> AbstractContextManager[FrameSource]:
        if isinstance(self._file, ArchiveFile):
            return open_images(self._file)
        return _BACKENDS[sampling.reader](self._file, self._thread_count)

    def _decode_snippets(
        self, sampling: SamplingSettings, views: Collection[View]
    ) -> Iterator[Snippet]:
        analysis_view = View(
            compute_analysis_size,
            fps=sampling.fps and max(sampling.fps, _MIN_ANALYSIS_FPS),
            is_grayscale=True,
        )
        samplers = {
            view: FrameRateSampler(compute_view_fps(view.fps, sampling.fps))
            for view in (analysis_view, *views)
            if view.fps is not None
        }
        buffers: dict[View, list[ResizedFrame]] = {view: [] for view in samplers}

        def buffer_resized_frame(frame: SourceFrame) -> SourceFrame:
            for view, sampler in samplers.items():
                if sampler.accept_frame(frame):
                    buffers[view].append(self._resize_frame(frame, view))
            return frame

        # The start time and sample count of the static snippet whose results are reused.
        reference: tuple[float, int] | None = None
        with self._open_source(sampling) as source:
            source_frames = map(buffer_resized_frame, self._iter_valid_frames(source))
            for group in group_frames(source_frames, sampling):
                view_frames = {}
                for view, frames in buffers.items():
                    view_frames[view] = [frame for frame in frames if frame.index < group.end_frame]
                    del frames[: len(view_frames[view])]
                first_sample, sample_count = group.samples[0], len(group.samples)
                is_static = self._detect_static_snippet(group, view_frames[analysis_view])
                is_static &= sampling.reuse_idle
                is_reused = bool(
                    is_static
                    and reference
                    and first_sample.time_s - reference[0] < sampling.recheck_s
                    and sample_count == reference[1]
                )
                if not is_reused:
                    reference = (first_sample.time_s, sample_count) if is_static else None
                batches = {
                    view: self._stack_frames(view_frames[view], view)
                    if view in view_frames
                    else self._render_samples(group, view, is_reused and view.uses_sampled_frames)
                    for view in views
                }
                span = first_sample.index, group.end_frame, first_sample.time_s, group.end_s
                yield Snippet(*span, self._size, batches, is_reused)

    def _detect_static_snippet(
        self, group: FrameGroup[av.VideoFrame], gray_frames: list[ResizedFrame]
    ) -> bool:
        """Pass a snippet to the change detector, and return whether it is static."""
        detector, samples = self._change_detector, group.samples
        if samples[0].follows_gap:
            detector.reset_reference()
        change_count = sum(
            not detector.is_static(frame.image, frame.time_s) for frame in gray_frames
        )
        is_static = bool(gray_frames) and not change_count
        keyframe_count = (
            bisect_right(self._keyframe_indices, gray_frames[-1].index) if gray_frames else 0
        )
        del self._keyframe_indices[:keyframe_count]
        detector.accumulate_frozen_time(
            group.end_s - samples[0].time_s, is_static, keyframe_count > 0
        )
        return is_static and all(
            detector.is_chroma_unchanged(
                self._resize_frame(samples[index], View(compute_analysis_size)).image
            )
            for index in sample_uniform_indices(len(samples), _CHROMA_CHECKS_PER_SNIPPET)
        )

    def _iter_valid_frames(self, source: FrameSource) -> Iterator[SourceFrame]:
        """Yield the intact frames and record the gaps. After corruption, skip to a keyframe."""
        is_damaged, decoded_end_s = False, 0.0
        min_gap_s = max(_MIN_GAP_S, 3 * source.frame_interval_s)
        for index, decoded in enumerate(source.frames):
            image, time_s = decoded.image, decoded.time_s
            decoded_end_s = round(time_s + decoded.duration_s, 6)
            if image is None or (is_damaged and not decoded.is_keyframe):
                is_damaged = True
                continue
            check_limits(image.width, image.height, time_s)
            if is_damaged:
                self._gaps.append((self._end_s, time_s))
            follows_gap = is_damaged or time_s - self._end_s > min_gap_s
            if not self._frame_count:
                self._size = compute_display_size(image, source.pixel_aspect_ratio)
                self._change_detector = ChangeDetector(compute_analysis_size(*self._size))
            self._frame_count, self._end_s, is_damaged = index + 1, decoded_end_s, False
            if decoded.is_keyframe:
                self._keyframe_indices.append(index)
            yield TimedFrame(index, time_s, decoded.duration_s, image, follows_gap)
        if not self._frame_count:
            raise UnreadableVideoError("no frame of the video could be decoded")
        self._fingerprint = source.fingerprint.build()
        declared_s = source.declared_duration_s or 0
        tolerance_s = max(_DURATION_TOLERANCE_S, 2 * source.frame_interval_s)
        if is_damaged or declared_s - self._end_s > tolerance_s:
            self._gaps.append((self._end_s, max(declared_s, decoded_end_s)))

    def _render_samples(
        self, group: FrameGroup[av.VideoFrame], view: View, omits_pixels: bool
    ) -> FrameBatch:
        selected = [group.samples[index] for index in view.select_indices(len(group.samples))]
        if omits_pixels:
            empty = np.empty((len(selected), 0, 0, 0), np.uint8)
            return FrameBatch(empty, *_get_indices_and_times(selected))
        return self._stack_frames([self._resize_frame(frame, view) for frame in selected], view)

    def _stack_frames(self, frames: list[ResizedFrame], view: View) -> FrameBatch:
        shape = len(frames), *view.resolve_size(*self._size)[::-1], 1 if view.is_grayscale else 3
        rgb = np.empty(shape, np.uint8)
        for pixels, frame in zip(rgb, frames, strict=True):
            pixels[:] = np.atleast_3d(frame.image)
        return FrameBatch(rgb, *_get_indices_and_times(frames))

    def _resize_frame(self, frame: SourceFrame, view: View) -> ResizedFrame:
        scaler = self._get_scaler(view.resolve_size(*self._size), view.is_grayscale)
        return TimedFrame(frame.index, frame.time_s, frame.duration_s, scaler(frame.image))


@contextmanager
def open_reader(video: ArchiveFile, threads: int = 1) -> Iterator[VideoReader]:
    """Open `video`, and yield a reader for it that decodes with `threads` threads."""
    with nullcontext(video) if video.images else video.open() as file:
        yield VideoReader(file, threads)


def _get_indices_and_times(
    frames: list[ResizedFrame] | list[SourceFrame],
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    indices = np.array([frame.index for frame in frames], np.int64)
    return indices, np.array([frame.time_s for frame in frames])
