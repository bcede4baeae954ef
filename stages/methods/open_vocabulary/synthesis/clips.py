"""Embeddings of an image, a generated clip or a video file."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from stages.core.arrays import ArrayRows, concatenate_rows
from stages.core.stage import SnippetModel
from stages.core.types import Snippet, sample_uniform_indices
from stages.video.images import IMAGE_FILE_SUFFIXES, RgbImage, build_image_snippet, read_rgb_image
from stages.video.sampling import SamplingSettings
from storage.errors import UsageError

_IMAGE_SNIPPET_COUNT = 3
_MAX_VIDEO_SNIPPETS = 32
_FINAL_CROP_FRACTION = 0.6  # of an image's side, at the end of the zoom
_DEFAULT_FPS = 30


def embed_clip(
    embedder: SnippetModel, source: Path | Sequence[RgbImage], sampling: SamplingSettings
) -> ArrayRows:
    """Return the embeddings of an image file, a video file or frames, laid out as in the cache."""
    if not isinstance(source, Path):
        snippets = _iter_image_snippets(embedder, source, sampling)
    elif source.suffix.lower() in IMAGE_FILE_SUFFIXES:
        snippets = _iter_image_snippets(embedder, [read_rgb_image(source)], sampling)
    else:
        snippets = _iter_video_snippets(embedder, source, sampling)
    return concatenate_rows([embedder([snippet], [{}])[0] for snippet in snippets])


def _iter_image_snippets(
    embedder: SnippetModel, images: Sequence[RgbImage], sampling: SamplingSettings
) -> Iterator[Snippet]:
    """Yield snippets of `images`. A single image becomes a zoom, by shrinking center crops."""
    frame_count = _IMAGE_SNIPPET_COUNT * sampling.snippet_frames
    if len(images) == 1:
        fractions = np.linspace(1, _FINAL_CROP_FRACTION, frame_count)
        frames = [_crop_center(images[0], fraction) for fraction in fractions]
    else:
        indices = sample_uniform_indices(len(images), min(len(images), frame_count))
        frames = [images[index] for index in indices]
    fps = sampling.fps or _DEFAULT_FPS
    for start in range(0, len(frames), sampling.snippet_frames):
        end = min(start + sampling.snippet_frames, len(frames))
        snippet = build_image_snippet(embedder, frames[start:end])
        yield replace(snippet, start_s=start / fps, end_s=end / fps)


def _iter_video_snippets(
    embedder: SnippetModel, path: Path, sampling: SamplingSettings
) -> Iterator[Snippet]:
    from stages.video.decoding.container import UnreadableVideoError
    from stages.video.reader import VideoReader

    sampling = sampling.model_copy(update={"reuse_idle": False})
    try:
        with path.open("rb") as file:
            snippets = VideoReader(file).iter_snippets(sampling, [embedder.view])
            yield from islice(snippets, _MAX_VIDEO_SNIPPETS)
    except UnreadableVideoError as error:
        raise UsageError(f"{path} cannot be decoded: {error}") from error


def _crop_center(image: RgbImage, fraction: float) -> RgbImage:
    height, width = image.shape[:2]
    top, left = (int(side * (1 - fraction) / 2) for side in (height, width))
    return image[top : height - top, left : width - left]
