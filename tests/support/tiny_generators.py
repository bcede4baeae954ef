"""A language model and a Stable Diffusion pipeline, small and with seeded random weights."""

import torch
import transformers
from tiny_models import TEXT_CONFIG, write_tokenizer

TOKEN_CONFIG = {"vocab_size": 259, "eos_token_id": 257, "pad_token_id": 257}
LANGUAGE_MODEL_CONFIGS = {
    "t5": {"d_model": 8, "d_ff": 8, "d_kv": 4, "num_layers": 1, "decoder_start_token_id": 256},
    "gpt2": {"n_embd": 8, "n_layer": 1, "n_head": 1, "bos_token_id": 256},
}


def write_language_model(directory, model_type):
    """Write a "t5" or "gpt2" model, and return `directory`. The latter has a chat template."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(
        model_type, **TOKEN_CONFIG, **LANGUAGE_MODEL_CONFIGS[model_type]
    )
    is_chat = model_type == "gpt2"
    model_class = (
        transformers.AutoModelForCausalLM if is_chat else transformers.AutoModelForSeq2SeqLM
    )
    model_class.from_config(config).save_pretrained(directory)
    write_tokenizer(directory)
    if is_chat:
        (directory / "chat_template.jinja").write_text("{{ messages[0].content }} Answer:")
    return directory


def write_generator(directory):
    """Write a text-to-image pipeline below `directory`, and return its path."""
    import diffusers

    torch.manual_seed(0)
    write_tokenizer(directory)
    block_config = {"block_out_channels": (8,), "norm_num_groups": 4, "layers_per_block": 1}
    diffusers.StableDiffusionPipeline(
        vae=diffusers.AutoencoderKL(**block_config),
        text_encoder=transformers.CLIPTextModel(transformers.CLIPTextConfig(**TEXT_CONFIG)),
        tokenizer=transformers.AutoTokenizer.from_pretrained(directory, model_max_length=77),
        unet=diffusers.UNet2DConditionModel(
            **block_config,
            sample_size=16,
            down_block_types=("CrossAttnDownBlock2D",),
            up_block_types=("CrossAttnUpBlock2D",),
            cross_attention_dim=32,
            attention_head_dim=2,
        ),
        scheduler=diffusers.DDIMScheduler(steps_offset=1, clip_sample=False),
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    ).save_pretrained(directory / "pipeline")
    return directory / "pipeline"
