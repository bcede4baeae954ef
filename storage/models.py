"""Trained models: immutable, named and versioned.

models/NAME/VERSION/model.safetensors, model.json
models/NAME/promoted
"""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from storage.errors import NightsiftError, UsageError
from storage.fs.paths import list_directories, list_file_names, path_exists
from storage.store.layout import FORMAT_VERSION, Store

MODEL_NAME_PATTERN = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")


@dataclass(frozen=True)
class ModelVersion:
    """One immutable version of a trained model."""

    name: str
    version: int
    directory: Path

    def __str__(self) -> str:
        return f"{self.name}@{self.version}"

    @property
    def weights_path(self) -> Path:
        """The path of the safetensors file."""
        return self.directory / "model.safetensors"

    @cached_property
    def card(self) -> dict[str, Any]:
        """The model card: method, feature recipe, settings, training videos and metrics."""
        try:
            return dict(json.loads((self.directory / "model.json").read_bytes()))
        except ValueError as error:
            raise NightsiftError(f"{self.directory / 'model.json'} is corrupt") from error


@dataclass(frozen=True)
class ModelRepository:
    """The trained models of a store."""

    store: Store

    def list_names(self) -> list[str]:
        """Return the sorted names of the models that have a version."""
        return sorted({name for name, _ in self._list_cards(self.store.models_directory, depth=2)})

    def list_versions(self, name: str) -> list[ModelVersion]:
        """Return the versions of the model `name`, oldest first."""
        directory = self.store.models_directory / name
        cards = self._list_cards(directory, depth=1) if MODEL_NAME_PATTERN.fullmatch(name) else []
        versions = sorted(int(version) for [version] in cards if version.isdigit())
        return [ModelVersion(name, version, directory / str(version)) for version in versions]

    def list_all_versions(self) -> list[ModelVersion]:
        """Return every version of every model."""
        return [model for name in self.list_names() for model in self.list_versions(name)]

    def find_model(self, reference: str) -> ModelVersion | None:
        """Return the version that `reference` specifies, or None if no model has that name.

        `reference` is NAME@VERSION, or NAME for the promoted version, else the first.
        """
        name, _, version = reference.partition("@")
        if not (versions := {str(model.version): model for model in self.list_versions(name)}):
            return None
        if not version:
            path = self.store.models_directory / name / "promoted"
            version = path.read_text().strip() if path_exists(path) else next(iter(versions))
        if version not in versions:
            raise UsageError(
                f"'{name}' has no version {version}. Its versions: {', '.join(versions)}"
            )
        return versions[version]

    def promote_model(self, model: ModelVersion) -> None:
        """Make `model` the version that its bare name refers to."""
        self.store.write_file(model.directory.parent / "promoted", f"{model.version}\n".encode())

    def add_model(self, name: str, weights: bytes, card: Mapping[str, Any]) -> ModelVersion:
        """Store and return the next version of the model `name`."""
        # The number of a directory without a card is not reused, as rows may refer to it.
        names = (path.name for path in list_directories(self.store.models_directory / name))
        version = max(map(int, filter(str.isdigit, names)), default=0) + 1
        model = ModelVersion(name, version, self.store.models_directory / name / str(version))
        text = json.dumps({"format": FORMAT_VERSION, **card}, indent=1)
        # The card is written last, because a directory without one is not a version.
        self.store.write_file(model.weights_path, weights, exclusive=True)
        self.store.write_file(model.directory / "model.json", text.encode(), exclusive=True)
        return model

    @staticmethod
    def _list_cards(directory: Path, depth: int) -> list[list[str]]:
        """Return the path components of each directory `depth` levels down that has a card."""
        paths = (name.split("/") for name in list_file_names(directory))
        return [parts[:-1] for parts in paths if parts[depth:] == ["model.json"]]


@dataclass(frozen=True)
class CheckpointStore:
    """The checkpoints of one training run. `key` hashes all that determines its result."""

    store: Store
    key: str
    phase: str = ""

    @property
    def _path(self) -> Path:
        return self.store.training_directory / self.key / f"{self.phase}.safetensors"

    def select_phase(self, phase: str) -> "CheckpointStore":
        """Return the checkpoint store of `phase` in the same training run."""
        return CheckpointStore(self.store, self.key, phase.lower())

    def read(self) -> bytes | None:
        """Return this phase's checkpoint, or None if there is none."""
        return self._path.read_bytes() if path_exists(self._path) else None

    def write(self, data: bytes) -> None:
        """Replace this phase's checkpoint."""
        self.store.write_file(self._path, data)

    def clear(self) -> None:
        """Delete the checkpoints of all phases."""
        self.store.remove_directory(self._path.parent)
