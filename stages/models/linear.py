"""Linear layers for inference, with an optional fused swish activation.

The CPU layers reorder their weights for oneDNN once, not on each call. The int8 layers use
x Wᵀ = (x H)(W H)ᵀ for a rotation H. A few outlier channels of a transformer would dominate the
quantization range, so Hadamard blocks first spread them over the other channels (as in QuaRot,
Ashkboos et al. 2024). No calibration is needed, and no result depends on the rest of its batch.
"""

from typing import Any

import cv2
import torch
from torch import Tensor, nn
from torch.nn.functional import linear, silu

_MAX_BLOCK_SIZE = 64
_QUANTIZATION_CHUNK_SIZE = 600_000  # values; keeps the quantization passes in the CPU cache
_ZERO_POINT = 128  # oneDNN's fast kernels require unsigned inputs
_POST_NORM_STEP = 5 / 127  # a rotated output of a layer norm is close to a standard normal


class PlainLinear(nn.Module):
    """A floating-point linear layer for any device."""

    def __init__(self, weight: Tensor, bias: Tensor, has_swish: bool = False) -> None:
        super().__init__()
        self.weight, self.bias, self._has_swish = nn.Buffer(weight), nn.Buffer(bias), has_swish

    def forward(self, inputs: Tensor) -> Tensor:
        """Map (..., in_features) to (..., out_features)."""
        outputs = linear(inputs, self.weight, self.bias)
        return silu(outputs, inplace=True) if self._has_swish else outputs


class PackedLinear(nn.Module):
    """A oneDNN linear layer for CPUs, which computes in the dtype of `weight`."""

    def __init__(self, weight: Tensor, bias: Tensor, has_swish: bool = False) -> None:
        super().__init__()
        self._weight = torch.ops.mkldnn._reorder_linear_weight(weight, 1024)
        self._bias, self._activation = bias.to(weight.dtype), "swish" if has_swish else "none"

    def forward(self, inputs: Tensor) -> Any:
        """Map (..., in_features) to (..., out_features)."""
        return torch.ops.mkldnn._linear_pointwise(
            inputs, self._weight, self._bias, self._activation, [], ""
        )


class Int8Linear(nn.Module):
    """An int8 linear layer with dynamic per-token quantization."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self._rotation = _build_hadamard_block(weight.shape[1]).to(weight.dtype)
        rotated = self._rotate(weight)
        steps = _compute_steps(rotated)
        levels = rotated.div_(steps).round_().to(torch.int8)
        packed = torch.ops.onednn.qlinear_prepack(levels, [1024, weight.shape[1]])
        self._weight = packed, steps[:, 0], torch.zeros(len(weight), dtype=torch.long)
        self._bias = bias.to(weight.dtype)

    def forward(self, inputs: Tensor) -> Any:
        """Map (..., in_features) to (..., out_features)."""
        levels, steps = self._quantize(inputs)
        products = self._multiply(levels, 1.0)
        return products.mul_(steps).add_(self._bias).unflatten(0, inputs.shape[:-1])

    def _rotate(self, values: Tensor) -> Tensor:
        """Return the rotated `values` as (tokens, width) float32."""
        blocks = values.reshape(-1, len(self._rotation))
        return (blocks @ self._rotation).view(-1, values.shape[-1]).float()

    def _quantize(self, inputs: Tensor, step: float | None = None) -> tuple[Tensor, Tensor]:
        """Return the rotated `inputs` as uint8 levels, and each token's dynamic step.

        The levels are multiples of `step`, or of the token's dynamic step if `step` is None.
        """
        tokens = inputs.flatten(0, -2)
        levels, token_steps = torch.empty(tokens.shape, dtype=torch.uint8), []
        row_count = max(1, _QUANTIZATION_CHUNK_SIZE // tokens.shape[1])
        for chunk, chunk_levels in zip(
            tokens.split(row_count), levels.split(row_count), strict=True
        ):
            rotated = self._rotate(chunk)
            chunk_steps = _compute_steps(rotated)
            if step is None:
                chunk_steps = chunk_steps.to(
                    inputs.dtype
                )  # the dtype in which products are dequantized
                rotated.mul_(1 / chunk_steps.float())
            token_steps.append(chunk_steps)
            values = rotated.numpy()
            # OpenCV scales, rounds and clips in one pass, where torch takes four.
            cv2.addWeighted(
                values, 1 / (step or 1), values, 0, _ZERO_POINT, chunk_levels.numpy(), cv2.CV_8U
            )
        return levels, torch.cat(token_steps)

    def _multiply(
        self, levels: Tensor, step: float, bias: Tensor | None = None, activation: str = "none"
    ) -> Tensor:
        inputs, outputs = (levels, step, _ZERO_POINT), (1.0, 0, self._rotation.dtype)
        products: Tensor = torch.ops.onednn.qlinear_pointwise(
            *inputs, *self._weight, bias, *outputs, activation, [], ""
        )
        return products


class PostNormInt8Linear(Int8Linear):
    """An int8 linear layer for the output of a layer norm.

    One static scale fits nearly every token, so oneDNN can fuse the scaling, bias and activation.
    """

    def __init__(self, weight: Tensor, bias: Tensor, has_swish: bool = False) -> None:
        super().__init__(weight, bias)
        self._float32_bias, self._has_swish = bias.float(), has_swish

    def forward(self, inputs: Tensor) -> Any:
        """Map (..., in_features) to (..., out_features)."""
        levels, token_steps = self._quantize(inputs, _POST_NORM_STEP)
        activation = "swish" if self._has_swish else "none"
        outputs = self._multiply(levels, _POST_NORM_STEP, self._float32_bias, activation)
        # Tokens outside the static range would be clipped, so they are quantized dynamically.
        if (is_outlier := token_steps[:, 0] > _POST_NORM_STEP).any():
            outlier_outputs = super().forward(inputs.flatten(0, -2)[is_outlier])
            outputs[is_outlier] = silu(outlier_outputs) if self._has_swish else outlier_outputs
        return outputs.unflatten(0, inputs.shape[:-1])


def _compute_steps(rows: Tensor) -> Tensor:
    max_magnitude = torch.maximum(rows.amax(1, keepdim=True), -rows.amin(1, keepdim=True))
    return max_magnitude.clamp_(1e-8) / 127


def _build_hadamard_block(width: int) -> Tensor:
    """Return the largest Hadamard block whose size divides `width`. It is exact in bf16."""
    hadamard_4 = (1 - 2 * torch.eye(4)) / 2
    block = torch.ones(1, 1)
    while len(block) < _MAX_BLOCK_SIZE and width % (4 * len(block)) == 0:
        block = torch.kron(block, hadamard_4)
    return block
