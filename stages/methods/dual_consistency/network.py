"""The dual-consistency network and its losses. Shapes omit (windows, snippets).

    s = W_s · snippet + W_m · motion                                (1, d)
    t = W_t · targets + W_z · log z                                 (M, d)
    f = [s + attend(s → t),  mean over M of t + attend(t → s)]      (2d,)    CDAM
    h = ReLU(W_1 · f)                                               (d,)
    logit = W_2 · dropout(h)                                        ()
    loss = BCE(each top-k score, video label) + λ · var(scores of a normal video)

With context, two more heads read the mean h over ±1 and ±context snippets, and the logit is the
mean of the heads. Each head has a separate loss: under a joint loss, the widest head alone fits
the video label, and the others never learn to localize the anomaly in time.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool1d, binary_cross_entropy_with_logits

from stages.methods.dual_consistency.settings import DualConsistencySettings
from stages.training.method import FeatureShapes
from stages.training.network import MilNetwork, WindowBatch

_ATTENTION_HEADS = 4


class StandardizedProjection(nn.Module):
    """W · (x − mean) / deviation + b. Standardized, as one camera's features have low variance."""

    def __init__(self, input_size: int, width: int) -> None:
        super().__init__()
        self.mean = nn.Buffer(torch.zeros(input_size))
        self.deviation = nn.Buffer(torch.ones(input_size))
        self.linear = nn.Linear(input_size, width)

    def fit_statistics(self, sample: Tensor) -> None:
        """Set `mean` and `deviation` from (n, input_size) features."""
        variance = sample.var(dim=0, correction=0)
        self.mean.copy_(sample.mean(dim=0))
        # The mean variance bounds the gain of a component that is constant in training.
        self.deviation.copy_((variance + variance.mean() + 1e-12).sqrt())

    def forward(self, features: Tensor) -> Any:
        """Map (…, input_size) to (…, width)."""
        return self.linear((features - self.mean) / self.deviation)


class Cdam(nn.Module):
    """Residual cross-attention between a snippet and its targets, in both directions."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.to_targets = nn.MultiheadAttention(width, _ATTENTION_HEADS, batch_first=True)
        # The snippet is the only key, so without a zero key its softmax weight is always 1.
        self.to_snippet = nn.MultiheadAttention(
            width, _ATTENTION_HEADS, batch_first=True, add_zero_attn=True
        )

    def forward(self, s: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
        """Map the snippet (n, 1, d) and its targets (n, M, d) to the same shapes."""
        return s + self.to_targets(s, t, t)[0], t + self.to_snippet(t, s, s)[0]


class DualConsistencyNetwork(MilNetwork):
    """Scores each snippet from its embedding, its targets and its neighbors."""

    def __init__(self, settings: DualConsistencySettings, shapes: FeatureShapes) -> None:
        super().__init__()
        self._settings, self.receptive_field = settings, settings.context
        width, has_targets = settings.width, settings.fusion != "snippet"
        names = ["snippet", "targets"] if has_targets else ["snippet"]
        self.project: Any = nn.ModuleDict(
            {name: StandardizedProjection(shapes[name][-1], width) for name in names}
        )
        self.confidence = nn.Linear(1, width) if has_targets and settings.sees_confidence else None
        self.motion = nn.Linear(1, width) if "motion" in shapes else None
        self.cdam = Cdam(width) if settings.fusion == "cdam" else None
        self._head_radii = sorted({0, min(1, settings.context), settings.context})
        self.hidden = nn.Linear(len(names) * width, width)
        self.dropout = nn.Dropout(settings.dropout)
        self.heads = nn.ModuleList(nn.Linear(width, 2) for _ in self._head_radii)
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                nn.init.xavier_uniform_(layer.weight)
                nn.init.zeros_(layer.bias)
        if self.confidence:
            nn.init.normal_(self.confidence.weight)  # matches the scale of a projected crop
        if self.motion:
            nn.init.normal_(self.motion.weight, std=4)  # its input has a quarter of log z's range

    def fit_statistics(self, batches: Iterable[WindowBatch]) -> None:
        """Fit each projection's standardization on every third feature vector of `batches`."""
        samples: dict[str, list[Tensor]] = {name: [] for name in self.project}
        for batch in batches:
            for name, sample in samples.items():
                sample.append(batch.features[name][batch.valid_mask].flatten(0, -2)[::3].clone())
        for name, sample in samples.items():
            self.project[name].fit_statistics(torch.cat(sample))

    def forward(self, batch: WindowBatch) -> Tensor:
        """Return (windows, snippets) logits, averaged over the heads."""
        return self._compute_head_logits(batch).mean(dim=0)

    def compute_loss(self, batch: WindowBatch) -> Tensor:
        """Return top-k loss + λ · center loss, averaged over the heads."""
        settings = self._settings
        losses = [
            compute_top_k_loss(batch, logits, settings.top_share, settings.smoothing)
            + settings.centre_weight * compute_center_loss(batch, logits)
            for logits in self._compute_head_logits(batch)
        ]
        return torch.stack(losses).mean()

    def _fuse_features(self, features: dict[str, Tensor]) -> Any:
        """Return f (n, 2d), or s (n, d) without targets."""
        s = self.project["snippet"](features["snippet"])
        if self.motion:
            s = s + self.motion(features["motion"][:, None])
        if "targets" not in self.project:
            return s
        s, t = s[:, None], self.project["targets"](features["targets"])
        if self.confidence:
            t = t + self.confidence(features["log_z"][..., None])
        if self.cdam:
            s, t = self.cdam(s, t)
        return torch.cat([s[:, 0], t.mean(dim=1)], dim=1)

    def _compute_head_logits(self, batch: WindowBatch) -> Tensor:
        """Return (heads, windows, snippets) logits."""
        features = {name: values[batch.valid_mask] for name, values in batch.features.items()}
        h = self.dropout(batch.scatter_valid(self.hidden(self._fuse_features(features)).relu()))
        class_logits = [
            _compute_local_mean(head(h), batch.valid_mask, radius)
            for head, radius in zip(self.heads, self._head_radii, strict=True)
        ]
        normal, anomalous = torch.stack(class_logits).unbind(dim=3)
        return torch.sub(anomalous, normal)  # its sigmoid equals the two-class softmax


def compute_top_k_loss(
    batch: WindowBatch, logits: Tensor, top_fraction: float, smoothing: float = 0
) -> Tensor:
    """Return the mean BCE of each window's top k = ⌈n · top_fraction⌉ of n labeled logits."""
    k = (batch.label_mask.sum(dim=1, keepdim=True) * top_fraction).ceil()
    order = batch.mask_unlabeled(logits).argsort(dim=1, descending=True)
    is_top = torch.arange(logits.shape[1], device=logits.device) < k
    labels = batch.is_anomalous[:, None].expand_as(logits).float().clamp(smoothing, 1 - smoothing)
    losses = binary_cross_entropy_with_logits(logits.gather(1, order), labels, reduction="none")
    return (losses * is_top / k).sum(dim=1).mean()


def compute_center_loss(batch: WindowBatch, logits: Tensor) -> Tensor:
    """Return the variance of a window's labeled scores, averaged over the normal windows."""
    scores, weights = logits.sigmoid(), batch.label_mask / batch.label_mask.sum(dim=1, keepdim=True)
    center = (scores * weights).sum(dim=1, keepdim=True)
    variance = ((scores - center) ** 2 * weights).sum(dim=1)
    is_normal = ~batch.is_anomalous
    return (variance * is_normal).sum() / is_normal.sum().clamp(min=1)


def _compute_local_mean(logits: Tensor, valid_mask: Tensor, radius: int) -> Tensor:
    """Average (windows, snippets, 2) `logits` over the valid snippets within `radius`."""
    if not radius:
        return logits
    weights = valid_mask[..., None].float()
    total, count = (
        avg_pool1d(values.transpose(1, 2), 2 * radius + 1, 1, radius).transpose(1, 2)
        for values in (logits * weights, weights)
    )
    return total / count.clamp(min=1e-6)
