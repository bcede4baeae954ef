"""The `embeddings` stage: a vector for each snippet, and one for each sampled frame."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from stages.core.arrays import (
    ArrayRows,
    Columns,
    SnippetInputs,
    build_frame_rows,
    compute_frame_offsets,
    iter_blocks,
)
from stages.core.math import l2_normalize
from stages.core.networks import Backbone
from stages.core.settings import Section
from stages.core.stage import PixelStage, StageContext, get_model_precision
from stages.core.types import Snippet
from stages.core.weights import ModelReference
from stages.models.backbones import load_backbone


class EmbeddingSettings(Section):
    """The [embeddings] section."""

    backbone: ModelReference = "microsoft/xclip-base-patch32"
    """X-CLIP, CLIP, SigLIP: a Hugging Face id or directory. I3D: "i3d", a file or URL. A plugin."""


class Embedder:
    """Runs a backbone on snippets."""

    def __init__(self, backbone: Backbone) -> None:
        self._backbone = backbone
        self.view = backbone.view
        self.precision = get_model_precision(backbone)

    def __call__(
        self, snippets: Sequence[Snippet], inputs: Sequence[SnippetInputs]
    ) -> list[ArrayRows]:
        """Return the rows of each snippet."""
        frame_batches = [snippet.views[self.view] for snippet in snippets]
        embeddings = self._backbone.embed([frames.rgb for frames in frame_batches])
        return [
            {
                **snippet.span_row(),
                **build_frame_rows(
                    frames.index[: len(frame_vectors)], frames.time_s[: len(frame_vectors)]
                ),
                "snippet": quantize_mantissa(snippet_vector[None]),
                "frame": quantize_mantissa(frame_vectors),
            }
            for snippet, frames, (snippet_vector, frame_vectors) in zip(
                snippets, frame_batches, embeddings, strict=True
            )
        ]


def quantize_mantissa(vectors: NDArray[np.float32]) -> NDArray[np.float16]:
    """Round to six significant bits, which compress to half the size at a cosine of 0.9999."""
    fractions, exponents = np.frexp(vectors)
    return np.asarray(np.ldexp(np.rint(fractions * 64) / 64, exponents), np.float16)


def iter_mean_frame_embeddings(embeddings: Columns) -> Iterator[NDArray[np.float32]]:
    """Yield each snippet's normalized mean frame vector, in bounded (snippets, d) blocks."""
    for block in iter_blocks(embeddings, ["frame"]):
        frames = l2_normalize(block["frame"].astype(np.float32))
        yield l2_normalize(np.add.reduceat(frames, compute_frame_offsets(block)[:-1]))


def _load(settings: EmbeddingSettings, context: StageContext) -> Embedder:
    return Embedder(load_backbone(context.weights["embeddings"], context.hardware))


EMBEDDINGS = PixelStage(
    name="embeddings",
    version=1,
    settings=EmbeddingSettings,
    weights_setting="backbone",
    is_compressed=True,
    feeds_search=True,
    is_importable=True,
    load=_load,
)
