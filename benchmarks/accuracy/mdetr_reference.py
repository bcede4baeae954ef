"""nightsift's MDETR against outputs of the upstream code, with the same synthetic weights."""

import runpy
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

from benchmarks.support.arguments import add_data_directory
from stages.core.weights import download_hub_files
from stages.models.mdetr import load_mdetr
from stages.models.transformer import load_tokenizer

_TOLERANCE = 1e-4

add_arguments = add_data_directory


@torch.inference_mode()
def run_benchmark(arguments):
    """Print each output's absolute error. Exit with status 1 if one exceeds the tolerance."""
    directory = arguments.data_directory / "mdetr"
    expected = np.load(directory / "expected.npz")
    tokenizer = load_tokenizer(download_hub_files("FacebookAI/roberta-base", ["*.json", "*.txt"]))
    with tempfile.TemporaryDirectory() as temporary_directory:
        checkpoint_path = Path(temporary_directory, "mdetr.pth")
        weights = runpy.run_path(str(directory / "fill_weights.py"))["fill_weights"]()
        torch.save({"model": weights, "model_ema": None}, checkpoint_path)
        network = load_mdetr(checkpoint_path)
    max_error = 0.0
    for case in "ab":
        token_ids = tokenizer(str(expected[f"{case}_caption"]))["input_ids"]
        assert token_ids == expected[f"{case}_token_ids"].tolist()
        image = network.encode_image(torch.from_numpy(expected[f"{case}_image"]).float()[None])
        text = network.encode_text(torch.tensor(token_ids))
        memory, positions = network.encode_multimodal(image, text)
        logits, boxes = network.predict(memory, positions)
        actual = {
            "image_features": image[0],
            "text_features": text,
            "memory": memory[0],
            "pred_logits": logits[0],
            "pred_boxes": boxes[0],
        }
        for name, values in actual.items():
            error = np.abs(values.numpy() - expected[f"{case}_{name}"]).max()
            print(f"{case}_{name}: {error:.1e}")
            max_error = max(max_error, error)
    print(f"worst absolute error {max_error:.1e}, tolerance {_TOLERANCE:.0e}")
    sys.exit(int(max_error > _TOLERANCE))
