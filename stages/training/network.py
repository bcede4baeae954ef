"""The base classes of trained networks, and the batch type of multiple-instance learning (MIL)."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from stages.core.arrays import ArrayRows


class SnippetWindow(NamedTuple):
    """The features and label of some snippets of one video."""

    rows: ArrayRows
    label_mask: np.ndarray
    is_anomalous: bool
    label: str = ""  # the anomaly's class, if given


@dataclass(frozen=True)
class WindowBatch:
    """Windows of snippets, padded to one length."""

    features: dict[str, Tensor]  # (windows, snippets, …)
    valid_mask: Tensor  # (windows, snippets): False for padding
    label_mask: Tensor  # (windows, snippets): False for padding and for context outside the label
    is_anomalous: Tensor  # (windows,)
    classes: tuple[str, ...]  # (windows,)
    spliced: "WindowBatch | None" = None  # synthetic videos, whose `label_mask` is the anomaly

    @classmethod
    def from_windows(cls, windows: Sequence[SnippetWindow], device: torch.device) -> Self:
        """Pad and stack `windows` on `device`."""

        def pad_arrays(arrays: Iterable[np.ndarray]) -> Tensor:
            return pad_sequence(list(map(torch.from_numpy, arrays)), batch_first=True).to(device)

        features, label_masks, is_anomalous, classes = zip(*windows, strict=True)
        return cls(
            {name: pad_arrays(rows[name] for rows in features).float() for name in features[0]},
            pad_arrays(map(np.ones_like, label_masks)),
            pad_arrays(label_masks),
            torch.tensor(is_anomalous, device=device),
            classes,
        )

    def scatter_valid(self, values: Tensor) -> Tensor:
        """Invert indexing by `valid_mask`: (n, …) to (windows, snippets, …), padded with zeros."""
        padded = values.new_zeros(*self.valid_mask.shape, *values.shape[1:])
        padded[self.valid_mask] = values
        return padded

    def mask_unlabeled(self, logits: Tensor) -> Tensor:
        """Return (windows, snippets) `logits` with −inf outside `label_mask`."""
        return logits.masked_fill(~self.label_mask, -torch.inf)


class TrainableNetwork(nn.Module):
    """A network that `fit_network` can train."""

    def fit_statistics(self, batches: Iterable[Any]) -> None:
        """Initialize data-dependent buffers from sample `batches`, before the first step."""

    def get_parameter_groups(self, learning_rate: float) -> list[dict[str, Any]]:
        """Return the optimizer's parameter groups."""
        return [{"params": list(self.parameters()), "lr": learning_rate}]

    def compute_loss(self, batch: Any) -> Tensor:
        """Return the scalar loss of `batch`."""
        raise NotImplementedError


class MilNetwork(TrainableNetwork):
    """A network that is trained on weak labels."""

    receptive_field = 0  # snippets on each side that a score depends on

    def forward(self, batch: WindowBatch) -> Tensor:
        """Return (windows, snippets) anomaly logits."""
        raise NotImplementedError
