"""The `errors` stage of a `memory-prediction` model. Both arrays are (frames, 3, 16, 24):

    frame_error  the root of each cell's mean of mask × squared error, in 8-bit levels
    frame_share  the fraction of each cell that the mask covers, times 255

The three masks are |background − frame| > 0.06 for the median and the learned background, and the
whole frame.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import adaptive_avg_pool2d

from stages.core.arrays import ArrayRows, SnippetInputs, build_frame_rows
from stages.core.device import Hardware
from stages.core.types import FrameBatch, Snippet, View
from stages.features.motion.background import BackgroundEstimator, Uint8Pixels
from stages.methods.memory_prediction.network import MemoryPredictionNetwork
from stages.methods.memory_prediction.settings import (
    BACKGROUND_MODES,
    ERROR_GRID_SIZE,
    HISTORY_FRAME_COUNT,
)
from stages.models.preprocessing import to_numpy
from stages.training.method import StoredModel
from stages.training.model_scorer import load_model

_FOREGROUND_THRESHOLD = 0.06
_BATCH_SIZE = 4


def to_tensor(pixels: Uint8Pixels, device: torch.device) -> torch.Tensor:
    """Convert (…, height, width, channels) bytes to (…, channels, height, width) in [−1, 1]."""
    return torch.from_numpy(pixels).to(device).movedim(-1, -3) / 127.5 - 1


@torch.inference_mode()
def _predict_frames(
    network: MemoryPredictionNetwork, windows: Uint8Pixels, medians: Uint8Pixels
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Return each window's last frame, its prediction, and its (n, 3, height, width) masks."""
    device = network.background.still.device
    batch = to_tensor(windows, device)
    (predicted, learned, _), target = network(batch), batch[:, -1]
    # target + 1 differs from the target everywhere, which gives the whole-frame mask.
    backgrounds = torch.stack([to_tensor(medians, device), learned, target + 1], dim=1)
    masks = (backgrounds - target[:, None]).abs().amax(dim=2) > _FOREGROUND_THRESHOLD
    return target, predicted, masks.float()


def measure_errors(
    network: MemoryPredictionNetwork, windows: Uint8Pixels, medians: Uint8Pixels
) -> ArrayRows:
    """Return "frame_error" and "frame_share" for the last frame of each window.

    `windows` is (n, 5, height, width, channels); `medians` has those frames' median backgrounds.
    """
    errors, mask_fractions = [], []
    for start in range(0, len(windows), _BATCH_SIZE):
        rows = slice(start, start + _BATCH_SIZE)
        target, predicted, masks = _predict_frames(network, windows[rows], medians[rows])
        squared_error = ((predicted - target) ** 2).mean(dim=1, keepdim=True)
        errors.append(adaptive_avg_pool2d(masks * squared_error, ERROR_GRID_SIZE[::-1]))
        mask_fractions.append(adaptive_avg_pool2d(masks, ERROR_GRID_SIZE[::-1]))
    return {
        "frame_error": to_numpy(torch.cat(errors).sqrt() * 127.5).astype(np.float16),
        "frame_share": to_numpy((torch.cat(mask_fractions) * 255).round()).astype(np.uint8),
    }


class PredictionErrorExtractor:
    """The `SnippetModel` of the `errors` stage."""

    def __init__(self, model: StoredModel[Any], hardware: Hardware) -> None:
        channels, height, width = shape = model.card["shapes"]["frame"]
        device, dtype = hardware.get_torch_device(), hardware.get_torch_dtype()
        self._network = load_model(
            lambda settings, _: MemoryPredictionNetwork(settings, shape, dtype), model
        ).to(device)
        self.view = View(
            (width, height),
            fps=model.card["features"]["frames.fps"],
            is_grayscale=channels == 1,
            history_frames=HISTORY_FRAME_COUNT,
            needs_context=True,
        )

    def __call__(
        self, snippets: Sequence[Snippet], inputs: Sequence[SnippetInputs]
    ) -> list[ArrayRows]:
        """Return the cache rows of each snippet."""
        return [self._measure_snippet(snippet) for snippet in snippets]

    def render_panels(
        self, snippet: Snippet, frame_index: int, background: str
    ) -> dict[str, NDArray[Any]]:
        """Return a frame, its prediction, mask and error: (height, width, channels) in [0, 1]."""
        frames = snippet.views[self.view]
        rows = [min(int(np.searchsorted(frames.index, frame_index)), len(frames.index) - 1)]
        windows, medians = _build_windows(frames)
        target, predicted, masks = _predict_frames(self._network, windows[rows], medians[rows])
        mask = masks[:, BACKGROUND_MODES.index(background), None]
        panels = {
            "frame": (target + 1) / 2,
            "prediction": (predicted + 1) / 2,
            "mask": mask,
            "error": mask * (predicted - target).abs().mean(dim=1, keepdim=True) / 2,
        }
        return {
            name: to_numpy(panel[0].movedim(0, -1).clamp(0, 1)) for name, panel in panels.items()
        }

    def _measure_snippet(self, snippet: Snippet) -> ArrayRows:
        frames = snippet.views[self.view]
        size: NDArray[np.int32] = np.array([snippet.size], np.int32)
        rows = {**snippet.span_row(), "size": size, **build_frame_rows(frames.index, frames.time_s)}
        if len(frames.index):
            rows.update(measure_errors(self._network, *_build_windows(frames)))
        return rows


def _build_windows(frames: FrameBatch) -> tuple[Uint8Pixels, Uint8Pixels]:
    """Return each frame preceded by its history, and each frame's median background."""
    assert frames.history and frames.context
    pixels = FrameBatch.concatenate([frames.history, frames]).rgb
    # A video's first frames lack a full history, and take the error of the first that has one.
    target_rows = np.arange(len(frames.history.index), len(pixels))
    target_rows = target_rows.clip(HISTORY_FRAME_COUNT, len(pixels) - 1)
    windows = pixels[(target_rows[:, None] + np.arange(-HISTORY_FRAME_COUNT, 1)).clip(0)]
    estimator = BackgroundEstimator(frames.context.rgb)
    return windows, np.stack([estimator.estimate_background(frame) for frame in windows[:, -1]])
