"""Synthetic videos with snippet labels: a clip at a random position in a random normal video.

Snippets are embedded independently, so splicing embeddings is equivalent to splicing footage.
The videos are created for each batch, and are never stored.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from stages.core.arrays import ArrayRows
from stages.training.network import SnippetWindow, WindowBatch


def add_spliced_windows(
    clips: Sequence[tuple[str, ArrayRows]],
    video_count: int,
    batch: WindowBatch,
    rng: np.random.Generator,
) -> WindowBatch:
    """Return `batch` with `spliced` set to `video_count` normal windows, each with a clip.

    `clips` holds (label, features) pairs.
    """
    windows = []
    for index in rng.choice(np.flatnonzero(~batch.is_anomalous.cpu().numpy()), video_count):
        mask = batch.label_mask[index]
        normal = {name: rows[index, mask].cpu().numpy() for name, rows in batch.features.items()}
        label, clip = clips[int(rng.integers(len(clips)))]
        windows.append(splice_clip(normal, clip, int(rng.integers(len(normal["x"]) + 1)), label))
    return replace(batch, spliced=WindowBatch.from_windows(windows, batch.valid_mask.device))


def splice_clip(normal: ArrayRows, clip: ArrayRows, index: int, label: str) -> SnippetWindow:
    """Return `normal` with `clip` inserted before row `index`, and contiguous timestamps."""
    rows = {
        name: np.concatenate([values[:index], clip[name], values[index:]], dtype=np.float32)
        for name, values in normal.items()
    }
    rows["time_s"] = rows["length_s"].cumsum() - rows["length_s"]
    is_clip = np.zeros(len(rows["x"]), bool)
    is_clip[index : index + len(clip["x"])] = True
    return SnippetWindow(rows, is_clip, True, label)
