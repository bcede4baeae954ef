"""Image-text models of the CLIP family, run through transformers."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from stages.core.device import Hardware
from stages.core.types import View, sample_uniform_indices
from stages.models.preprocessing import PixelNormalizer, to_numpy
from stages.models.transformer import (
    extract_patches,
    load_pretrained,
    load_tokenizer,
    optimize_vision_encoder,
    pack_linears,
)

Vectors = NDArray[np.float32]

_TEXT_BATCH_SIZE = 32


@lru_cache(1)
def _load_text_encoder(directory: Path) -> tuple[Any, Any]:
    model = load_pretrained(directory)
    pack_linears(model.text_model, torch.device("cpu"), torch.float32)
    return model, load_tokenizer(directory)


class ClipBackbone:
    """Embeds frames independently. A snippet's embedding is the mean over its frames."""

    text_padding = "longest"
    pools_first_token = True

    def __init__(self, directory: Path, hardware: Hardware) -> None:
        self._device, self._dtype = hardware.get_torch_device(), hardware.get_torch_dtype()
        self._model = load_pretrained(directory)
        del self._model.text_model
        self.view = self._build_view(self._model.config.vision_config)
        self._normalize = PixelNormalizer.from_directory(directory, self._device, self._dtype)
        self.precision = hardware.get_precision(is_quantizable=True)
        optimize_vision_encoder(self._model.vision_model, hardware, self.pools_first_token)
        self._model.to(self._device, self._dtype)

    @torch.inference_mode()
    def embed(self, snippets: Sequence[NDArray[np.uint8]]) -> list[tuple[Vectors, Vectors]]:
        """Return the snippet embedding (d,) and frame embeddings (n, d) of each snippet."""
        frames = to_numpy(self._embed_frames(self._normalize(np.concatenate(snippets))))
        ends = np.cumsum([len(snippet) for snippet in snippets])
        return [
            (frame_vectors.mean(axis=0), frame_vectors)
            for frame_vectors in np.split(frames, ends[:-1])
        ]

    @classmethod
    @torch.inference_mode()
    def embed_phrases(cls, directory: Path, phrases: Sequence[str]) -> Vectors:
        """Return (phrases, d) text embeddings, in float32 on the CPU so that all workers agree."""
        model, tokenizer = _load_text_encoder(directory)
        vectors = []
        for start in range(0, len(phrases), _TEXT_BATCH_SIZE):
            token_ids = tokenizer(
                [phrase.lower() for phrase in phrases[start : start + _TEXT_BATCH_SIZE]],
                padding=cls.text_padding,
                truncation=True,
                max_length=model.config.text_config.max_position_embeddings,
                return_tensors="pt",
            )["input_ids"]
            # No mask: CLIP's attention is causal, and SigLIP was trained to attend to padding.
            vectors.append(model.get_text_features(input_ids=token_ids).pooler_output)
        return to_numpy(torch.cat(vectors))

    def _build_view(self, config: Any) -> View:
        return View((config.image_size, config.image_size))

    def _embed_frames(self, pixels: torch.Tensor) -> Any:
        return self._model.get_image_features(pixel_values=pixels).pooler_output


class XClipBackbone(ClipBackbone):
    """X-CLIP, whose frames attend to each other in groups of a fixed size."""

    def _build_view(self, config: Any) -> View:
        return View((config.image_size, config.image_size), config.num_frames)

    @torch.inference_mode()
    def embed(self, snippets: Sequence[NDArray[np.uint8]]) -> list[tuple[Vectors, Vectors]]:
        """Resample each snippet to the group size; return its embedding and its frames'."""
        frame_count = self._model.config.vision_config.num_frames
        frame_indices = [sample_uniform_indices(len(snippet), frame_count) for snippet in snippets]
        rgb = np.concatenate(
            [snippet[indices] for snippet, indices in zip(snippets, frame_indices, strict=True)]
        )
        pooled = self._model.vision_model(pixel_values=self._normalize(rgb)).pooler_output
        frames = self._model.visual_projection(pooled).view(len(snippets), frame_count, -1)
        snippet_vectors = self._model.mit(frames).pooler_output
        return [
            (snippet_vector, frame_vectors[np.unique(indices, return_index=True)[1]])
            for snippet_vector, frame_vectors, indices in zip(
                to_numpy(snippet_vectors), to_numpy(frames), frame_indices, strict=True
            )
        ]


class SiglipBackbone(ClipBackbone):
    """SigLIP, which pads text to a fixed length and pools over all image tokens."""

    text_padding = "max_length"
    pools_first_token = False


class NaFlexSiglipBackbone(SiglipBackbone):
    """SigLIP 2's NaFlex models, whose input is a sequence of patches instead of an image."""

    def _build_view(self, config: Any) -> View:
        side = int(config.num_patches**0.5) * config.patch_size
        return View((side, side))

    def _embed_frames(self, pixels: torch.Tensor) -> Any:
        grid = extract_patches(pixels, self._model.config.vision_config.patch_size)
        patches = grid.flatten(1, 2)
        return self._model.get_image_features(
            pixel_values=patches,
            pixel_attention_mask=patches.new_ones(patches.shape[:2], dtype=torch.long),
            spatial_shapes=torch.tensor([grid.shape[1:3]] * len(grid)),
        ).pooler_output
