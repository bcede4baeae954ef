"""Training `memory-prediction` on windows of five frames, read lazily from the `frames` cache."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load, save

from stages.core.arrays import compute_frame_offsets, compute_frame_spans
from stages.core.types import sample_uniform_indices
from stages.core.zones import ZoneSettings
from stages.features.motion.background import BackgroundEstimator, Uint8Pixels
from stages.methods.memory_prediction.errors import measure_errors, to_tensor
from stages.methods.memory_prediction.masking import compute_masked_errors
from stages.methods.memory_prediction.network import MemoryPredictionNetwork
from stages.methods.memory_prediction.settings import (
    BACKGROUND_MODES,
    HISTORY_FRAME_COUNT,
    MemoryPredictionSettings,
)
from stages.training.loop import ValidationMetrics, fit_network
from stages.training.method import TrainingContext, TrainingExample, TrainingResult
from stages.training.torch_state import seed_generators
from stages.video.context import CONTEXT_FRAME_COUNT, CONTEXT_RADIUS_S
from storage.errors import UsageError

_STATISTICS_BATCH_COUNT = 16
_VALIDATION_WINDOW_COUNT = 16
_CALIBRATION_WINDOW_COUNT = 256
_MAX_GRAYSCALE_CHANNEL_RANGE = 2  # mean over pixels, in 8-bit levels

FramePositions = list[tuple[str, int]]  # (video, row of the frame to predict)


def train_memory_prediction(
    context: TrainingContext[MemoryPredictionSettings], examples: Sequence[TrainingExample]
) -> TrainingResult:
    """Train on normal `examples`, and return the weights with an alarm error per background."""
    settings, rng = context.settings, np.random.default_rng(context.settings.seed)
    device, dtype = context.hardware.get_torch_device(), context.hardware.get_torch_dtype()
    torch.set_num_threads(context.hardware.model_threads)
    dataset = _FrameDataset(context, examples)
    candidates = sorted(set(dataset.videos) - set(context.parent_card.get("videos", ())))
    validation_count = round(settings.validation_share * len(candidates))
    validation_videos = set(map(str, rng.permutation(candidates)[:validation_count]))
    training_videos = [video for video in dataset.videos if video not in validation_videos]

    parent_weights = context.parent_weights and load(context.parent_weights)
    positions = dataset.sample_positions(dataset.videos, _VALIDATION_WINDOW_COUNT, rng)
    sample = dataset.read_windows(positions)
    if parent_weights:
        dataset.is_grayscale = len(parent_weights["background.still"]) == 1
    else:
        dataset.is_grayscale = bool(np.ptp(sample, axis=-1).mean() < _MAX_GRAYSCALE_CHANNEL_RANGE)
    shape = [1 if dataset.is_grayscale else 3, *sample.shape[2:4]]

    def sample_batch(rng: np.random.Generator) -> torch.Tensor:
        positions = dataset.sample_positions(training_videos, settings.batch, rng)
        return to_tensor(dataset.read_windows(positions), device)

    seed_generators(settings.seed, device)
    network = MemoryPredictionNetwork(context.method_settings, shape, dtype).to(device)
    if parent_weights:
        network.load_state_dict(parent_weights)
    else:
        network.fit_statistics(sample_batch(rng) for _ in range(_STATISTICS_BATCH_COUNT))
    validate = None
    if validation_videos:
        positions = dataset.sample_positions(
            sorted(validation_videos), _VALIDATION_WINDOW_COUNT, rng
        )
        validate = partial(dataset.evaluate_network, positions)
    result = fit_network(
        network,
        sample_batch,
        settings,
        on_step=context.start_phase("Training", settings.steps),
        checkpoint=context.get_checkpoint("Training"),
        validate=validate,
    )

    network.load_state_dict(result.weights)
    network.eval()
    validation_metrics = None
    if validate:
        network.predictor.read_out_gain = 0
        validation_metrics = result.history[-1] | {
            "psnr_without_read_outs": validate(network)["psnr"],
            "videos": len(validation_videos),
        }
        network.predictor.read_out_gain = 1
    positions = dataset.sample_positions(dataset.videos, _CALIBRATION_WINDOW_COUNT, rng)
    errors = dataset.compute_errors(positions, network)
    metrics = {
        "steps": result.step_count,
        "resumed_at": result.resumed_step,
        "validation": validation_metrics,
        "history": result.history,
        "alarm_errors": {mode: _compute_alarm_error(mse) for mode, mse in errors.items()},
    }
    return TrainingResult(save(result.weights), {"frame": shape}, validation_videos, metrics)


def _compute_alarm_error(errors: NDArray[Any]) -> float:
    """Return p95 · clip(p95 / median, 1.2, 3) of the frames whose mask is not empty."""
    median, p95 = np.quantile(errors[errors > 0], [0.5, 0.95]) if errors.any() else (1e-3, 1e-3)
    return float(max(p95 * np.clip(p95 / median, 1.2, 3), 1e-5))


class _FrameDataset:
    """The cached frames of the examples that have a full history."""

    def __init__(self, context: TrainingContext[Any], examples: Sequence[TrainingExample]) -> None:
        self._open_video, self.is_grayscale = context.open_video, False
        # By video: the ranges of predictable rows. A history never spans a gap in the footage.
        self._row_ranges: dict[str, list[range]] = {}
        for example in examples:
            with self._open_video(example.video) as inputs:
                spans = compute_frame_spans(inputs["frames"])
                offsets = compute_frame_offsets(inputs["frames"])
            start_row, end_row = offsets[example.start_snippet], offsets[example.end_snippet]
            gaps = np.flatnonzero(spans["start_s"][1:] > spans["end_s"][:-1]) + 1
            boundaries = [start_row, *gaps[(start_row < gaps) & (gaps < end_row)], end_row]
            for start, end in pairwise(boundaries):
                if rows := range(start + HISTORY_FRAME_COUNT, end):
                    self._row_ranges.setdefault(example.video, []).append(rows)
        self._row_counts = {
            video: sum(map(len, ranges)) for video, ranges in self._row_ranges.items()
        }
        self.videos = list(self._row_ranges)
        if not self.videos:
            raise UsageError(
                f"no selected video has {HISTORY_FRAME_COUNT + 1} consecutive frames at frames.fps"
            )

    def sample_positions(
        self, videos: list[str], count: int, rng: np.random.Generator
    ) -> FramePositions:
        """Return `count` positions, uniformly distributed over the frames of `videos`."""

        def sample_index(weights: list[int]) -> int:
            return int(rng.choice(len(weights), p=np.divide(weights, sum(weights))))

        positions = []
        for _ in range(count):
            video = videos[sample_index([self._row_counts[video] for video in videos])]
            ranges = self._row_ranges[video]
            rows = ranges[sample_index(list(map(len, ranges)))]
            positions.append((video, int(rng.integers(rows.start, rows.stop))))
        return positions

    def read_windows(self, positions: FramePositions) -> Uint8Pixels:
        """Return (n, 5, height, width, channels) windows that end at `positions`."""
        windows = [
            self._read_frames(video, slice(row - HISTORY_FRAME_COUNT, row + 1))
            for video, row in positions
        ]
        return np.stack(windows)

    def evaluate_network(
        self, positions: FramePositions, network: MemoryPredictionNetwork
    ) -> ValidationMetrics:
        """Return the whole-frame MSE, as "loss", and its PSNR."""
        mse = max(float(self.compute_errors(positions, network)["none"].mean()), 1e-12)
        return {"loss": mse, "psnr": float(10 * np.log10(4 / mse))}

    def compute_errors(
        self, positions: FramePositions, network: MemoryPredictionNetwork
    ) -> dict[str, NDArray[Any]]:
        """Return the masked MSE at each position, as the scorer computes it, by background mode."""
        windows, medians = self.read_windows(positions), []
        for (video, row), frame in zip(positions, windows[:, -1], strict=True):
            with self._open_video(video) as inputs:
                time_s = inputs["frames"]["frame_time_s"][:]
            rows = np.flatnonzero(np.abs(time_s - time_s[row]) <= CONTEXT_RADIUS_S)
            rows = rows[sample_uniform_indices(len(rows), min(len(rows), CONTEXT_FRAME_COUNT))]
            estimator = BackgroundEstimator(self._read_frames(video, rows))
            medians.append(estimator.estimate_background(frame))
        errors = measure_errors(network, windows, np.stack(medians))
        return {
            mode: compute_masked_errors(errors, slice(None), mask_index, ZoneSettings())[0]
            for mask_index, mode in enumerate(BACKGROUND_MODES)
        }

    def _read_frames(self, video: str, rows: Any) -> Uint8Pixels:
        with self._open_video(video) as inputs:
            pixels = inputs["frames"]["frame_pixels"][rows]
        return np.asarray(pixels[..., pixels.shape[-1] // 2, None] if self.is_grayscale else pixels)
