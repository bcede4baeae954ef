"""The open-vocabulary network and its losses. Shapes omit (windows, snippets).

    adapter:    x_t = LayerNorm(softmax(H) x),  H(i, j) = −|t_i − t_j| / σ              (c,)
    knowledge:  k = sigmoid(x_t Fᵀ) F / l,  for l phrase embeddings F                   (c,)
    detector:   logit = FFN([x_t, k]) + 0.3 · prior + g · trained prior + (0.6 + w) · change
    classes:    cosine(x_t, prompt(class name)) / τ                                     (classes,)

The prior is the `text` scorer's logit over all knowledge classes, and the trained prior that over
the classes with examples. The fixed weights, and g, w ≥ 0, keep training on a few base classes
from removing the terms that detect novel classes. Each term is centered on its training mean, and
the FFN's output is initialized to 0.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, gelu, normalize

from stages.methods.open_vocabulary.knowledge import TextKnowledge
from stages.methods.open_vocabulary.settings import OpenVocabularySettings
from stages.text.projection import TEMPERATURE, compute_axis_logits
from stages.text.prompts import get_class_key
from stages.training.method import FeatureShapes
from stages.training.network import MilNetwork, WindowBatch

_PAPER_STEP_S = 16 / 30
_ADAPTER_RADIUS = 64  # snippets on each side
_TOP_SNIPPET_FRACTION = 1 / 16
_TOP_PHRASE_FRACTION = 0.1
_TAU = 0.01  # CLIP's temperature
_PRIOR_WEIGHT, _CHANGE_WEIGHT = 0.3, 0.6
_SCALAR_RATE_FACTOR = 300  # a scalar must move by about 1, and a matrix element by far less


def apply_temporal_adapter(
    values: Tensor, time_s: Tensor, frame_counts: Tensor, sigma_s: float
) -> Tensor:
    """Return softmax(H) · values (windows, snippets, c), with H limited to a diagonal band.

    A snippet is weighted by its frame count, which is 0 for padding.
    """
    index = torch.arange(values.shape[1], device=values.device)
    is_in_band = (index[:, None] - index).abs() <= _ADAPTER_RADIUS
    h = -(time_s[:, :, None] - time_s[:, None]).abs() / sigma_s
    weights = h.clamp(min=-30).exp() * is_in_band * frame_counts[:, None]
    return weights / weights.sum(dim=2, keepdim=True).clamp(min=1e-6) @ values


class LearnablePrompt(nn.Module):
    """An affine map of the text encoder's output, shared by all classes, including unseen ones."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.context, self.gain = nn.Parameter(torch.zeros(size)), nn.Parameter(torch.ones(size))

    def forward(self, vectors: Tensor) -> Tensor:
        """Map (classes, c) to unit vectors of the same shape."""
        return normalize(vectors * self.gain + self.context / vectors.shape[1] ** 0.5, dim=1)


class _ForwardOutput(NamedTuple):
    x_t: Tensor  # (windows, snippets, c)
    logits: Tensor  # (windows, snippets)


class OpenVocabularyNetwork(MilNetwork):
    """A class-agnostic detector and a text-aligned classifier on frozen image embeddings.

    `trained_axis_indices` are the rows of `axes` whose classes have examples.
    """

    def __init__(
        self,
        settings: OpenVocabularySettings,
        shapes: FeatureShapes,
        trained_axis_indices: list[int],
    ) -> None:
        super().__init__()
        [size] = shapes["x"]
        self._settings, self._trained_axis_indices = settings, trained_axis_indices
        self.receptive_field = _ADAPTER_RADIUS if settings.adapter else 0
        self.norm = nn.LayerNorm(size, eps=1e-8, elementwise_affine=settings.adapter)
        # The `usual_` buffers are training means: of x_t, of the change, and of each axis logit.
        self.usual_x, self.usual_change = nn.Buffer(torch.zeros(size)), nn.Buffer(torch.zeros(()))
        self.normal = nn.Parameter(torch.zeros(shapes["normal"]))
        self.abnormal = nn.Parameter(torch.zeros(shapes["abnormal"]))
        self.axes = nn.Buffer(torch.zeros(shapes["axes"]))
        self.watched = nn.Buffer(torch.zeros(shapes["watched"]))  # `TextKnowledge.change_axes`
        self.usual_along = nn.Buffer(torch.zeros(shapes["axes"][0]))
        self.hidden = nn.Linear(size * (1 + settings.knowledge), settings.width)
        self.out = nn.Linear(settings.width, 1, bias=False)
        nn.init.zeros_(self.out.weight)
        self.prompt = LearnablePrompt(size) if settings.prompt else nn.Identity()
        # The detector's bias, g and w.
        self.scalars = nn.ParameterDict(
            {name: torch.tensor(0.1) for name in ("bias", "taught", "change")}
        )

    def set_knowledge(self, knowledge: TextKnowledge) -> None:
        """Initialize the text tensors, and keep the classes that `compute_loss` requires."""
        self._knowledge = knowledge
        for name, array in knowledge.get_network_arrays().items():
            getattr(self, name).data = torch.tensor(array)

    def fit_statistics(self, batches: Iterable[WindowBatch]) -> None:
        """Set the training means from the valid snippets of `batches`."""
        samples = [
            [batch.features[name][batch.valid_mask] for name in ("x", "change")]
            for batch in batches
        ]
        x, change = map(torch.cat, zip(*samples, strict=True))
        self.usual_x.copy_(self.norm(x).detach().mean(dim=0))
        self.usual_change.copy_(change.mean())
        self.usual_along.copy_(compute_axis_logits(self.axes, x).mean(dim=0))

    def get_parameter_groups(self, learning_rate: float) -> list[dict[str, Any]]:
        """Return two groups: the scalars have a higher learning rate."""
        arrays = [p for name, p in self.named_parameters() if not name.startswith("scalars.")]
        return [
            {"params": arrays, "lr": learning_rate},
            {"params": list(self.scalars.values()), "lr": learning_rate * _SCALAR_RATE_FACTOR},
        ]

    def forward(self, batch: WindowBatch) -> Tensor:
        """Return the detector's (windows, snippets) logits."""
        return self._run_detector(batch).logits

    def detect_and_classify(
        self, batch: WindowBatch, class_vectors: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the detector's logits and the (windows, snippets, classes) class logits.

        Only the latter depend on `class_vectors` (classes, c).
        """
        x_t, logits = self._run_detector(batch)
        return logits, self._compute_class_logits(x_t, class_vectors)

    def compute_loss(self, batch: WindowBatch) -> Tensor:
        """Return L, the weighted sum of the detection, classification and similarity losses.

        With spliced videos, return their snippet-level BCE + their classification loss + λ · L.
        """
        settings, output = self._settings, self._run_detector(batch)
        top_weights = compute_top_k_weights(batch, output.logits)
        detection_loss = binary_cross_entropy_with_logits(
            (output.logits * top_weights).sum(dim=1), batch.is_anomalous.float()
        )
        loss = settings.detection_weight * detection_loss
        loss = loss + settings.class_weight * self._compute_class_loss(batch, output)
        if settings.knowledge:
            similarity_loss = self._compute_similarity_loss(batch, output.x_t, top_weights)
            loss = loss + settings.similarity_weight * similarity_loss
        if not (spliced := batch.spliced):
            return loss
        # A synthetic clip's change comes from zooming into an image, not from motion.
        output = self._run_detector(spliced, use_change=False)
        snippet_loss = binary_cross_entropy_with_logits(
            output.logits[spliced.valid_mask], spliced.label_mask[spliced.valid_mask].float()
        )
        synthetic_loss = snippet_loss + self._compute_class_loss(spliced, output)
        return synthetic_loss + self._knowledge.real_weight * loss

    def _run_detector(self, batch: WindowBatch, *, use_change: bool = True) -> _ForwardOutput:
        settings, features = self._settings, batch.features
        inputs = torch.cat([features["x"], features["change"][..., None]], dim=2)
        if settings.adapter:
            inputs = apply_temporal_adapter(
                inputs, features["time_s"], features["frames"], settings.sigma * _PAPER_STEP_S
            )
        x, change = inputs[batch.valid_mask, :-1], inputs[batch.valid_mask, -1]
        x_t = self.norm(x)
        # Embeddings share a large mean, which would saturate the sigmoid for every phrase.
        centered = x_t - self.usual_x
        ffn_inputs = [centered / x.shape[1] ** 0.5]
        if settings.knowledge:
            phrases = torch.cat([self.normal, self.abnormal])
            ffn_inputs.append((centered @ phrases.T).sigmoid() @ phrases / len(phrases))
        hidden = gelu(self.hidden(torch.cat(ffn_inputs, dim=1)))
        logits = self.out(hidden)[:, 0] + self.scalars["bias"]
        if settings.knowledge and settings.text_prior:
            axis_logits = compute_axis_logits(self.axes, normalize(x, dim=1))
            g = self.scalars["taught"].abs()
            logits = logits + _PRIOR_WEIGHT * self._compute_prior(axis_logits, slice(None))
            logits = logits + g * self._compute_prior(axis_logits, self._trained_axis_indices)
        if settings.sees_change and use_change:
            w = self.scalars["change"].abs()
            logits = logits + (_CHANGE_WEIGHT + w) * (change - self.usual_change)
        return _ForwardOutput(batch.scatter_valid(x_t), batch.scatter_valid(logits))

    def _compute_prior(self, axis_logits: Tensor, indices: slice | list[int]) -> Tensor:
        """Pool (n, axes) logits over the axes at `indices` to (n,), less the training level."""
        return _pool_logits(axis_logits[:, indices]) - _pool_logits(self.usual_along[indices])

    def _compute_class_logits(self, x_t: Tensor, class_vectors: Tensor) -> Tensor:
        return torch.matmul(normalize(x_t, dim=-1), self.prompt(class_vectors).T) / _TAU

    def _compute_class_loss(self, batch: WindowBatch, output: _ForwardOutput) -> Tensor:
        """Return the cross-entropy of attention-pooled x_t; 0 for an anomaly without a class."""
        index_by_key = {key: index for index, key in enumerate(self._knowledge.class_keys)}
        class_indices = [
            index_by_key.get(get_class_key(name), -1) if is_anomalous else 0
            for name, is_anomalous in zip(batch.classes, batch.is_anomalous.tolist(), strict=True)
        ]
        attention = batch.mask_unlabeled(output.logits.detach()).softmax(dim=1)
        pooled = (attention[..., None] * output.x_t).sum(dim=1)
        class_vectors = pooled.new_tensor(self._knowledge.class_vectors)
        logits = self._compute_class_logits(pooled, class_vectors)
        targets = torch.tensor(class_indices, device=logits.device)
        return cross_entropy(logits, targets, ignore_index=-1, reduction="none").mean()

    def _compute_similarity_loss(
        self, batch: WindowBatch, x_t: Tensor, top_weights: Tensor
    ) -> Tensor:
        """Return the cross-entropy of the top snippets' normal and abnormal phrase similarity."""
        is_top = top_weights > 0
        x = normalize(x_t[is_top], dim=1)
        similarities = []
        for phrases in (self.normal, self.abnormal):
            k = max(int(len(phrases) * _TOP_PHRASE_FRACTION), 1)
            similarities.append((x @ normalize(phrases, dim=1).T).topk(k).values.mean(dim=1))
        targets = batch.is_anomalous[:, None].expand_as(is_top)[is_top].long()
        losses = cross_entropy(torch.stack(similarities, dim=1) / _TAU, targets, reduction="none")
        return (losses * top_weights[is_top]).sum() / len(top_weights)


def compute_top_k_weights(batch: WindowBatch, logits: Tensor) -> Tensor:
    """Return 1/K at each window's top K logits, and 0 elsewhere.

    Of n labeled snippets, K = max(⌊n/16⌋, 1) in an anomalous window, and K = n in a normal one.
    """
    n = batch.label_mask.sum(dim=1, keepdim=True)
    anomalous_k = (n * _TOP_SNIPPET_FRACTION).floor().clamp(min=1)
    k = torch.where(batch.is_anomalous[:, None], anomalous_k, n)
    ranks = batch.mask_unlabeled(logits).argsort(dim=1, descending=True).argsort(dim=1)
    return (ranks < k) / k


def _pool_logits(logits: Tensor) -> Tensor:
    """Return the softmax-weighted mean over the last dimension."""
    return torch.sum(logits * (logits / TEMPERATURE).softmax(dim=-1), dim=-1)
