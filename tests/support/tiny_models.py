"""Small models of the real architectures, with seeded random weights."""

import argparse
import json
from pathlib import PosixPath

import torch
import transformers
from safetensors.torch import save_file
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from stages.models.i3d import build_i3d
from stages.models.mdetr import Mdetr
from stages.models.resnet import ResNet

LAYER_CONFIG = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
}
TEXT_CONFIG = {
    **LAYER_CONFIG,
    "vocab_size": 270,
    "bos_token_id": 256,
    "eos_token_id": 257,
    "pad_token_id": 257,
}
VISION_CONFIG = {**LAYER_CONFIG, "image_size": 32, "patch_size": 8}
MIT_CONFIG = {"mit_hidden_size": 16, "mit_intermediate_size": 32, "mit_num_attention_heads": 2}
BACKBONE_CONFIGS = {
    "xclip": {"vision_config": VISION_CONFIG | MIT_CONFIG, "projection_dim": 16},
    "clip": {"vision_config": VISION_CONFIG, "projection_dim": 16},
    "siglip": {"vision_config": VISION_CONFIG},
    "siglip2": {"vision_config": {**LAYER_CONFIG, "num_patches": 16, "patch_size": 8}},
}


def write_model(directory, kind, seed=0):
    """Write a backbone of the model type `kind`, and return `directory`."""
    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(
        kind, text_config=TEXT_CONFIG, **BACKBONE_CONFIGS[kind]
    )
    transformers.AutoModel.from_config(config).save_pretrained(directory)
    write_preprocessor(directory)
    write_tokenizer(directory)
    return directory


def write_preprocessor(directory):
    """Write a preprocessor_config.json with a different mean and std for each channel."""
    normalization = {"image_mean": [0.5, 0.4, 0.3], "image_std": [0.2, 0.3, 0.4]}
    (directory / "preprocessor_config.json").write_text(json.dumps(normalization))


def write_tokenizer(directory):
    """Write a byte-level tokenizer without merges."""
    symbols = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "<s>", "</s>", "<unk>"]
    tokenizer = Tokenizer(models.BPE({symbol: index for index, symbol in enumerate(symbols)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel()
    tokenizer.post_processor = processors.TemplateProcessing(
        "<s> $A </s>", special_tokens=[("<s>", 256), ("</s>", 257)]
    )
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>", pad_token="</s>"
    ).save_pretrained(directory)


def write_owlvit(directory):
    """Write an OWL-ViT model, and return `directory`."""
    torch.manual_seed(0)
    config = transformers.OwlViTConfig(
        text_config=TEXT_CONFIG | {"max_position_embeddings": 64, "eos_token_id": 257},
        vision_config=VISION_CONFIG,
        projection_dim=32,
    )
    model = transformers.OwlViTForObjectDetection(config)
    for head in (model.class_head, model.box_head):
        for parameter in head.parameters():
            torch.nn.init.normal_(parameter, std=0.1)
    model.save_pretrained(directory)
    write_preprocessor(directory)
    write_tokenizer(directory)
    return directory


def make_resnet_shapes(prefix=""):
    """Return the tensors from which `ResNet` infers its dimensions."""
    blocks = {f"{prefix}layer{level}.0.conv1.weight": torch.empty(0) for level in range(1, 5)}
    return {f"{prefix}conv1.weight": torch.empty(4, 3, 7, 7), **blocks}


def write_resnet(path):
    """Write a ResNet as safetensors, and return `path`."""
    torch.manual_seed(0)
    network = ResNet(make_resnet_shapes())
    for layer in network.modules():
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight)
    save_file(network.state_dict(), path)
    return path


def write_mdetr(path):
    """Write an MDETR checkpoint in the upstream training script's format, and return `path`."""
    torch.manual_seed(0)
    text_prefix = "transformer.text_encoder."
    shapes = make_resnet_shapes("backbone.0.body.") | {
        "query_embed.weight": torch.empty(5, 32),
        "transformer.encoder.layers.0.linear1.weight": torch.empty(16, 32),
        "transformer.decoder.layers.0.linear1.weight": torch.empty(16, 32),
        f"{text_prefix}embeddings.word_embeddings.weight": torch.empty(50265, 16),
        f"{text_prefix}encoder.layer.0.intermediate.dense.weight": torch.empty(16, 16),
    }
    ema_state = Mdetr(shapes).state_dict() | {
        f"{text_prefix}embeddings.position_ids": torch.arange(514)
    }
    arguments = argparse.Namespace(output_dir=PosixPath("runs"))
    checkpoint = {"model": Mdetr(shapes).state_dict(), "model_ema": ema_state, "args": arguments}
    torch.save(checkpoint | {"optimizer": {}, "epoch": 3}, path)
    return path


def write_i3d(path):
    """Write a full-size I3D checkpoint in the upstream format, and return `path`."""
    torch.manual_seed(0)
    network = build_i3d()
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm3d):
            torch.nn.init.uniform_(layer.weight, 0.3, 0.9)
            torch.nn.init.normal_(layer.running_mean, std=0.1)
    torch.save({"model_state": network.state_dict()}, path, _use_new_zipfile_serialization=False)
    return path
