"""The training loop of every method.

Each step's RNGs are seeded from `train.seed` and the step number, so a run that is killed and
resumed ends with the same weights as an uninterrupted one.
"""

import copy
import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
from safetensors.torch import load, save
from torch import Tensor
from torch.optim.lr_scheduler import LambdaLR

from stages.training.method import Checkpoint, StepCallback, TrainSettings
from stages.training.network import TrainableNetwork
from stages.training.torch_state import seed_generators
from storage.errors import UsageError

_VALIDATION_COUNT = 20
_SAVE_EVERY_S = 10
_EMA_STEPS = 50  # the model is an EMA of the weights, which varies less than the last iterate
_OPTIMIZER_PREFIX = "optimiser."  # of checkpoint keys

ValidationMetrics = dict[str, float]
N = TypeVar("N", bound=TrainableNetwork)


@dataclass(frozen=True)
class FitResult:
    """The output of `fit_network`."""

    weights: dict[str, Tensor]
    step_count: int  # the step that `weights` are from
    history: list[ValidationMetrics]  # one entry per validation
    resumed_step: int  # 0 without a checkpoint


def fit_network(
    network: N,
    sample_batch: Callable[[np.random.Generator], Any],
    settings: TrainSettings,
    *,
    checkpoint: Checkpoint,
    on_step: StepCallback,
    validate: Callable[[N], ValidationMetrics] | None = None,
    keep_best: bool = False,
) -> FitResult:
    """Train `network` with AdamW for `settings.steps`, resuming from `checkpoint` if it exists.

    Return the EMA weights: with `keep_best`, those with the lowest "loss" from `validate`, and
    otherwise the last.
    """
    averaged, best = copy.deepcopy(network).eval(), copy.deepcopy(network)
    optimizer = torch.optim.AdamW(
        network.get_parameter_groups(settings.learning_rate),
        weight_decay=settings.weight_decay,
        fused=True,
    )
    state = _TrainingState({"network": network, "averaged": averaged, "best": best}, optimizer)
    if serialized := checkpoint.read():
        state.restore(serialized)
    resumed_step, last_save_time = state.step, time.monotonic()
    warmup_steps = max(settings.warmup_steps, 1)
    scheduler = LambdaLR(optimizer, lambda index: min((resumed_step + index + 1) / warmup_steps, 1))
    validation_interval = max(1, settings.steps // _VALIDATION_COUNT)
    device = next(network.parameters()).device
    network.train()
    for step in range(resumed_step + 1, settings.steps + 1):
        if keep_best and _should_stop_early(state.history, settings.patience):
            break
        rng = np.random.default_rng([settings.seed, step])
        seed_generators(int(rng.integers(2**63)), device)
        loss = network.compute_loss(sample_batch(rng))
        if not loss.isfinite():
            raise UsageError(
                f"the loss is not finite at step {step}: lower train.learning_rate, which is "
                f"{settings.learning_rate}"
            )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        scheduler.step()
        _update_ema(averaged, network, step)
        state.step, is_last_step = step, step == settings.steps
        if validate and (step % validation_interval == 0 or is_last_step):
            state.history.append({"step": step, **validate(averaged)})
            if _get_best_metrics(state.history)["step"] == step:
                best.load_state_dict(averaged.state_dict())
        if is_last_step or time.monotonic() - last_save_time > _SAVE_EVERY_S:
            checkpoint.write(state.serialize())
            last_save_time = time.monotonic()
        on_step(step)
    if keep_best:
        best_step = int(_get_best_metrics(state.history)["step"])
        return FitResult(best.state_dict(), best_step, state.history, resumed_step)
    return FitResult(averaged.state_dict(), settings.steps, state.history, resumed_step)


@torch.no_grad()
def _update_ema(averaged: TrainableNetwork, network: TrainableNetwork, step: int) -> None:
    """Move `averaged` toward `network`, faster in the early steps.

    Torch's `AveragedModel` has a constant EMA decay, and would change the checkpoint keys.
    """
    for average, current in zip(averaged.parameters(), network.parameters(), strict=True):
        average.lerp_(current, max(1 / _EMA_STEPS, 2 / (step + 1)))


def _get_best_metrics(history: list[ValidationMetrics]) -> ValidationMetrics:
    return min(history, key=lambda metrics: metrics["loss"])


def _should_stop_early(history: list[ValidationMetrics], patience: int) -> bool:
    return 0 < patience < len(history) and _get_best_metrics(history) not in history[-patience:]


class _TrainingState:
    """The contents of a checkpoint, serialized as safetensors."""

    def __init__(
        self, networks: dict[str, TrainableNetwork], optimizer: torch.optim.Optimizer
    ) -> None:
        self._networks, self._optimizer = torch.nn.ModuleDict(networks), optimizer
        self.step = 0
        self.history: list[ValidationMetrics] = []

    def serialize(self) -> bytes:
        tensors = self._networks.state_dict()
        for index, parameter_state in self._optimizer.state_dict()["state"].items():
            for name, value in parameter_state.items():
                tensors[f"{_OPTIMIZER_PREFIX}{index}.{name}"] = value
        progress = json.dumps([self.step, self.history]).encode()
        return save(tensors | {"progress": torch.tensor(list(progress), dtype=torch.uint8)})

    def restore(self, serialized: bytes) -> None:
        tensors = load(serialized)
        self.step, self.history = json.loads(bytes(tensors.pop("progress").tolist()))
        optimizer_state: dict[int, dict[str, Any]] = {}
        for key in [key for key in tensors if key.startswith(_OPTIMIZER_PREFIX)]:
            _, index, name = key.split(".")
            optimizer_state.setdefault(int(index), {})[name] = tensors.pop(key)
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": optimizer_state})
        self._networks.load_state_dict(tensors)
