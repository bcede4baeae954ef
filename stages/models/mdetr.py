"""MDETR (Kamath et al., 2021) for inference, with the parameter names of upstream checkpoints.

A ResNet's cells and RoBERTa's tokens form one input sequence for a DETR. No padding is needed:
the frames in a batch have the same size, and each caption runs separately.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from transformers import RobertaConfig, RobertaModel

from stages.core.arrays import ArrayRows
from stages.core.device import Hardware
from stages.core.types import Size
from stages.core.weights import download_hub_files
from stages.models.boxes import convert_to_corners
from stages.models.checkpoints import StateDict, count_layers, load_network
from stages.models.preprocessing import IMAGENET_MEAN_STD, PixelNormalizer, to_numpy
from stages.models.resnet import ResNet, fold_batch_norms
from stages.models.transformer import load_tokenizer

_HEAD_COUNT = 8
_SHORT_SIDE, _LONG_SIDE = 800, 1333
_MAX_TOKENS = 255


class _Layer(nn.Module):
    """Post-norm. Positions are added to queries and keys, and never to values."""

    def __init__(self, width: int, hidden_size: int, norm_indices: Sequence[int]) -> None:
        super().__init__()
        self.self_attn = nn.MultiheadAttention(width, _HEAD_COUNT, batch_first=True)
        self.linear1, self.linear2 = nn.Linear(width, hidden_size), nn.Linear(hidden_size, width)
        for index in norm_indices:
            self.add_module(f"norm{index}", nn.LayerNorm(width))

    def apply_norm(self, index: int, x: Tensor) -> Any:
        return self.get_submodule(f"norm{index}")(x)

    def apply_self_attention(self, x: Tensor, positions: Tensor) -> Any:
        with_positions = x + positions
        return self.apply_norm(
            1, x + self.self_attn(with_positions, with_positions, x, need_weights=False)[0]
        )

    def apply_feed_forward(self, x: Tensor) -> Any:
        return x + self.linear2(self.linear1(x).relu())


class _EncoderLayer(_Layer):
    def __init__(self, width: int, hidden_size: int) -> None:
        super().__init__(width, hidden_size, norm_indices=(1, 2))

    def forward(self, x: Tensor, positions: Tensor) -> Any:
        return self.apply_norm(2, self.apply_feed_forward(self.apply_self_attention(x, positions)))


class _DecoderLayer(_Layer):
    def __init__(self, width: int, hidden_size: int) -> None:
        super().__init__(width, hidden_size, norm_indices=(1, 3, 4))
        self.cross_attn_image = nn.MultiheadAttention(width, _HEAD_COUNT, batch_first=True)

    def forward(self, y: Tensor, queries: Tensor, memory: Tensor, positions: Tensor) -> Any:
        y = self.apply_self_attention(y, queries)
        attended = self.cross_attn_image(
            y + queries, memory + positions, memory, need_weights=False
        )[0]
        return self.apply_norm(4, self.apply_feed_forward(self.apply_norm(3, y + attended)))


class Mdetr(nn.Module):
    """The MDETR network, whose dimensions are inferred from a checkpoint's `tensors`."""

    def __init__(self, tensors: StateDict) -> None:
        super().__init__()
        query_count, width = tensors["query_embed.weight"].shape
        hidden_size = len(tensors["transformer.encoder.layers.0.linear1.weight"])
        body, text_encoder = ResNet(tensors, "backbone.0.body."), _build_roberta(tensors)

        def build_layers(name: str, layer: Any) -> nn.ModuleList:
            count = count_layers(tensors, f"transformer.{name}.layers.")
            return nn.ModuleList(layer(width, hidden_size) for _ in range(count))

        self.backbone: Any = nn.ModuleList([_group_modules(body=body)])
        self.input_proj = nn.Conv2d(body.channels, width, 1)
        self.query_embed = nn.Embedding(query_count, width)
        self.transformer = _group_modules(
            text_encoder=text_encoder,
            resizer=_group_modules(
                fc=nn.Linear(text_encoder.config.hidden_size, width),
                layer_norm=nn.LayerNorm(width, eps=1e-12),
            ),
            encoder=_group_modules(layers=build_layers("encoder", _EncoderLayer)),
            decoder=_group_modules(
                layers=build_layers("decoder", _DecoderLayer), norm=nn.LayerNorm(width)
            ),
        )
        self.class_embed = nn.Linear(width, _MAX_TOKENS + 1)
        self.bbox_embed = _group_modules(
            layers=nn.ModuleList(nn.Linear(width, n) for n in (width, width, 4))
        )

    def encode_image(self, pixels: Tensor) -> Any:
        """Map (n, 3, height, width) pixels to (n, d, rows, columns) features."""
        return self.input_proj(self.backbone[0].body(pixels))

    def encode_text(self, token_ids: Tensor) -> Any:
        """Map (tokens,) ids to (tokens, d) features."""
        resizer = self.transformer.resizer
        hidden = self.transformer.text_encoder(token_ids[None]).last_hidden_state[0]
        return resizer.layer_norm(resizer.fc(hidden))

    def encode_multimodal(self, image: Tensor, text: Tensor) -> tuple[Tensor, Tensor]:
        """Return the encoder memory (n, cells + tokens, d) and its position encodings."""
        positions = torch.cat(
            [_encode_cell_positions(*image.shape[1:]).to(text), torch.zeros_like(text)]
        )
        memory = torch.cat([image.flatten(2).transpose(1, 2), text.expand(len(image), -1, -1)], 1)
        for layer in self.transformer.encoder.layers:
            memory = layer(memory, positions)
        return memory, positions

    def predict(self, memory: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
        """Return token logits (n, queries, 256), and box centers and sizes (n, queries, 4)."""
        queries = self.query_embed.weight.expand(len(memory), -1, -1)
        y = torch.zeros_like(queries)
        for layer in self.transformer.decoder.layers:
            y = layer(y, queries, memory, positions)
        y = self.transformer.decoder.norm(y)
        first, second, last = self.bbox_embed.layers
        return self.class_embed(y), last(second(first(y).relu()).relu()).sigmoid()


@lru_cache(maxsize=1)  # cameras with different rules share one network
def load_mdetr(checkpoint: Path) -> Mdetr:
    """Return the network in `checkpoint`, with its batch norms folded."""
    network = load_network(checkpoint, "MDETR with a ResNet", Mdetr)
    fold_batch_norms(network.backbone)
    return network


class MdetrDetector:
    """Runs each rule as a separate caption, so its result does not depend on the other rules."""

    def __init__(
        self, checkpoint: Path, rules: Sequence[str], side: int, hardware: Hardware
    ) -> None:
        device = hardware.get_torch_device()
        self._network = load_mdetr(checkpoint).to(device)
        self._normalize = PixelNormalizer(*IMAGENET_MEAN_STD, device, torch.float32)
        self.precision = "float32"
        self._side = side or _SHORT_SIDE
        files = ["config.json", "tokenizer*.json", "vocab.json", "merges.txt"]
        tokenizer = load_tokenizer(download_hub_files("FacebookAI/roberta-base", files))
        captions = tokenizer(list(rules), truncation=True, max_length=_MAX_TOKENS)["input_ids"]
        self._texts = [
            self._network.encode_text(torch.tensor(ids, device=device)) for ids in captions
        ]

    def get_input_size(self, width: int, height: int) -> Size:
        """Return the size to which frames are resized, by the upstream resizing rule."""
        short_side, long_side = sorted((width, height))
        max_long_side = self._side * _LONG_SIDE / _SHORT_SIDE
        side = (
            round(max_long_side * short_side / long_side)
            if self._side * long_side / short_side > max_long_side
            else self._side
        )
        return (
            (side * long_side // short_side, side)
            if width >= height
            else (side, side * long_side // short_side)
        )

    @torch.inference_mode()
    def extract_features(self, rgb: NDArray[np.uint8]) -> ArrayRows:
        """Return each rule's highest confidence (n, rules) and its box (n, rules, 4)."""
        confidences = np.empty((len(rgb), len(self._texts)), np.float32)
        boxes = np.empty((*confidences.shape, 4), np.float32)
        for frame_index in range(len(rgb)):
            image = self._network.encode_image(self._normalize(rgb[frame_index : frame_index + 1]))
            for rule_index, text in enumerate(self._texts):
                logits, predicted_boxes = self._network.predict(
                    *self._network.encode_multimodal(image, text)
                )
                confidence, best_query = (1 - logits[0].softmax(dim=1)[:, -1]).max(dim=0)
                confidences[frame_index, rule_index] = confidence.item()
                boxes[frame_index, rule_index] = convert_to_corners(
                    to_numpy(predicted_boxes[0, best_query])
                )
        return {"frame_confidence": confidences, "frame_box": boxes}


def _group_modules(**modules: nn.Module) -> Any:
    return nn.ModuleDict(modules)


def _build_roberta(tensors: StateDict) -> Any:
    prefix = "transformer.text_encoder."
    vocabulary_size, width = tensors[f"{prefix}embeddings.word_embeddings.weight"].shape
    sizes: dict[str, Any] = {
        "vocab_size": vocabulary_size,
        "hidden_size": width,
        "num_attention_heads": max(1, width // 64),
        "num_hidden_layers": count_layers(tensors, f"{prefix}encoder.layer."),
        "intermediate_size": len(tensors[f"{prefix}encoder.layer.0.intermediate.dense.weight"]),
        "max_position_embeddings": 514,
        "type_vocab_size": 1,
        "layer_norm_eps": 1e-5,
    }
    return RobertaModel(RobertaConfig(**sizes), add_pooling_layer=False)


def _encode_cell_positions(width: int, rows: int, columns: int) -> Tensor:
    """Return (rows · columns, width) sinusoidal encodings of the row, then of the column."""
    wavelengths = 10_000 ** (torch.arange(width // 4) / (width // 4))

    def encode_axis(count: int) -> Tensor:
        angles = (2 * math.pi * torch.arange(1, count + 1) / (count + 1e-6))[:, None] / wavelengths
        return torch.stack([angles.sin(), angles.cos()], dim=2).flatten(1)

    return torch.cat(
        [encode_axis(rows).repeat_interleave(columns, 0), encode_axis(columns).repeat(rows, 1)], 1
    )
