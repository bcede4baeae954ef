"""OWL-ViT. Its image features do not depend on the text, so they also serve rules added later."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import elu, normalize
from transformers import OwlViTForObjectDetection

from stages.core.arrays import ArrayRows
from stages.core.device import Hardware
from stages.core.types import Size
from stages.models.boxes import convert_to_corners
from stages.models.cell_packing import pack_cells
from stages.models.preprocessing import PixelNormalizer, to_numpy
from stages.models.transformer import (
    load_pretrained,
    load_tokenizer,
    optimize_vision_encoder,
    pack_linears,
)
from storage.errors import UsageError

_DEFAULT_SIDE = 480
_TEMPLATE = "a photo of a {}"
# Generic object classes that select the cells to keep. A change requires a new stage version.
_VOCABULARY = (
    "person, child, face, hand, foot, clothing, hat, shoe, bag, luggage, box, bottle, container, "
    "vehicle, wheel, boat, aircraft, machine, tool, weapon, pole, device, screen, furniture, "
    "chair, door, window, sign, light, barrier, animal, bird, plant, food, toy, ball, "
    "sports equipment, musical instrument, rubbish, paper, cable, flame, cloud, puddle, object"
)
VOCABULARY = _VOCABULARY.split(", ")


@dataclass(frozen=True)
class CellPredictions:
    """The predictions for every cell of n frames."""

    embedding: torch.Tensor  # (n, cells, d), unit
    shift: torch.Tensor  # (n, cells)
    scale: torch.Tensor  # (n, cells)
    box: torch.Tensor  # (n, cells, 4): center and size

    def compute_logits(self, queries: torch.Tensor) -> torch.Tensor:
        """Return the (n, cells, queries) logits for unit `queries` (queries, d)."""
        return (self.embedding @ queries.T + self.shift[..., None]) * self.scale[..., None]


class OwlVit:
    """A detector that keeps the `kept_cells` cells of each frame most likely to be objects."""

    def __init__(self, directory: Path, side: int, kept_cells: int, hardware: Hardware) -> None:
        device, dtype = hardware.get_torch_device(), hardware.get_torch_dtype()
        model = self._model = _load_model(directory)
        self._vocabulary = _embed_phrases(model, load_tokenizer(directory), VOCABULARY).to(device)
        del model.owlvit.text_model
        self.precision = hardware.get_precision(is_quantizable=True)
        optimize_vision_encoder(model.owlvit.vision_model, hardware)
        for head in (model.class_head, model.box_head):
            pack_linears(head, device, torch.float32)  # bf16 is too imprecise for the boxes
        model.to(device)
        self._normalize = PixelNormalizer.from_directory(directory, device, dtype)
        self._patch_size: int = model.config.vision_config.patch_size
        self._cell_count = max(1, (side or _DEFAULT_SIDE) / self._patch_size) ** 2
        self._kept_cells = kept_cells

    def get_input_size(self, width: int, height: int) -> Size:
        """Return a size that is a multiple of the patch size, near the frame's aspect ratio."""
        rows = max(1, round(math.sqrt(self._cell_count * height / width)))
        return max(1, round(self._cell_count / rows)) * self._patch_size, rows * self._patch_size

    @torch.inference_mode()
    def predict_cells(self, rgb: NDArray[np.uint8]) -> CellPredictions:
        """Return the predictions for every cell of `rgb` (n, height, width, 3)."""
        model, encoder = self._model, self._model.owlvit.vision_model
        hidden = encoder(self._normalize(rgb), interpolate_pos_encoding=True).last_hidden_state
        hidden = encoder.post_layernorm(hidden).float()
        features = model.layer_norm(hidden[:, 1:] * hidden[:, :1])
        grid = features.unflatten(1, (rgb.shape[1] // self._patch_size, -1))
        head = model.class_head
        return CellPredictions(
            normalize(head.dense0(features), dim=-1),
            head.logit_shift(features)[..., 0],
            elu(head.logit_scale(features))[..., 0] + 1,
            model.box_predictor(features, grid, interpolate_pos_encoding=True),
        )

    @torch.inference_mode()
    def extract_features(self, rgb: NDArray[np.uint8]) -> ArrayRows:
        """Return the quantized top cells of each frame of `rgb` (n, height, width, 3)."""
        return self.select_top_cells(self.predict_cells(rgb))

    def select_top_cells(self, cells: CellPredictions) -> ArrayRows:
        """Return the cells that best match `VOCABULARY`, quantized by `pack_cells`."""
        logits = cells.compute_logits(self._vocabulary)
        # The softmax is per class, so a crowd cannot displace one small object of another class.
        votes = logits.softmax(dim=1).amax(dim=2)
        cell_indices = votes.topk(min(self._kept_cells, votes.shape[1])).indices
        # Pad with the last cell, so that the count does not depend on the frame size.
        cell_indices = cell_indices[
            :, torch.arange(self._kept_cells).clamp(max=cell_indices.shape[1] - 1)
        ]
        frame_indices = torch.arange(len(cell_indices), device=cell_indices.device)[:, None]
        embedding, shift, scale, box = (
            to_numpy(values[frame_indices, cell_indices])
            for values in (cells.embedding, cells.shift, cells.scale, cells.box)
        )
        return pack_cells(embedding, shift, scale, convert_to_corners(box))


def embed_queries(directory: Path, rules: Sequence[str]) -> NDArray[np.float32]:
    """Return the (rules, d) unit embeddings of `rules`.

    Each is computed separately, so that no rule affects the rounding of another.
    """
    model, tokenizer = _load_model(directory), load_tokenizer(directory)
    return np.concatenate([to_numpy(_embed_phrases(model, tokenizer, [rule])) for rule in rules])


def _load_model(directory: Path) -> Any:
    config = directory / "config.json"
    if not config.exists() or json.loads(config.read_bytes()).get("model_type") != "owlvit":
        raise UsageError(
            f"detector.model: {directory} is neither an OWL-ViT directory "
            "nor an MDETR checkpoint (.pth)"
        )
    model = load_pretrained(directory, OwlViTForObjectDetection)
    pack_linears(model.owlvit.text_model, torch.device("cpu"), torch.float32)
    return model


@torch.inference_mode()
def _embed_phrases(model: Any, tokenizer: Any, phrases: Sequence[str]) -> torch.Tensor:
    tokens = tokenizer(
        [_TEMPLATE.format(phrase.lower()) for phrase in phrases],
        padding=True,
        truncation=True,
        max_length=model.config.text_config.max_position_embeddings,
        return_tensors="pt",
    )
    return normalize(model.owlvit.get_text_features(tokens["input_ids"]).pooler_output, dim=-1)
