"""Loading of model directories in the format that the pinned transformers saves."""

import huggingface_hub
import numpy as np
import pytest
import torch
import transformers
from huggingface_hub.utils import filter_repo_objects
from tiny_models import write_tokenizer

from stages.core.weights import Weights
from stages.models.preprocessing import PixelNormalizer
from stages.models.transformer import load_tokenizer
from storage.errors import UsageError


@pytest.mark.parametrize(
    ("processor", "image_processor"),
    [("CLIP", "CLIP"), ("XCLIP", "VideoMAE"), ("OwlViT", "OwlViT"), ("Siglip", "Siglip")],
)
def test_normalization_is_read_from_saved_processor(tmp_path, processor, image_processor):
    write_tokenizer(tmp_path)
    image_config = getattr(transformers, f"{image_processor}ImageProcessorPil")(
        image_mean=[0.5, 0.4, 0.2], image_std=[0.5, 0.2, 0.1]
    )
    processor_class = getattr(transformers, f"{processor}Processor")
    processor_class(image_config, load_tokenizer(tmp_path)).save_pretrained(tmp_path)
    assert not (tmp_path / "preprocessor_config.json").exists()
    normalize = PixelNormalizer.from_directory(tmp_path, torch.device("cpu"), torch.float32)
    white = np.full((1, 1, 1, 3), 255, np.uint8)
    assert normalize(white).flatten().tolist() == pytest.approx([1, 3, 8])


def test_missing_processor_raises_usage_error(tmp_path):
    with pytest.raises(UsageError, match=r"has no processor_config\.json"):
        PixelNormalizer.from_directory(tmp_path, torch.device("cpu"), torch.float32)


def test_chat_template_is_downloaded(tmp_path, monkeypatch):
    repository, snapshot = tmp_path / "repository", tmp_path / "snapshot"
    write_tokenizer(repository)
    tokenizer = load_tokenizer(repository)
    tokenizer.chat_template = "{{ messages[0].content }}"
    tokenizer.save_pretrained(repository)
    (repository / "model.safetensors").touch()

    def download_snapshot(source, revision, allow_patterns):
        snapshot.mkdir()
        names = [path.name for path in repository.iterdir()]
        for name in filter_repo_objects(names, allow_patterns=allow_patterns):
            (snapshot / name).symlink_to(repository / name)
        return snapshot

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download_snapshot)
    directory = Weights("owner/model", "0" * 40).resolve_path()
    assert load_tokenizer(directory).chat_template == tokenizer.chat_template
