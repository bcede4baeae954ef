"""Load transformers models, and optimize their vision encoders for inference."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Lock
from typing import Any

import torch
import transformers
from safetensors import SafetensorError
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from stages.core.device import Hardware
from stages.models.linear import Int8Linear, PackedLinear, PlainLinear, PostNormInt8Linear
from storage.errors import UsageError, format_error

_QUICK_GELU_GAIN = 1.702  # quick_gelu(x) = x · sigmoid(1.702 x) = swish(1.702 x) / 1.702
_TQDM_HOOK_LOCK = Lock()


def load_pretrained(directory: Path, model_class: Any = transformers.AutoModel) -> Any:
    """Return the float32 model in `directory`, or raise `UsageError` if it is incomplete.

    The weights are memory-mapped, so an encoder that is never called uses no memory.
    """
    try:
        with _hide_progress_bars():
            model, loading_info = model_class.from_pretrained(
                directory, dtype=torch.float32, output_loading_info=True, local_files_only=True
            )
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        raise UsageError(
            f"the model in {directory} does not load: {format_error(error)}"
        ) from error
    if missing_keys := sorted(loading_info["missing_keys"]):
        raise UsageError(
            f"the model in {directory} lacks {len(missing_keys)} weights, such as {missing_keys[0]}"
        )
    return model.eval().requires_grad_(False)


@contextmanager
def _hide_progress_bars() -> Iterator[None]:
    """Keep transformers' "Loading weights" bar off the stderr of a program that uses the API."""
    logging = transformers.utils.logging
    if not logging.is_progress_bar_enabled():
        yield
        return
    with _TQDM_HOOK_LOCK:
        previous_hook = logging.set_tqdm_hook(
            lambda _, args, kwargs: logging.EmptyTqdm(*args, **kwargs)
        )
        try:
            yield
        finally:
            logging.set_tqdm_hook(previous_hook)


def load_tokenizer(directory: Path) -> Any:
    """Return the tokenizer in `directory`, or raise `UsageError` if its files are missing."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(directory, local_files_only=True)
    # Without its files, a tokenizer still loads, and gives every phrase the same ids.
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
        raise UsageError(f"the model in {directory} has no tokenizer files")
    return tokenizer


def optimize_vision_encoder(
    encoder: Any, hardware: Hardware, reads_first_token_only: bool = False
) -> None:
    """Replace the layers of a float32 `encoder` with faster ones, and move it to the device."""
    device, dtype = hardware.get_torch_device(), hardware.get_torch_dtype()
    float_linear = get_float_linear_class(device)
    post_norm_linear, general_linear = (
        (PostNormInt8Linear, Int8Linear) if hardware.uses_int8() else (float_linear, float_linear)
    )

    def fold_layer_norm(
        norm: Any, weight: Tensor, bias: Tensor, has_swish: bool = False
    ) -> nn.Module:
        """Fold the norm's scale and shift into a linear layer, whose inputs then quantize well."""
        weight, bias = weight * norm.weight, bias + weight @ norm.bias
        norm.weight = norm.bias = None
        return post_norm_linear(weight.to(dtype), bias, has_swish)

    if isinstance(patches := encoder.embeddings.patch_embedding, nn.Conv2d):
        weight = patches.weight.permute(0, 2, 3, 1).flatten(1).to(dtype)
        projection = float_linear(
            weight, torch.zeros(len(weight)) if patches.bias is None else patches.bias
        )
        encoder.embeddings.patch_embedding = _PatchLinear(projection, patches.kernel_size[0])
    is_quick_gelu = encoder.config.hidden_act == "quick_gelu"
    gain = _QUICK_GELU_GAIN if is_quick_gelu else 1
    for layer in encoder.encoder.layers:
        first_token_only = reads_first_token_only and layer is encoder.encoder.layers[-1]
        attention, up, down = layer.self_attn, layer.mlp.fc1, layer.mlp.fc2
        layer.self_attn = _Attention(
            fold_layer_norm(layer.layer_norm1, *_fuse_qkv_projections(attention)),
            general_linear(attention.out_proj.weight.to(dtype), attention.out_proj.bias),
            attention.num_heads,
            first_token_only,
        )
        layer.mlp = nn.Sequential(
            _FirstToken() if first_token_only else nn.Identity(),
            fold_layer_norm(layer.layer_norm2, up.weight * gain, up.bias * gain, is_quick_gelu),
            nn.Identity() if is_quick_gelu else layer.mlp.activation_fn,
            general_linear((down.weight / gain).to(dtype), down.bias),
        )
        pack_linears(layer, device, dtype)  # X-CLIP's messages between frames
    encoder.to(device, dtype)


def get_float_linear_class(device: torch.device) -> type[PackedLinear | PlainLinear]:
    """Return the fastest floating-point linear layer class for `device`."""
    is_packed = device.type == "cpu" and torch.backends.mkldnn.is_available()
    return PackedLinear if is_packed else PlainLinear


def pack_linears(network: nn.Module, device: torch.device, dtype: torch.dtype) -> None:
    """Replace each `nn.Linear` in `network` with the floating-point layer for `device`."""
    linear_class = get_float_linear_class(device)
    for parent in list(network.modules()):
        for name, child in parent.named_children():
            if isinstance(child, nn.Linear):
                setattr(parent, name, linear_class(child.weight.to(dtype), child.bias))


def extract_patches(pixels: Tensor, size: int) -> Tensor:
    """Map (n, 3, height, width) pixels to (n, rows, columns, size · size · 3) patches."""
    return pixels.unfold(2, size, size).unfold(3, size, size).permute(0, 2, 3, 4, 5, 1).flatten(3)


def _fuse_qkv_projections(attention: Any) -> tuple[Tensor, Tensor]:
    """Return the concatenated weight and bias of the scaled query, key and value projections."""
    parts = [(attention.q_proj, attention.scale), (attention.k_proj, 1), (attention.v_proj, 1)]
    weight, bias = (
        torch.cat([getattr(part, name) * scale for part, scale in parts])
        for name in ("weight", "bias")
    )
    return weight, bias


class _Attention(nn.Module):
    def __init__(
        self, project: nn.Module, out: nn.Module, head_count: int, first_token_only: bool
    ) -> None:
        super().__init__()
        self.project, self.out, self._head_count, self._first_token_only = (
            project,
            out,
            head_count,
            first_token_only,
        )

    def forward(self, hidden_states: Tensor, *_: Any, **__: Any) -> tuple[Tensor, None]:
        parts = self.project(hidden_states).unflatten(2, (3, self._head_count, -1))
        queries, keys, values = parts.permute(2, 0, 3, 1, 4)
        queries = queries[:, :, :1] if self._first_token_only else queries
        if queries.is_cuda:
            attended = scaled_dot_product_attention(queries, keys, values, scale=1)
        else:  # on a CPU, this takes half the time for short sequences
            attended = (queries @ keys.mT).float().softmax(dim=-1).to(values.dtype) @ values
        return self.out(attended.transpose(1, 2).flatten(2)), None


class _FirstToken(nn.Module):
    def forward(self, tokens: Tensor) -> Tensor:
        return tokens[:, :1]


class _PatchLinear(nn.Module):
    """A convolution whose stride equals its kernel size, as one matrix product."""

    def __init__(self, linear: nn.Module, size: int) -> None:
        super().__init__()
        self.linear, self._size = linear, size
        self.weight = nn.Buffer(torch.empty(0))  # transformers reads its dtype

    def forward(self, pixels: Tensor) -> Any:
        return self.linear(extract_patches(pixels, self._size)).permute(0, 3, 1, 2)
