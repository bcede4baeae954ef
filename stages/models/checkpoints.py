"""Load upstream checkpoints without executing pickled code."""

import argparse
import pickle
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

import torch
from safetensors import SafetensorError
from safetensors.torch import load, load_file
from torch import nn

from storage.errors import UsageError, format_error
from storage.fs.paths import is_remote

M = TypeVar("M", bound=nn.Module)
StateDict = Mapping[str, torch.Tensor]

# Inert containers that training scripts save beside the tensors.
_SAFE_GLOBALS: list[Any] = [argparse.Namespace, (PurePosixPath, "pathlib.PosixPath")]
_STATE_DICT_KEYS = ("model_ema", "model", "model_state")


def read_tensors(path: Path) -> StateDict:
    """Return the state dict in a safetensors or PyTorch checkpoint, preferring EMA weights."""
    try:
        if path.suffix == ".safetensors":
            return load(path.read_bytes()) if is_remote(path) else load_file(path)
        with torch.serialization.safe_globals(_SAFE_GLOBALS):
            checkpoint = torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except pickle.UnpicklingError as error:
        raise UsageError(f"{path} contains non-tensor objects, and was not run") from error
    except (RuntimeError, EOFError, KeyError, IndexError, ValueError, SafetensorError) as error:
        raise UsageError(f"{path} is not a whole checkpoint: {format_error(error)}") from error
    if not isinstance(checkpoint, dict):
        raise UsageError(f"{path} contains no state dict")
    return dict(
        next((checkpoint[key] for key in _STATE_DICT_KEYS if checkpoint.get(key)), checkpoint)
    )


def load_network(path: Path, architecture: str, build: Callable[[StateDict], M]) -> M:
    """Return the network that `build` creates from the checkpoint at `path`, in eval mode.

    Raises `UsageError` if a weight is missing, so none keeps its random initialization.
    """
    tensors = read_tensors(path)
    try:
        network = build(tensors)
        required_keys = [
            key for key in network.state_dict() if not key.endswith("num_batches_tracked")
        ]
        network.load_state_dict({key: tensors[key] for key in required_keys}, strict=False)
    except KeyError as error:
        raise UsageError(
            f"{path} is not a checkpoint of {architecture}: it lacks {error}"
        ) from error
    except RuntimeError as error:
        raise UsageError(
            f"{path} is not a checkpoint of {architecture}: its shapes differ"
        ) from error
    return network.eval().requires_grad_(False)


def count_layers(tensors: StateDict, prefix: str) -> int:
    """Return the number of distinct child modules under `prefix` in `tensors`."""
    return len(
        {key.removeprefix(prefix).split(".")[0] for key in tensors if key.startswith(prefix)}
    )
