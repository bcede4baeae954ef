"""Renders a description to an image or a clip with a diffusers pipeline."""

from collections.abc import Callable, Mapping
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from stages.core.device import Hardware
from stages.video.images import RgbImage
from storage.errors import UsageError, format_error

Renderer = Callable[[str, int], list[RgbImage]]  # (description, seed) -> frames


def require_diffusers() -> None:
    """Raise UsageError if the optional diffusers package is not installed."""
    if not find_spec("diffusers"):
        raise UsageError(
            "synthesis.generator needs diffusers: install nightsift's `synthesis` extra"
        )


def load_renderer(reference: str, options: Mapping[str, Any], hardware: Hardware) -> Renderer:
    """Return a renderer that calls the pipeline at `reference` with `options`."""
    import torch

    diffusers: Any = import_module("diffusers")  # optional, so hidden from the type checker

    device = hardware.get_torch_device()
    dtype = torch.float16 if device.type == "cuda" else torch.float32
    try:
        pipeline = diffusers.DiffusionPipeline.from_pretrained(
            reference, dtype=dtype, use_safetensors=True
        ).to(device)
    except (OSError, ValueError) as error:
        raise UsageError(
            f"cannot load synthesis.generator '{reference}': {format_error(error)}"
        ) from error
    pipeline.set_progress_bar_config(disable=True)

    def render_description(description: str, seed: int) -> list[RgbImage]:
        torch.set_num_threads(hardware.model_threads)
        try:
            output = pipeline(
                prompt=f"Security camera footage. {description}",
                generator=torch.Generator().manual_seed(seed),
                **{**options, "output_type": "np"},
            )
        except (TypeError, ValueError) as error:
            raise UsageError(
                f"the pipeline rejected synthesis.generator_options: {format_error(error)}"
            ) from error
        frames = output.frames[0] if hasattr(output, "frames") else output.images[:1]
        return list(np.rint(np.asarray(frames) * 255).astype(np.uint8))

    return render_description
