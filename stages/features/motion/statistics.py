"""The normal speed and size of objects in each cell, and a frame's deviation from them.

At each cell, over a window about a person's size and three frames:

    speed = |mean of share · velocity| / mean of share       (swinging limbs cancel)
    size  = √(mean of share), over a wider window
    ratio = max(speed / normal speed, size / normal size)

The normal level is a quantile of the observations in and near the cell, so a few anomalies in the
baseline do not affect it. With few observations it tends to the level of the whole frame. It is
capped at what several blocks of frames reached, or a quiet camera's only intruder would be normal.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from stages.core.arrays import Columns
from stages.core.regions import find_peak_boxes
from stages.core.types import sample_uniform_indices
from stages.core.zones import ZoneSettings
from stages.features.motion.encoding import MOTION_GRID_SIZE, unpack_velocity

FeatureGrids = NDArray[np.float32]  # (features, frames, rows, columns): speed, then size

_SPEED_WINDOW, _SIZE_WINDOW = (3, 4, 3), (3, 6, 6)  # frames, rows, columns
_MIN_FOREGROUND_SHARE = 0.15  # attenuates the speed of tiny foreground regions
_MIN_FEATURE_VALUES = np.array([0.002, 0.3])  # the speed and size of an observation
_LEVELS = np.stack([np.geomspace(0.02, 3, 160), np.geomspace(0.3, 1, 160)])
_QUANTILES = (0.95, 0.99)
_NEIGHBORHOOD = (1, 5)  # rows and columns: perspective changes faster vertically than horizontally
_PRIOR_COUNT = 2
_BLOCK_FRAMES = 256
_MAX_FITTED_BLOCKS = 48  # per video
_MAX_SUPPORT_RANK = 16
_OVERLAP_FRAMES = 2


def fit_motion_statistics(videos: Iterable[Columns], zones: ZoneSettings) -> NDArray[Any]:
    """Return the normal levels of the baseline `videos`, as (features, rows, columns)."""
    features, levels = _LEVELS.shape
    counts = np.zeros((features, MOTION_GRID_SIZE[0] * MOTION_GRID_SIZE[1] * levels))
    cell_maxima, block_count = np.zeros((_MAX_SUPPORT_RANK, features, *MOTION_GRID_SIZE[::-1])), 0
    global_maxima = np.zeros((_MAX_SUPPORT_RANK, features))
    for motion in videos:
        for grids, share in _iter_feature_blocks(motion, zones, _MAX_FITTED_BLOCKS):
            for feature, values in enumerate(grids):
                observed = np.flatnonzero((values > _MIN_FEATURE_VALUES[feature]) & (share > 0.1))
                level = np.searchsorted(_LEVELS[feature][:-1], values.ravel()[observed])
                bins = observed % (MOTION_GRID_SIZE[0] * MOTION_GRID_SIZE[1]) * levels + level
                counts[feature] += np.bincount(bins, minlength=counts.shape[1])
            window = (1, *(2 * radius + 1 for radius in _NEIGHBORHOOD))
            block_maxima = ndimage.maximum_filter(grids.max(axis=1), window)
            cell_maxima = _update_top_values(cell_maxima, block_maxima)
            global_maxima = _update_top_values(global_maxima, block_maxima.max(axis=(1, 2)))
            block_count += 1
    counts = counts.reshape(features, *MOTION_GRID_SIZE[::-1], levels)
    global_counts = counts.sum(axis=(1, 2), keepdims=True)
    prior = _PRIOR_COUNT * global_counts / np.maximum(global_counts.sum(axis=3, keepdims=True), 1)
    smoothed_counts = ndimage.gaussian_filter(counts, (0, *_NEIGHBORHOOD, 0))
    normal_levels = _compute_quantiles(smoothed_counts + prior)

    support_rank = min(max(min(-(-block_count // 3), 3), block_count // 50), _MAX_SUPPORT_RANK)
    global_cap = global_maxima[-support_rank, :, None, None]
    global_levels = np.minimum(_compute_quantiles(global_counts), global_cap)
    supported = np.minimum(normal_levels, np.maximum(cell_maxima[-support_rank], global_levels))
    return np.asarray(np.maximum(supported, _LEVELS[:, :1, None]))


def _update_top_values(highest: NDArray[Any], new_values: NDArray[Any]) -> NDArray[Any]:
    return np.sort(np.concatenate([highest, new_values[None]]), axis=0)[1:]


def _compute_quantiles(counts: NDArray[Any]) -> NDArray[Any]:
    """Return each feature's quantile from (features, rows, columns, levels) histograms."""
    cumulative_counts = counts.cumsum(axis=3)
    return np.stack(
        [
            levels[(cdf < quantile * cdf[..., -1:]).sum(axis=2)]
            for levels, cdf, quantile in zip(_LEVELS, cumulative_counts, _QUANTILES, strict=True)
        ]
    )


def compute_deviation_ratios(
    motion: Columns, normal_levels: NDArray[Any], zones: ZoneSettings
) -> Mapping[str, NDArray[Any]]:
    """Return each frame's highest `ratio`, with its `feature` index and its `box` in fractions."""
    parts = []
    for grids, share in _iter_feature_blocks(motion, zones):
        ratios = grids / normal_levels[:, None].astype(np.float32)
        highest, ratio = ratios.max(axis=(2, 3)), ratios.max(axis=0)
        parts.append(
            (highest.max(axis=0), highest.argmax(axis=0), find_peak_boxes(ratio * (share > 0)))
        )
    columns = map(np.concatenate, zip(*parts, strict=True))
    return dict(zip(("ratio", "feature", "box"), columns, strict=True))


def _iter_feature_blocks(
    motion: Columns, zones: ZoneSettings, max_blocks: int | None = None
) -> Iterator[tuple[FeatureGrids, NDArray[np.float32]]]:
    """Yield the features of each block of frames, and the foreground share behind them."""
    frames, is_unmasked = len(motion["frame_share"]), zones.get_unmasked_cells(MOTION_GRID_SIZE)
    block_starts = np.arange(0, frames, _BLOCK_FRAMES)
    block_count = min(len(block_starts), max_blocks or frames)
    for block_start in block_starts[sample_uniform_indices(len(block_starts), block_count)]:
        start = max(block_start - _OVERLAP_FRAMES, 0)
        rows = slice(start, block_start + _BLOCK_FRAMES + _OVERLAP_FRAMES)
        inner = slice(block_start - start, block_start - start + _BLOCK_FRAMES)
        share = motion["frame_share"][rows] * is_unmasked / np.float32(255)
        if not share.any():
            yield np.stack([share[inner]] * 2), share[inner]
            continue
        x, y = np.moveaxis(unpack_velocity(motion["frame_velocity"][rows]), 3, 0) * share
        mean_share, x, y = (ndimage.uniform_filter(grid, _SPEED_WINDOW) for grid in (share, x, y))
        speed = np.sqrt(x * x + y * y) / np.maximum(mean_share, _MIN_FOREGROUND_SHARE)
        size = np.sqrt(ndimage.uniform_filter(share, _SIZE_WINDOW).clip(0))
        grids = np.stack([_compute_median_of_three(speed), size])
        yield grids[:, inner], (mean_share * (share > 0))[inner]


def _compute_median_of_three(values: NDArray[Any]) -> Any:
    padded = np.concatenate([values[:1], values, values[-1:]])
    before, after = padded[:-2], padded[2:]
    return values.clip(np.minimum(before, after), np.maximum(before, after))
