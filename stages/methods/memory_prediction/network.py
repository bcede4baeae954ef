"""The networks of `memory-prediction` and their loss. Pixels are in [−1, 1].

For a query z (d,) and a memory M (N, d) with items mᵢ:

    w = softmax(10 · cos(z, mᵢ))                        (N,)
    ŵ ∝ ReLU(w − 1/N) · w / (|w − 1/N| + ε)             (N,)    hard shrinkage
    read-out = ŵ M                                      (d,)

    loss = intensity + gradient + 2 · RGB difference + 0.05 · adversarial + background intensity
           + 0.002 · mean entropy of the U-Net's four ŵ + 0.0001 · entropy of the background's ŵ
"""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.functional import adaptive_avg_pool2d, interpolate, max_pool2d, mse_loss, normalize

from stages.methods.memory_prediction.settings import HISTORY_FRAME_COUNT, MemoryPredictionSettings
from stages.training.network import TrainableNetwork

_INVERSE_TEMPERATURE = 10  # the softmax of unscaled cosines is nearly uniform
_EPSILON = 1e-12
_SQUEEZE_STRIDE = 8
_DIFFERENCE_GAIN = 4
_BOTTLENECK_SIZE, _BACKGROUND_SLOTS = 16, 16


class MemoryModule(nn.Module):
    """Replaces each query by a sparse convex combination of N learned items."""

    def __init__(self, slot_count: int, width: int) -> None:
        super().__init__()
        self.items = nn.Parameter(torch.randn(slot_count, width) / 4)

    def forward(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """Return the read-out (…, d), or z if N = 0, and in training the mean entropy of ŵ."""
        if not len(self.items):
            return z, z.new_zeros((), dtype=torch.float32)
        cosines = normalize(z, dim=-1) @ normalize(self.items, dim=-1).T
        w = (_INVERSE_TEMPERATURE * cosines.float()).softmax(dim=-1)
        excess = w - 1 / len(self.items)
        w_hat = normalize(excess.relu() * w / (excess.abs() + _EPSILON), p=1, dim=-1)
        entropy = -(w_hat * (w_hat + _EPSILON).log()).sum(dim=-1).mean() if self.training else 0
        return (w_hat @ self.items).to(z.dtype), torch.as_tensor(entropy)


class UNet(nn.Module):
    """The frame predictor: four levels, each with a memory on its skip connection.

    The first level's skip is the read-out of a single squeezed query, so it passes no detail.
    """

    def __init__(self, settings: MemoryPredictionSettings, shape: list[int]) -> None:
        super().__init__()
        channels, height, width = shape
        widths = [settings.channels << level for level in range(4)]
        encoder_inputs = [HISTORY_FRAME_COUNT * channels, *widths[:-1]]
        self.down = nn.ModuleList(map(_build_conv_block, encoder_inputs, widths))
        self.squeeze = nn.Conv2d(widths[0], 1, _SQUEEZE_STRIDE, _SQUEEZE_STRIDE)
        query_sizes = [height * width // _SQUEEZE_STRIDE**2, *widths[1:]]
        self.memories = nn.ModuleList(MemoryModule(settings.slots, size) for size in query_sizes)
        # A decoder level concatenates the upsampled level below, its features and their read-out.
        decoder_inputs = [widths[0] + 1, 3 * widths[1], 3 * widths[2], 2 * widths[3]]
        self.up = nn.ModuleList(map(_build_conv_block, decoder_inputs, widths))
        self.enlarge = nn.ModuleList(nn.ConvTranspose2d(2 * w, w, 2, 2) for w in widths[:-1])
        self.out = nn.Conv2d(widths[0], channels, 3, padding=1)
        self._is_residual = settings.residual
        self.read_out_gain = 1.0  # 0 ablates the memories
        if settings.residual:
            nn.init.normal_(self.out.weight, std=1e-3)

    def forward(self, history: Tensor) -> tuple[Tensor, Tensor]:
        """Return the frame after (n, 4, channels, height, width), and the mean memory entropy."""
        last_frame = history[:, -1]
        differences = (history[:, :-1] - last_frame[:, None]).flatten(1, 2) * _DIFFERENCE_GAIN
        hidden = _concatenate_channels([differences, last_frame])
        skips, entropies = [], []
        for level, (encoder, memory) in enumerate(zip(self.down, self.memories, strict=True)):
            hidden = encoder(max_pool2d(hidden, 2) if level else hidden)
            if level:
                read_out, entropy = memory(hidden.permute(0, 2, 3, 1))
                skips.append([hidden, read_out.permute(0, 3, 1, 2) * self.read_out_gain])
            else:
                squeezed = self.squeeze(hidden)
                read_out, entropy = memory(squeezed.flatten(1))
                read_out = interpolate(read_out.view_as(squeezed), scale_factor=_SQUEEZE_STRIDE)
                skips.append([read_out * self.read_out_gain])
            entropies.append(entropy)
        for level in reversed(range(4)):
            upsampled = [self.enlarge[level](hidden)] if level < 3 else []
            hidden = self.up[level](_concatenate_channels([*upsampled, *skips[level]]))
        output = self.out(hidden).float()
        predicted = last_frame + output / _DIFFERENCE_GAIN if self._is_residual else output.tanh()
        return predicted, torch.stack(entropies).float().mean()


class BackgroundNet(nn.Module):
    """background = median frame + a low-resolution lighting correction.

    The autoencoder has no skip connections, and its bottleneck is too small for moving objects.
    """

    def __init__(self, shape: list[int]) -> None:
        super().__init__()
        channels, width = shape[0], 16
        self.encode = nn.Sequential(
            *_build_downsampling_layers(channels, width, width, width),
            nn.Flatten(),
            nn.Linear(256, _BOTTLENECK_SIZE),
        )
        self.memory = MemoryModule(_BACKGROUND_SLOTS, _BOTTLENECK_SIZE)
        self.decode = nn.Sequential(
            nn.Linear(_BOTTLENECK_SIZE, width * 64),
            nn.Unflatten(1, (width, 8, 8)),
            nn.ConvTranspose2d(width, width, 4, 2, 1),
            nn.ReLU(),
            nn.ConvTranspose2d(width, channels, 4, 2, 1),
        )
        self.still = nn.Buffer(torch.zeros(shape))  # the median frame

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """Return the backgrounds of (n, channels, height, width), and the memory's entropy."""
        read_out, entropy = self.memory(self.encode(adaptive_avg_pool2d(frames - self.still, 32)))
        lighting = interpolate(self.decode(read_out).float(), frames.shape[2:], mode="bilinear")
        return self.still + lighting, entropy


class MemoryPredictionNetwork(TrainableNetwork):
    """The predictor, background model and discriminator for (channels, height, width) frames."""

    def __init__(
        self, settings: MemoryPredictionSettings, shape: list[int], dtype: torch.dtype
    ) -> None:
        super().__init__()
        self.predictor, self.background = UNet(settings, shape), BackgroundNet(shape)
        widths = [settings.channels << level for level in range(3)]
        self.critic = nn.Sequential(  # a PatchGAN discriminator
            *_build_downsampling_layers(shape[0], *widths), nn.Conv2d(widths[-1], 1, 3, padding=1)
        )
        self._is_bf16 = dtype == torch.bfloat16
        self._is_color = shape[0] > 1

    def fit_statistics(self, batches: Iterable[Tensor]) -> None:
        """Set the background's median frame from the last frame of each window."""
        frames = torch.cat([windows[:, -1] for windows in batches])
        self.background.still.copy_(frames.sort(dim=0).values[len(frames) // 2])

    def get_parameter_groups(self, learning_rate: float) -> list[dict[str, Any]]:
        """Return the generators' group, and the discriminator's at a tenth of their rate."""
        rate = learning_rate * (2 if self._is_color else 1)
        return [
            {"params": [*self.predictor.parameters(), *self.background.parameters()], "lr": rate},
            {"params": list(self.critic.parameters()), "lr": rate / 10},
        ]

    def forward(self, windows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the last frame's prediction and background, and the entropy loss.

        `windows` is (n, 5, channels, height, width).
        """
        with self._enable_autocast(windows.device):
            predicted, predictor_entropy = self.predictor(windows[:, :-1])
        background, background_entropy = self.background(windows[:, -1])
        return predicted, background, 0.002 * predictor_entropy + 0.0001 * background_entropy

    def compute_loss(self, batch: Tensor) -> Tensor:
        """Return the generator loss + the least-squares discriminator loss.

        Each term has gradients for its own network only, so one optimizer step updates both.
        """
        predicted, background, entropy_loss = self(batch)
        previous, target = batch[:, -2], batch[:, -1]
        frozen_weights = {name: weight.detach() for name, weight in self.critic.named_parameters()}
        with self._enable_autocast(batch.device):
            adversarial = functional_call(self.critic, frozen_weights, predicted).float()
            real, fake = self.critic(torch.cat([target, predicted.detach()])).float().chunk(2)
        discriminator_loss = ((real - 1) ** 2).mean() / 2 + (fake**2).mean() / 2
        generator_loss = (
            mse_loss(predicted, target)
            + compute_gradient_loss(predicted, target)
            + 2 * compute_difference_loss(predicted, target, previous)
            + 0.05 * ((adversarial - 1) ** 2).mean() / 2
            + mse_loss(background, target)
            + entropy_loss
        )
        return torch.add(generator_loss, discriminator_loss)

    def _enable_autocast(self, device: torch.device) -> torch.autocast:
        return torch.autocast(device.type, torch.bfloat16, enabled=self._is_bf16)


def compute_gradient_loss(predicted: Tensor, target: Tensor) -> Tensor:
    """Return mean ||∇ predicted| − |∇ target||, summed over the two image axes."""
    vertical, horizontal = (
        (predicted.diff(dim=dim).abs() - target.diff(dim=dim).abs()).abs().mean() for dim in (2, 3)
    )
    return vertical + horizontal


def compute_difference_loss(predicted: Tensor, target: Tensor, previous: Tensor) -> Tensor:
    """Return mean ||predicted − previous| − |target − previous||.

    Without the inner absolute values, `previous` would cancel.
    """
    return ((predicted - previous).abs() - (target - previous).abs()).abs().mean()


def _concatenate_channels(tensors: list[Tensor]) -> Tensor:
    return torch.cat(tensors, dim=1).contiguous(memory_format=torch.channels_last)


def _build_conv_block(input_width: int, width: int) -> nn.Module:
    first, second = (nn.Conv2d(size, width, 3, padding=1) for size in (input_width, width))
    for layer in (first, second):
        nn.init.kaiming_normal_(layer.weight)
    return nn.Sequential(first, nn.ReLU(inplace=True), second, nn.ReLU(inplace=True))


def _build_downsampling_layers(*widths: int) -> list[nn.Module]:
    """Return a stride-2 convolution and a leaky ReLU for each consecutive pair of `widths`."""
    pairs = pairwise(widths)
    return [layer for pair in pairs for layer in (nn.Conv2d(*pair, 4, 2, 1), nn.LeakyReLU(0.2))]
