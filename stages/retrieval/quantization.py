"""Snippet vectors quantized to int8, so that a linear scan is limited by memory bandwidth.

    vector ≈ centroid of its block + scale × code

A fixed camera's vectors have low variance, so the codes hold only the residual from the centroid.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields
from typing import IO, Any, Self

import numpy as np
from numpy.typing import NDArray

from stages.core.arrays import Columns, iter_blocks
from stages.core.math import l2_normalize
from stages.features.embeddings import iter_mean_frame_embeddings

_SCAN_BATCH_SIZE = 256  # rows whose float32 copy fits in the CPU cache


def iter_snippet_vectors(embeddings: Columns) -> Iterator[NDArray[np.float32]]:
    """Yield blocks of unit vectors, one per snippet.

    They are mean frame embeddings, except for I3D and imported features, which have none.
    """
    if "frame" in embeddings:
        return iter_mean_frame_embeddings(embeddings)
    return (
        l2_normalize(block["snippet"].astype(np.float32))
        for block in iter_blocks(embeddings, ["snippet"])
    )


@dataclass(frozen=True)
class QuantizedEmbeddings:
    """The concatenated snippet vectors of some videos. The field order is the file format."""

    snippet_counts: NDArray[np.int64]  # (videos,); 0 for a video without embeddings
    block_row_counts: NDArray[np.int64]  # (blocks,)
    centroids: NDArray[np.float16]  # (blocks, d)
    codes: NDArray[np.int8]  # (rows, d)
    scales: NDArray[np.float32]  # (rows,)
    start_s: NDArray[np.float64]  # (rows,)
    end_s: NDArray[np.float64]  # (rows,)

    @classmethod
    def from_embeddings(cls, embeddings: Columns) -> Self:
        """Quantize one video's cached embeddings."""
        centroids, codes, scales = [], [], []
        for vectors in iter_snippet_vectors(embeddings):
            centroids.append(vectors.mean(axis=0).astype(np.float16))
            residuals = vectors - centroids[-1]
            scales.append(np.maximum(np.abs(residuals).max(axis=1) / 127, 1e-12))
            codes.append(np.rint(residuals / scales[-1][:, None]).astype(np.int8))
        block_row_counts = np.array([len(block) for block in codes])
        return cls(
            block_row_counts.sum(keepdims=True),
            block_row_counts,
            np.stack(centroids),
            np.concatenate(codes),
            np.concatenate(scales),
            embeddings["start_s"][:],
            embeddings["end_s"][:],
        )

    @classmethod
    def concatenate(cls, videos: Iterable[Self | None]) -> Self | None:
        """Concatenate single videos, where None has no rows. Return None if all are None."""
        videos = list(videos)
        if not (arrays := [video._get_arrays()[1:] for video in videos if video]):
            return None
        snippet_counts = np.array([len(video.codes) if video else 0 for video in videos])
        return cls(snippet_counts, *map(np.concatenate, zip(*arrays, strict=True)))

    @classmethod
    def read(cls, file: IO[bytes]) -> Self:
        """Read what `write` wrote."""
        return cls(*(np.lib.format.read_array(file) for _ in fields(cls)))

    def write(self, file: IO[bytes]) -> None:
        """Write the fields as consecutive NPY arrays."""
        for array in self._get_arrays():
            np.lib.format.write_array(file, array)

    def compute_similarity(self, query: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return the approximate dot product of each row with `query` (d,)."""
        code_products = np.empty(len(self.codes), np.float32)
        for start in range(0, len(code_products), _SCAN_BATCH_SIZE):
            rows = slice(start, start + _SCAN_BATCH_SIZE)
            code_products[rows] = self.codes[rows].astype(np.float32) @ query
        centroid_products = self.centroids.astype(np.float32) @ query
        return np.asarray(
            centroid_products.repeat(self.block_row_counts) + code_products * self.scales
        )

    def _get_arrays(self) -> list[NDArray[Any]]:
        return [getattr(self, field.name) for field in fields(self)]
