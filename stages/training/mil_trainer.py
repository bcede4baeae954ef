"""Weakly supervised training: fit with held-out videos, then refit on all videos."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from safetensors.torch import load, save

from stages.core.arrays import ArrayRows
from stages.core.stage import S
from stages.metrics.ranking import compute_ranking_metrics
from stages.training.loop import FitResult, ValidationMetrics, fit_network
from stages.training.method import TrainingContext, TrainingExample, TrainingResult
from stages.training.mil_bags import (
    Bag,
    FeatureReader,
    MilModelSpec,
    create_bag_reader,
    make_bags,
    select_validation_videos,
)
from stages.training.network import MilNetwork, SnippetWindow, WindowBatch
from stages.training.torch_state import seed_generators

_STATISTICS_BATCH_COUNT = 8
_MIN_EARLY_STOPPING_EXAMPLES = 20  # with fewer held out, one outlier video would end the training

BagGroups = list[list[Bag]]  # the bags of each example


def train_mil_network(
    spec: MilModelSpec[S], context: TrainingContext[S], examples: Sequence[TrainingExample]
) -> TrainingResult:
    """Train the network of `spec` on `examples`, and return its weights and metrics."""

    @contextmanager
    def open_features(video: str) -> Iterator[FeatureReader]:
        with context.open_video(video) as inputs:
            yield spec.create_feature_reader(context.method_settings, inputs)

    settings, device = context.settings, context.hardware.get_torch_device()
    torch.set_num_threads(context.hardware.model_threads)
    groups = make_bags(examples, settings.window)
    parent_videos = context.parent_card.get("videos", ())  # trained on, so unfit for validation
    candidates = [example for example in examples if example.video not in parent_videos]
    validation_videos = select_validation_videos(
        candidates, settings.validation_share, settings.seed
    )
    loader = _BatchLoader(create_bag_reader(open_features), device, settings.batch)
    shapes = {name: list(rows.shape[1:]) for name, rows in loader.read_bag(groups[0][0]).items()}

    def run_phase(phase: str, training: BagGroups, validation: BagGroups, steps: int) -> FitResult:
        seed_generators(settings.seed, device)
        network = spec.build_network(context.method_settings, shapes).to(device)
        sample_real_batch = loader.create_sampler(training)

        def sample_batch(rng: np.random.Generator) -> WindowBatch:
            batch = sample_real_batch(rng)
            return spec.augment_batch(batch, rng) if spec.augment_batch else batch

        if context.parent_weights:
            network.load_state_dict(load(context.parent_weights))
        else:
            rng = np.random.default_rng(settings.seed)
            network.fit_statistics(sample_batch(rng) for _ in range(_STATISTICS_BATCH_COUNT))
        return fit_network(
            network,
            sample_batch,
            settings.model_copy(update={"steps": steps}),
            on_step=context.start_phase(phase, steps),
            checkpoint=context.get_checkpoint(phase),
            validate=partial(loader.evaluate_network, validation) if validation else None,
            keep_best=len(validation) >= _MIN_EARLY_STOPPING_EXAMPLES,
        )

    training = [bags for bags in groups if bags[0].example.video not in validation_videos]
    validation = [bags for bags in groups if bags[0].example.video in validation_videos]
    first_fit = final_fit = run_phase("Training", training, validation, settings.steps)
    validation_metrics = None
    if validation_videos:
        selected = next(
            entry for entry in first_fit.history if entry["step"] == first_fit.step_count
        )
        validation_metrics = selected | {"videos": len(validation_videos)}
        if settings.refit:
            final_fit = run_phase("Refitting", groups, [], first_fit.step_count)
    metrics = {
        "steps": final_fit.step_count,
        "resumed_at": first_fit.resumed_step,
        "validation": validation_metrics,
        "history": first_fit.history,
    }
    return TrainingResult(save(final_fit.weights), shapes, validation_videos, metrics)


@dataclass(frozen=True)
class _BatchLoader:
    read_bag: Callable[[Bag], ArrayRows]
    device: torch.device
    batch_size: int

    def create_sampler(self, groups: BagGroups) -> Callable[[np.random.Generator], WindowBatch]:
        """Return a sampler of class-balanced batches, in which video length has no weight."""
        groups_by_class = [
            [bags for bags in groups if bags[0].example.is_anomalous == is_anomalous]
            for is_anomalous in (False, True)
        ]
        count_per_class = min(self.batch_size // 2, max(map(len, groups_by_class)))

        def sample_batch(rng: np.random.Generator) -> WindowBatch:
            sampled_groups = [
                class_groups[index]
                for class_groups in groups_by_class
                for index in np.resize(rng.permutation(len(class_groups)), count_per_class)
            ]
            return self._load_batch([bags[rng.integers(len(bags))] for bags in sampled_groups])

        return sample_batch

    @torch.no_grad()
    def evaluate_network(self, groups: BagGroups, network: MilNetwork) -> ValidationMetrics:
        """Return the mean loss, and the AUC and AP of each example's maximum logit."""
        bags = [bag for group in groups for bag in group]
        max_logits, loss = [], 0.0
        for start in range(0, len(bags), self.batch_size):
            batch = self._load_batch(bags[start : start + self.batch_size])
            logits = network(batch)
            loss += network.compute_loss(batch).item() * len(logits) / len(bags)
            max_logits += batch.mask_unlabeled(logits).amax(dim=1).tolist()
        group_starts = np.cumsum([0, *map(len, groups)])[:-1]
        truth = np.array([group[0].example.is_anomalous for group in groups])
        metrics = compute_ranking_metrics(truth, np.maximum.reduceat(max_logits, group_starts))
        return {"loss": loss, **{name: value or 0.0 for name, value in metrics.items()}}

    def _load_batch(self, bags: Sequence[Bag]) -> WindowBatch:
        windows = [
            SnippetWindow(
                self.read_bag(bag), bag.label_mask, bag.example.is_anomalous, bag.example.label
            )
            for bag in bags
        ]
        return WindowBatch.from_windows(windows, self.device)
