"""Pretrained weights: pinning their revision, and locating them on disk."""

import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

from platformdirs import user_cache_path
from pydantic import AfterValidator, Field, ValidationInfo

from stages.core.networks import NetworkPlugin
from storage.errors import NightsiftError, UsageError, format_error
from storage.fs.atomic import atomic_output_file
from storage.hashing import hash_file, hash_json

# The revisions that the documented figures were measured with.
_PINNED_REVISIONS = {
    "microsoft/xclip-base-patch32": "a2e27a78a2b5d802e894b8a1ef14f3a8ce490963",
    "google/owlvit-base-patch32": "cbc355fb364588351c5d51c7f74465e8e7ec6f72",
    "timm/resnet50.a1_in1k": "767268603ca0cb0bfe326fa87277f19c419566ef",
    "FacebookAI/roberta-base": "e2da8e2f811d1448a5b465c236feacd80ffbac7b",
}
UPSTREAM_CHECKPOINT_URLS = {
    "i3d": "https://dl.fbaipublicfiles.com/pytorchvideo/model_zoo/kinetics/I3D_8x8_R50.pyth",
    "mdetr": "https://zenodo.org/record/4721981/files/pretrained_resnet101_checkpoint.pth",
}
_CONFIG_PATTERNS = ["*.json", "*.txt", "*.model"]
# Downloaded, but not hashed: the revision of a local model is part of cache keys.
_CHAT_TEMPLATE_PATTERN = "*.jinja"
# transformers reads the second kind with weights_only=True, so no pickled code runs.
_TENSOR_PATTERNS = ["model*.safetensors", "pytorch_model*.bin"]


def split_plugin_prefix(reference: str) -> tuple[str, str]:
    """Return the two parts of "NAME:WEIGHTS", or ("", reference) if it has no such prefix."""
    match = re.fullmatch(r"([a-z][a-z0-9_-]+):(?!//)(.+)", reference)
    return (match[1], match[2]) if match else ("", reference)


def _resolve_local_reference(reference: str, info: ValidationInfo) -> str:
    """Make a local path absolute, so that a stored setting is valid in any working directory."""
    if not info.context or reference in UPSTREAM_CHECKPOINT_URLS or "://" in reference:
        return reference
    plugin_name, location = split_plugin_prefix(reference)
    path = info.context["base"] / Path(location).expanduser()
    if not (location.startswith((".", "~", "/")) or path.exists()):
        return reference
    return f"{plugin_name}:{path.resolve()}" if plugin_name else str(path.resolve())


ModelReference = Annotated[str, Field(min_length=1), AfterValidator(_resolve_local_reference)]


@dataclass(frozen=True)
class Weights:
    """A model reference that is pinned to one revision."""

    source: str  # a Hugging Face id, a URL or an absolute path; empty if `plugin` needs no files
    revision: str  # a commit, or the hash of the files or of the URL
    is_checkpoint: bool = False  # a single upstream file, as opposed to a directory
    plugin: NetworkPlugin | None = field(default=None, repr=False)  # None: a built-in network

    @property
    def is_local(self) -> bool:
        """Whether `source` is a path."""
        return Path(self.source).is_absolute()

    @property
    def identity(self) -> str:
        """The value for a cache key. It omits paths, which can move, and URLs with secrets."""
        prefix = f"{self.plugin.name}:" if self.plugin else ""
        if not self.source:
            return prefix.removesuffix(":")
        if self.is_local or self.is_checkpoint:
            return f"{prefix}{'files' if self.is_local else 'url'}@{self.revision}"
        return f"{prefix}{self.source}@{self.revision}"

    def resolve_optional_path(self) -> Path | None:
        """Return `resolve_path()`, or None for a plugin that was selected without weights."""
        return self.resolve_path() if self.source else None

    def resolve_path(self) -> Path:
        """Return the path of the directory or checkpoint, downloading it on first use."""
        if self.is_local:
            if not Path(self.source).exists():
                raise UsageError(f"the model {self.source} does not exist")
            return Path(self.source)
        if self.is_checkpoint:
            return _download(self.source, user_cache_path("nightsift") / f"{self.revision}.pt")
        for tensor_pattern in _TENSOR_PATTERNS:
            patterns = [*_CONFIG_PATTERNS, _CHAT_TEMPLATE_PATTERN, tensor_pattern]
            directory = _download_snapshot(self.source, self.revision, patterns)
            if any(directory.glob(tensor_pattern)):
                return directory
        raise UsageError(f"https://huggingface.co/{self.source} has no weights for transformers")


def resolve_weights(reference: str, revisions: dict[str, Any]) -> Weights:
    """Pin `reference`, and record the result in `revisions` so that a store keeps its model."""
    reference = UPSTREAM_CHECKPOINT_URLS.get(reference, reference)
    if reference.startswith(("https://", "http://")):
        return Weights(reference, hash_json(reference), is_checkpoint=True)
    if Path(reference).is_absolute():
        return _resolve_local_weights(Path(reference), revisions)
    source, _, revision = reference.partition("@")
    if reference not in revisions:
        revision = revision or _PINNED_REVISIONS.get(source, "main")
        if not re.fullmatch(r"[0-9a-f]{40}", revision):
            from huggingface_hub import hf_hub_download

            try:
                config_path = hf_hub_download(source, "config.json", revision=revision)
            except Exception as error:
                raise _make_download_error(source, error) from error
            revision = Path(config_path).parent.name
        revisions[reference] = {"revision": revision}
    return Weights(source, revisions[reference]["revision"])


def resolve_plugin_weights(
    reference: str, revisions: dict[str, Any], plugins: Mapping[str, NetworkPlugin]
) -> Weights:
    """Like `resolve_weights`, but also accept "NAME" and "NAME:WEIGHTS" for one of `plugins`."""
    if reference in plugins:
        return Weights("", "", plugin=plugins[reference])
    plugin_name, location = split_plugin_prefix(reference)
    if plugin_name and plugin_name not in plugins:
        raise UsageError(f"'{plugin_name}:' names no installed plugin that this setting accepts")
    return replace(resolve_weights(location, revisions), plugin=plugins.get(plugin_name))


def download_hub_files(source: str, names: list[str]) -> Path:
    """Download some files of a pinned model without its weights, and return their directory."""
    return _download_snapshot(source, _PINNED_REVISIONS[source], names)


def _download_snapshot(source: str, revision: str, patterns: list[str]) -> Path:
    from huggingface_hub import snapshot_download

    try:
        # Given a commit, this makes no request once the files are cached.
        return Path(snapshot_download(source, revision=revision, allow_patterns=patterns))
    except Exception as error:
        raise _make_download_error(source, error) from error


def _resolve_local_weights(location: Path, revisions: dict[str, Any]) -> Weights:
    entry = revisions.get(str(location), {})
    is_file = location.is_file()
    patterns = [*_CONFIG_PATTERNS, *_TENSOR_PATTERNS]
    paths = [location] if is_file else sorted(p for glob in patterns for p in location.glob(glob))
    if is_file or (location / "config.json") in paths:
        stat_hash = hash_json([(p.name, p.stat().st_size, p.stat().st_mtime_ns) for p in paths])
        if entry.get("seen") != stat_hash:
            revision = hash_json([hash_file(path) for path in paths])
            entry = {"seen": stat_hash, "revision": revision, "file": is_file}
            revisions[str(location)] = entry
    elif not entry:
        raise UsageError(
            f"{location} is not a model: expected a checkpoint, or a directory with config.json"
        )
    return Weights(str(location), entry["revision"], entry["file"])


def _download(url: str, path: Path) -> Path:
    from http.client import HTTPException
    from urllib.request import urlopen

    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with (
                atomic_output_file(path) as temporary_path,
                urlopen(url, timeout=60) as response,
                temporary_path.open("wb") as file,
            ):
                shutil.copyfileobj(response, file)
                if response.length:
                    raise OSError("the connection closed early")
        except (OSError, HTTPException) as error:
            raise NightsiftError(
                f"could not download {url.partition('?')[0]} ({format_error(error)}). "
                "Download it on another machine, and set the model's setting to the file's path"
            ) from error
    return path


def _make_download_error(source: str, error: Exception) -> NightsiftError:
    status = getattr(getattr(error, "response", None), "status_code", None)
    if status in (401, 403, 404) or isinstance(error, ValueError):
        return UsageError(
            f"'{source}' is neither a directory, an installed plugin, nor a model that this "
            "machine can access on huggingface.co"
        )
    return NightsiftError(
        f"could not download https://huggingface.co/{source} ({format_error(error)}). "
        "Copy its files into a directory, and set the model's setting to that directory"
    )
