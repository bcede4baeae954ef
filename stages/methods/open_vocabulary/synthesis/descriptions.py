"""Scene descriptions of a class, from a local language model or an OpenAI-compatible endpoint."""

import json
import os
from collections.abc import Callable
from http.client import HTTPException
from pathlib import Path
from urllib.request import Request, urlopen

from stages.core.device import Hardware
from storage.errors import NightsiftError, UsageError, format_error

TextGenerator = Callable[[str, int], str]  # (prompt, seed) -> completion

_PROMPT = (
    "Describe in one short sentence what a security camera {location} shows during this: "
    "{class_name}. Say only what can be seen."
)
_LOCATIONS = (
    *("on a street", "in a shop", "in a car park", "in a corridor", "at a station"),
    *("in a park", "in a bar", "at a road junction", "in a warehouse", "outside a house at night"),
)
_MAX_NEW_TOKENS = 60
_TIMEOUT_S = 300


def describe_scene(generate_text: TextGenerator, class_name: str, index: int, seed: int) -> str:
    """Return description number `index` of a class.

    Each has a separate prompt and location, since small models repeat themselves within a list.
    """
    prompt = _PROMPT.format(class_name=class_name, location=_LOCATIONS[index % len(_LOCATIONS)])
    if not (description := " ".join(generate_text(prompt, seed + index).split())):
        raise NightsiftError(f"synthesis.language_model returned no text for class '{class_name}'")
    return description


def create_endpoint_generator(endpoint: str, model: str) -> TextGenerator:
    """Return a generator that calls the chat completions API at `endpoint`."""

    def generate_text(prompt: str, seed: int) -> str:
        messages = [{"role": "user", "content": prompt}]
        body = json.dumps({"model": model, "messages": messages, "seed": seed}).encode()
        request = Request(
            f"{endpoint}/chat/completions", body, {"Content-Type": "application/json"}
        )
        if key := os.environ.get("NIGHTSIFT_LLM_KEY", "").strip():
            request.add_unredirected_header("Authorization", f"Bearer {key}")
        try:
            with urlopen(request, timeout=_TIMEOUT_S) as response:
                return str(json.load(response)["choices"][0]["message"]["content"] or "")
        except (OSError, HTTPException) as error:
            raise NightsiftError(f"synthesis.endpoint failed: {format_error(error)}") from error
        except (ValueError, LookupError, TypeError) as error:
            raise UsageError("synthesis.endpoint returned no OpenAI chat completion") from error

    return generate_text


def load_local_generator(model_directory: Path, hardware: Hardware) -> TextGenerator:
    """Return a generator that samples from a causal or sequence-to-sequence transformers model."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM

    from stages.models.transformer import load_pretrained, load_tokenizer
    from stages.training.torch_state import seed_generators

    device = hardware.get_torch_device()
    torch.set_num_threads(hardware.model_threads)
    is_seq2seq = AutoConfig.from_pretrained(model_directory).is_encoder_decoder
    model_class = AutoModelForSeq2SeqLM if is_seq2seq else AutoModelForCausalLM
    model = load_pretrained(model_directory, model_class).to(device)
    tokenizer = load_tokenizer(model_directory)

    def generate_text(prompt: str, seed: int) -> str:
        if tokenizer.chat_template:
            messages = [{"role": "user", "content": prompt}]
            inputs = tokenizer.apply_chat_template(
                messages, add_generation_prompt=True, return_tensors="pt"
            )
        else:
            inputs = tokenizer(prompt, return_tensors="pt")
        seed_generators(seed, device)
        [tokens] = model.generate(
            **inputs.to(device), do_sample=True, min_new_tokens=8, max_new_tokens=_MAX_NEW_TOKENS
        )
        completion = tokens if is_seq2seq else tokens[inputs["input_ids"].shape[1] :]
        return str(tokenizer.decode(completion, skip_special_tokens=True))

    return generate_text
