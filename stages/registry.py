"""The registry of stages, methods and networks: the built-in ones, and those of plugins.

Nothing else in `stages` imports this module. What a stage needs from it is injected.
"""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any

from stages.core.networks import BackbonePlugin, DetectorPlugin, NetworkPlugin
from stages.core.schemas import SCORES_SCHEMA
from stages.core.settings import Section
from stages.core.stage import CameraStage, PixelStage, Stage, TableStage
from stages.core.weights import UPSTREAM_CHECKPOINT_URLS
from stages.core.zones import ZoneSettings
from stages.features.detection.cells import CELLS, EXTRA_CELLS
from stages.features.detection.crops import CROPS
from stages.features.detection.detections import DETECTIONS
from stages.features.detection.scfm import THRESHOLDS
from stages.features.embeddings import EMBEDDINGS
from stages.features.frames import FRAMES
from stages.features.motion.stage import MOTION
from stages.methods.dual_consistency.method import DUAL_CONSISTENCY
from stages.methods.memory_prediction.method import MEMORY_PREDICTION
from stages.methods.memory_prediction.settings import PredictionSettings
from stages.methods.open_vocabulary.method import OPEN_VOCABULARY
from stages.methods.open_vocabulary.settings import VocabularySettings
from stages.methods.open_vocabulary.synthesis.settings import SynthesisSettings
from stages.scoring.combined import build_combined_stages
from stages.scoring.events import CALIBRATED_EVENTS, EVENTS
from stages.scoring.rules import RULES
from stages.scoring.scene import SCENE, USUAL_MOTION
from stages.scoring.text import TEXT
from stages.training.method import Method
from storage.errors import UsageError, format_error
from storage.hashing import hash_file, hash_json

ENTRY_POINT_GROUP = "nightsift.plugins"

Plugin = Stage[Any] | Method[Any] | NetworkPlugin


class PluginError(UsageError):
    """A plugin cannot be imported, or its declarations are invalid."""


@dataclass(frozen=True)
class CameraFit:
    """A method of `train` that fits each camera, and produces no model."""

    input_stage: str  # the stage whose cache it is fitted on
    scorer: str  # the scorer that it affects


_FEATURES: list[Stage[Any]] = [
    *(EMBEDDINGS, CELLS, DETECTIONS, THRESHOLDS, EXTRA_CELLS, CROPS),
    *(MOTION, USUAL_MOTION, FRAMES),
]
_SIGNAL_SCORERS: list[TableStage[Any]] = [SCENE, RULES, TEXT]  # by temporal resolution
_METHODS: list[Method[Any]] = [DUAL_CONSISTENCY, OPEN_VOCABULARY, MEMORY_PREDICTION]
CAMERA_FITS = {
    "scene": CameraFit(MOTION.name, SCENE.name),
    "scfm": CameraFit(DETECTIONS.name, RULES.name),
}
# Sections that belong to no single stage or method.
_SHARED_SECTIONS: dict[str, type[Section]] = {
    "zones": ZoneSettings,
    "prediction": PredictionSettings,
    "vocabulary": VocabularySettings,
    "synthesis": SynthesisSettings,
}
_NETWORK_TYPES = {EMBEDDINGS.section_name: BackbonePlugin, CELLS.section_name: DetectorPlugin}
# Cache directories that belong to no registered stage.
RESERVED_CACHE_NAMES = ("media", "errors")
# Those, and the sections and tables of the pipeline.
RESERVED_NAMES = {
    *RESERVED_CACHE_NAMES,
    *("archive", "cameras", "run", "sampling", "baseline", "retention", "train", "decoding"),
    *("videos", "scores", "runs", "coverage"),
}
_NAME_PATTERN = re.compile(r"[a-z][a-z0-9_-]{1,63}")


@dataclass
class Registry:
    """All declarations, by name."""

    stages: dict[str, Stage[Any]]
    methods: dict[str, Method[Any]]
    sections: dict[str, type[Section]]
    networks: dict[str, NetworkPlugin] = field(default_factory=dict)
    plugins: list[tuple[str, Plugin]] = field(default_factory=list)  # each with its origin


def build_registry(plugins: Iterable[tuple[str, Plugin]]) -> Registry:
    """Return a registry of the built-ins and `plugins`, which pairs origins with declarations."""
    # An object may be listed by several entry points.
    plugins = list({id(plugin): (origin, plugin) for origin, plugin in plugins}.values())
    plugin_stages = [plugin for _, plugin in plugins if isinstance(plugin, Stage)]
    combined_stages = build_combined_stages(
        {stage.name: stage.signal for stage in _SIGNAL_SCORERS},
        {s.name: s.signal for s in plugin_stages if isinstance(s, TableStage) and is_scorer(s)},
        [stage.name for stage in (*_FEATURES, EVENTS, *plugin_stages) if not is_scorer(stage)],
    )
    stages: list[Stage[Any]] = [*_FEATURES, *combined_stages, *_SIGNAL_SCORERS, EVENTS]
    owners: list[Stage[Any] | Method[Any]] = [*stages, *_METHODS]
    sections = {o.section_name: o.settings for o in owners if o.settings.model_fields}
    registry = Registry(
        {stage.name: stage for stage in stages},
        {method.name: method for method in _METHODS},
        sections | _SHARED_SECTIONS,
    )
    for origin, plugin in plugins:
        try:
            _add_plugin(registry, plugin)
        except ValueError as error:
            raise PluginError(f"plugin {origin}: {error}") from error
        registry.plugins.append((origin, plugin))
    return registry


def _add_plugin(registry: Registry, plugin: Plugin) -> None:
    """Add one declaration to `registry`, or raise ValueError with the reason why it is invalid."""

    def reject_duplicate(kind: str, name: str, is_owner: Callable[[Any], bool]) -> ValueError:
        owner = next((origin for origin, p in registry.plugins if is_owner(p)), "nightsift")
        return ValueError(f"the {kind} '{name}' is already used by {owner}")

    table: Any
    reserved: Iterable[str]
    if isinstance(plugin, PixelStage | TableStage | CameraStage):
        table, reserved = registry.stages, RESERVED_NAMES
    elif isinstance(plugin, Method):
        table, reserved = registry.methods, CAMERA_FITS
    elif isinstance(plugin, BackbonePlugin | DetectorPlugin):
        table, reserved = registry.networks, UPSTREAM_CHECKPOINT_URLS
    else:
        raise ValueError(
            "expected a PixelStage, TableStage, CameraStage, Method, BackbonePlugin or "
            f"DetectorPlugin, or a list of them; got {type(plugin).__name__}"
        )
    if not _NAME_PATTERN.fullmatch(plugin.name):
        raise ValueError(f"the name '{plugin.name}' must match {_NAME_PATTERN.pattern}")
    if plugin.name in table or plugin.name in reserved:
        raise reject_duplicate("name", plugin.name, lambda other: other is table.get(plugin.name))
    table[plugin.name] = plugin
    if isinstance(plugin, NetworkPlugin):
        return
    if isinstance(plugin, PixelStage) and (plugin.feeds_search or plugin.is_importable):
        raise ValueError(f"'{plugin.name}' sets feeds_search or is_importable: add a backbone")
    name, settings = plugin.section_name, plugin.settings
    if not (isinstance(settings, type) and issubclass(settings, Section)):
        raise ValueError(f"the settings of '{plugin.name}' must be a subclass of Section")
    if required := [key for key, info in settings.model_fields.items() if info.is_required()]:
        raise ValueError(f"the setting {name}.{required[0]} has no default")
    is_reserved = name in RESERVED_NAMES or hasattr(Section, name)
    if is_reserved or registry.sections.get(name, settings) is not settings:
        raise reject_duplicate("section", name, lambda p: getattr(p, "section_name", "") == name)
    if settings.model_fields:
        registry.sections[name] = settings


def _get_distribution_name(entry_point: EntryPoint) -> str:
    return entry_point.dist.name if entry_point.dist else entry_point.module


@cache
def _list_entry_points() -> list[EntryPoint]:
    return sorted(
        entry_points(group=ENTRY_POINT_GROUP), key=lambda e: (_get_distribution_name(e), e.name)
    )


@cache
def _load_installed_registry() -> Registry:
    plugins = []
    for entry_point in _list_entry_points():
        distribution = _get_distribution_name(entry_point)
        try:
            value = entry_point.load()
        except Exception as error:
            raise PluginError(
                f"plugin {distribution}: cannot load the entry point '{entry_point.value}' "
                f"({format_error(error)}). Repair or uninstall {distribution}"
            ) from error
        declarations = value if isinstance(value, list | tuple) else [value]
        plugins += [(distribution, declaration) for declaration in declarations]
    return build_registry(plugins)


_temporary_registries: list[Registry] = []


def get_registry() -> Registry:
    """Return the active registry. The first call imports the installed plugins."""
    return _temporary_registries[-1] if _temporary_registries else _load_installed_registry()


@contextmanager
def register_plugins(*plugins: Plugin) -> Iterator[None]:
    """Register declarations in this process, without an entry point, for a `with` block."""
    additions = [("register_plugins()", plugin) for plugin in plugins]
    _temporary_registries.append(build_registry([*additions, *get_registry().plugins]))
    try:
        yield
    finally:
        _temporary_registries.pop()


def reload_plugins() -> None:
    """Discard the loaded registry, so that its next use reads the entry points again."""
    for function in (_list_entry_points, _load_installed_registry, get_plugin_versions):
        function.cache_clear()


@cache
def get_plugin_versions() -> dict[str, str]:
    """Return "VERSION+SOURCE_HASH" for each installed plugin, by distribution name.

    The hash covers the Python files of the top-level packages that its entry points name.
    """
    _load_installed_registry()
    hashes: dict[tuple[str, str], dict[str, str]] = {}
    for entry_point in _list_entry_points():
        version = entry_point.dist.version if entry_point.dist else "0"
        file_hashes = hashes.setdefault((_get_distribution_name(entry_point), version), {})
        package = sys.modules[entry_point.module.partition(".")[0]]
        for root in map(Path, getattr(package, "__path__", None) or [str(package.__file__)]):
            for path in root.rglob("*.py") if root.is_dir() else filter(Path.is_file, [root]):
                file_hashes[path.relative_to(root.parent).as_posix()] = hash_file(path)
    return {
        name: f"{version}+{hash_json(sorted(file_hashes.items()))}"
        for (name, version), file_hashes in hashes.items()
    }


def get_stages() -> Mapping[str, Stage[Any]]:
    """Return every stage by name."""
    return get_registry().stages


def get_methods() -> Mapping[str, Method[Any]]:
    """Return every trainable method by name."""
    return get_registry().methods


def get_sections() -> Mapping[str, type[Section]]:
    """Return the settings classes of all stages and methods, by section name."""
    return get_registry().sections


def get_network_plugins(stage: Stage[Any]) -> dict[str, NetworkPlugin]:
    """Return, by name, the plugins that the `weights_setting` of `stage` can select."""
    kind = _NETWORK_TYPES.get(stage.section_name, ())
    return {name: p for name, p in get_registry().networks.items() if isinstance(p, kind)}


def find_plugin_origin(stage_name: str) -> str | None:
    """Return the distribution that provides a stage, or None if no plugin does."""
    stage = get_stages().get(stage_name)
    return next((origin for origin, plugin in get_registry().plugins if plugin is stage), None)


def is_scorer(stage: Stage[Any]) -> bool:
    """Return whether `stage` writes scores. The events stage only shares their schema."""
    return isinstance(stage, TableStage) and stage.schema == SCORES_SCHEMA and stage is not EVENTS


def get_scorer_names() -> list[str]:
    """Return the names of the registered scorers. Trained models are not among them."""
    return [name for name, stage in get_stages().items() if is_scorer(stage)]


def is_calibrated_scorer(name: str) -> bool:
    """Return whether `name` is a registered scorer that is calibrated on each camera."""
    stage = get_stages().get(name)
    return isinstance(stage, TableStage) and stage.is_calibrated


def get_events_stage(*, is_calibrated: bool = False) -> TableStage[Any]:
    """Return the stage that turns a scorer's rows into events. Both variants have one name."""
    return CALIBRATED_EVENTS if is_calibrated else EVENTS


def get_search_stage() -> PixelStage[Any]:
    """Return the stage from whose vectors the search index is built."""
    return next(stage for stage in _list_pixel_stages() if stage.feeds_search)


def get_import_stage() -> PixelStage[Any]:
    """Return the stage whose output is imported and exported as features."""
    return next(stage for stage in _list_pixel_stages() if stage.is_importable)


def get_extractable_stage_names() -> list[str]:
    """Return the names that run.extract accepts."""
    return [stage.name for stage in _list_pixel_stages() if stage.is_extractable]


def stores_images(stage_name: str) -> bool:
    """Return whether the cache files of a stage are images, for retention."""
    stage = get_stages().get(stage_name)
    return isinstance(stage, PixelStage) and stage.stores_images


def get_non_feature_prefixes() -> tuple[str, ...]:
    """Return the prefixes of the recipe keys that may change without invalidating a model."""
    stages = [stage for stage in get_stages().values() if not stage.is_model_feature]
    names = ["zones", *(name for stage in stages for name in (stage.name, stage.section_name))]
    return tuple(f"{name}." for name in names)


def depends_on_baseline(stage_name: str, get_section: Callable[[str], Section]) -> bool:
    """Return whether a stage, or one of its inputs, is fitted on a camera's baseline.

    `get_section` returns the settings of a section. The result is False for a trained model.
    """
    pending, visited = [stage_name], set()
    while pending:
        stage = get_stages().get(pending.pop())
        if isinstance(stage, CameraStage):
            return True
        if stage and stage.name not in visited:
            visited.add(stage.name)
            settings = get_section(stage.section_name) if stage.settings.model_fields else Section()
            pending += stage.get_input_names(settings)
    return False


def _list_pixel_stages() -> list[PixelStage[Any]]:
    return [stage for stage in get_stages().values() if isinstance(stage, PixelStage)]
