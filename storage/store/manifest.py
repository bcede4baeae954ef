"""The store's manifest: a JSON object that is kept in two copies."""

import json
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from storage.errors import NightsiftError
from storage.fs.paths import read_file

MANIFEST_NAMES = ("nightsift-store.json", "nightsift-store.backup.json")
DEFAULT_SOURCE = "default"


@dataclass(frozen=True)
class StoreManifest:
    """The store's persistent state. Formats 1 and 2 lack some of the fields."""

    format: int = 0  # 0 if the store does not exist yet
    archive: str | None = None  # the location of the default source
    sources: dict[str, str] = field(default_factory=dict)  # other locations, by source
    archive_faults: dict[str, str] = field(default_factory=dict)  # by source: the listing error
    layouts: dict[str, Any] = field(default_factory=dict)  # see `pipeline.layout`
    config: str | None = None  # the path of the last settings file
    settings: dict[str, Any] = field(default_factory=dict)  # that file's values
    weights: dict[str, Any] = field(default_factory=dict)  # pinned revisions, by model reference
    baselines: dict[str, list[Any]] = field(default_factory=dict)  # periods, by key and camera
    baseline_states: dict[str, dict[str, Any]] = field(default_factory=dict)  # by camera
    confirmed: dict[str, dict[str, float]] = field(default_factory=dict)  # SCFM thresholds
    imported: dict[str, Any] | None = None  # the recipe of imported features
    is_live: bool = False  # a run has seen footage that was less than a day old
    speed: float | None = None  # seconds of footage per second, in the last long run

    @property
    def archive_locations(self) -> dict[str, str]:
        """Every archive's location, by source."""
        return ({DEFAULT_SOURCE: self.archive} if self.archive else {}) | self.sources


class CorruptManifestError(NightsiftError):
    """No copy of an existing store's manifest is readable."""

    def __init__(self, root: Path | str) -> None:
        super().__init__(root)

    def __str__(self) -> str:
        return (
            f"{self.args[0]}/{MANIFEST_NAMES[0]} is corrupt or missing, and has no readable "
            "backup: `nightsift verify` rebuilds it"
        )


def read_manifest(root: Path) -> StoreManifest:
    """Return the first readable copy, or an empty manifest if no copy exists."""
    is_corrupt = False
    for name in MANIFEST_NAMES:
        manifest = read_manifest_copy(root / name)
        if manifest and manifest.format:
            return manifest
        is_corrupt |= manifest is not None
    if is_corrupt:
        raise CorruptManifestError(root)
    return StoreManifest()


def read_manifest_copy(path: Path) -> StoreManifest | None:
    """Return one copy: None if the file is missing, and one of format 0 if it is corrupt."""
    try:
        values = json.loads(read_file(path))
    except FileNotFoundError:
        return None
    except ValueError:
        return StoreManifest()
    if not (isinstance(values, dict) and isinstance(values.get("format"), int)):
        return StoreManifest()
    names = (entry.name for entry in fields(StoreManifest))
    return StoreManifest(**{name: values[name] for name in names if values.get(name) is not None})
