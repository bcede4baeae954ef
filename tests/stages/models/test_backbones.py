import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from tiny_models import BACKBONE_CONFIGS, write_model

from stages.core.device import Hardware
from stages.core.math import l2_normalize
from stages.core.weights import resolve_weights
from stages.features.embeddings import EmbeddingSettings
from stages.models.backbones import embed_phrases, load_backbone
from stages.video.demo import write_demo
from stages.video.reader import VideoReader
from stages.video.sampling import SamplingSettings
from storage.errors import UsageError


def compute_reference_embeddings(directory, rgb):
    """Return the snippet and frame embeddings from unmodified transformers, in float32."""
    model = transformers.AutoModel.from_pretrained(directory).eval()
    processor = json.loads((directory / "preprocessor_config.json").read_text())
    pixels = torch.tensor((rgb / 255 - processor["image_mean"]) / processor["image_std"]).float()
    with torch.inference_mode():
        if model.config.model_type == "siglip2":
            patches = pixels.view(-1, 4, 8, 4, 8, 3).transpose(2, 3).reshape(len(rgb), 16, -1)
            mask, shapes = torch.ones(len(rgb), 16), torch.full((len(rgb), 2), 4)
            frames = model.get_image_features(patches, mask, shapes).pooler_output
            return frames.mean(0).numpy(), frames.numpy()
        pixels = pixels.permute(0, 3, 1, 2)
        if model.config.model_type == "xclip":
            frames = model.visual_projection(model.vision_model(pixels).pooler_output)
            return model.get_video_features(pixels[None]).pooler_output[0].numpy(), frames.numpy()
        frames = model.get_image_features(pixels).pooler_output
        return frames.mean(0).numpy(), frames.numpy()


def compute_min_cosine(actual, expected):
    return min(
        (l2_normalize(a) * l2_normalize(b)).sum(-1).min()
        for a, b in zip(actual, expected, strict=True)
    )


@pytest.mark.parametrize("model_type", BACKBONE_CONFIGS)
@pytest.mark.parametrize(("precision", "min_cosine"), [("float32", 0.99999), ("auto", 0.995)])
def test_backbone_matches_transformers(tmp_path, model_type, precision, min_cosine):
    weights = resolve_weights(str(write_model(tmp_path, model_type)), {})
    backbone = load_backbone(weights, Hardware(precision=precision))
    rgb = np.random.default_rng(0).integers(0, 256, (11, 32, 32, 3), np.uint8)
    full_snippet, short_snippet = backbone.embed([rgb[:8], rgb[8:]])
    assert (
        compute_min_cosine(full_snippet, compute_reference_embeddings(tmp_path, rgb[:8]))
        > min_cosine
    )
    assert short_snippet[1].shape == (3, len(full_snippet[0]))
    phrases = embed_phrases(weights, ["a fire", "a much longer phrase"])
    assert phrases.shape == (2, len(full_snippet[0]))
    assert np.allclose(phrases[0], embed_phrases(weights, ["A fire"])[0], atol=1e-5)
    assert not np.allclose(phrases[0], phrases[1], atol=1e-3)


def test_layers_without_onednn_match_transformers(tiny_xclip, monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: False)
    backbone = load_backbone(resolve_weights(str(tiny_xclip), {}), Hardware(precision="bf16"))
    rgb = np.random.default_rng(0).integers(0, 256, (8, 32, 32, 3), np.uint8)
    assert (
        compute_min_cosine(backbone.embed([rgb])[0], compute_reference_embeddings(tiny_xclip, rgb))
        > 0.995
    )


@pytest.mark.slow
def test_default_backbone_is_close_to_float32(tmp_path):
    weights = resolve_weights(EmbeddingSettings().backbone, {})
    backbone = load_backbone(weights, Hardware())
    write_demo(tmp_path)
    with (tmp_path / "yard/2026-03-02_02-30-00.mp4").open("rb") as file:
        snippets = list(VideoReader(file).iter_snippets(SamplingSettings(), [backbone.view]))
    for snippet in (snippets[0], snippets[5]):
        rgb = snippet.views[backbone.view].rgb
        expected = compute_reference_embeddings(weights.resolve_path(), rgb)
        assert compute_min_cosine(backbone.embed([rgb])[0], expected) > 0.99


def test_incomplete_model_raises_usage_error(tmp_path, tiny_clip):
    directory = shutil.copytree(tiny_clip, tmp_path / "model")
    weights = resolve_weights(str(directory), {})
    for path in directory.glob("tokenizer*"):
        path.unlink()
    with pytest.raises(UsageError, match="no tokenizer"):
        embed_phrases(weights, ["fire"])
    tensors = load_file(tiny_clip / "model.safetensors")
    del tensors["visual_projection.weight"]
    save_file(tensors, directory / "model.safetensors")
    with pytest.raises(UsageError, match="lacks 1 weights"):
        load_backbone(weights, Hardware())
    with pytest.raises(UsageError, match="is not a model"):
        resolve_weights(str(tmp_path / "missing"), {})


@pytest.mark.slow
def test_planning_imports_no_heavy_library():
    code = (
        "import sys, pipeline.operations.update, pipeline.operations.dry_run; print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "stages.registry" in modules
    assert not {"torch", "av", "transformers", "prefect", "dask", "h5py"} & set(modules)
