"""Bags for multiple-instance learning (MIL): bounded sets of snippets that share one label."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from math import ceil
from typing import TYPE_CHECKING, Any, Generic, Protocol

import numpy as np
from cachetools import LRUCache, cached
from numpy.typing import NDArray

from stages.core.arrays import ArrayRows, Columns, concatenate_rows
from stages.core.stage import S
from stages.core.types import sample_uniform_indices
from stages.training.method import FeatureShapes, TrainingExample

if TYPE_CHECKING:
    from stages.training.network import MilNetwork, WindowBatch

_CONTEXT_SNIPPETS = 8
_MAX_WINDOWS_PER_LABEL = 16
_BAG_CACHE_BYTES = 768 << 20


class FeatureReader(Protocol):
    """Reads a MIL network's inputs from one video's caches."""

    def read(self, snippets: slice) -> ArrayRows:
        """Return the network's inputs, with a row for each snippet."""

    def get_label_columns(self) -> Mapping[str, Any]:
        """Return the score table's label and box columns, if the inputs determine them."""


@dataclass(frozen=True)
class MilModelSpec(Generic[S]):
    """The factories with which a weakly supervised method trains and scores."""

    create_feature_reader: Callable[[S, Mapping[str, Columns]], FeatureReader]
    build_network: Callable[[S, FeatureShapes], "MilNetwork"]
    # Applied to training batches only.
    augment_batch: Callable[["WindowBatch", np.random.Generator], "WindowBatch"] | None = None


@dataclass(frozen=True, eq=False)
class Bag:
    """The snippets of one window of an example."""

    example: TrainingExample
    rows: NDArray[np.intp]  # ascending snippet indices

    @property
    def label_mask(self) -> NDArray[np.bool_]:
        """Whether each row is inside the example's span, and not context."""
        return (self.rows >= self.example.start_snippet) & (self.rows < self.example.end_snippet)


def make_bags(examples: Sequence[TrainingExample], window_size: int) -> list[list[Bag]]:
    """Return each example's bags, of at most `window_size` snippets."""
    # The anomaly may be anywhere in a long span, so its bags are strided over the whole span.
    # Long normal spans then get strided bags too, or the stride would leak the label.
    use_strided_bags = any(
        example.is_anomalous and example.end_snippet - example.start_snippet > window_size
        for example in examples
    )
    return [
        [Bag(example, rows) for rows in _select_rows(example, window_size, use_strided_bags)]
        for example in examples
    ]


def _select_rows(
    example: TrainingExample, window_size: int, use_strided_bags: bool
) -> list[NDArray[np.intp]]:
    start, end = example.start_snippet, example.end_snippet
    length = end - start
    if length <= window_size:
        context = min(_CONTEXT_SNIPPETS, (window_size - length) // 2)
        return [np.arange(max(start - context, 0), min(end + context, example.snippet_count))]
    window_count = min(ceil(length / window_size), _MAX_WINDOWS_PER_LABEL)
    windows = []
    if use_strided_bags:
        rows = start + sample_uniform_indices(length, window_size * window_count)
        windows += [rows[offset::window_count] for offset in range(window_count)]
    if not example.is_anomalous:
        starts = np.linspace(start, end - window_size, window_count).astype(np.intp)
        windows += [np.arange(first, first + window_size) for first in starts]
    return windows


def select_validation_videos(
    examples: Sequence[TrainingExample], fraction: float, seed: int
) -> set[str]:
    """Return `fraction` of each class's videos, or none if a class has fewer than two."""
    anomalous = {example.video for example in examples if example.is_anomalous}
    normal = {example.video for example in examples} - anomalous
    if not fraction or min(len(anomalous), len(normal)) < 2:
        return set()
    rng = np.random.default_rng(seed)
    return {
        str(video)
        for videos in (sorted(anomalous), sorted(normal))
        for video in rng.permutation(videos)[: max(1, round(fraction * len(videos)))]
    }


def create_bag_reader(
    open_features: Callable[[str], AbstractContextManager[FeatureReader]],
) -> Callable[[Bag], ArrayRows]:
    """Return a function that reads a bag's features through an LRU cache of bounded size."""

    def count_bytes(rows: ArrayRows) -> int:
        return sum(values.nbytes for values in rows.values())

    @cached(LRUCache(_BAG_CACHE_BYTES, count_bytes))
    def read_bag(bag: Bag) -> ArrayRows:
        runs = np.split(bag.rows, np.flatnonzero(np.diff(bag.rows) != 1) + 1)
        with open_features(bag.example.video) as features:
            parts = [features.read(slice(run[0], run[-1] + 1)) for run in runs]
        return concatenate_rows(parts)

    return read_bag
