"""The stages that one camera's scorers need, each bound to its settings and its cache."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal

from pipeline.config.schema import Settings, get_settings_class
from pipeline.graph.model_registry import (
    check_features,
    find_model,
    make_stored_model,
    require_model,
    resolve_method,
)
from stages.core.settings import Section
from stages.core.stage import CameraStage, PixelStage, Stage, TableStage
from stages.core.weights import Weights, resolve_plugin_weights
from stages.registry import (
    get_events_stage,
    get_extractable_stage_names,
    get_methods,
    get_network_plugins,
    get_registry,
    get_scorer_names,
    get_stages,
)
from stages.training.method import StoredModel
from stages.video.sampling import DECODING_VERSION
from storage.cache.cache import Cache, Recipe
from storage.errors import NightsiftError, UsageError, format_suggestion
from storage.hashing import hash_json
from storage.models import ModelVersion
from storage.store.layout import CAMERA_FILE_STEM, Store

_DECODING_RECIPE = {"decoding.version": DECODING_VERSION}


@dataclass(frozen=True, eq=False)
class Step:
    """A stage that is bound to its settings, inputs, weights and cache."""

    stage: Stage[Any]
    sections: Mapping[str, Section]  # its settings, and the other sections that it may read
    inputs: Mapping[str, "Step"]
    weights: Mapping[str, Weights]  # of the models that it runs
    cache: Cache
    baseline: tuple[str, ...] = ()  # for a camera stage: the content hashes that it is fitted on
    model: StoredModel[Any] | None = None  # the trained model that defines the stage, if any

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle declarations by name and settings by value: a declaration may hold lambdas."""
        section_values = {name: (s.model_fields_set, dict(s)) for name, s in self.sections.items()}
        attributes = {entry.name: getattr(self, entry.name) for entry in fields(self)}
        del attributes["stage"], attributes["sections"]
        attributes["weights"] = {name: replace(w, plugin=None) for name, w in self.weights.items()}
        network_names = {name: w.plugin.name for name, w in self.weights.items() if w.plugin}
        return _restore_step, (self.stage.name, section_values, network_names, attributes)

    @property
    def key(self) -> str:
        """The hash of its recipe."""
        return self.cache.key

    @property
    def needs_pixels(self) -> bool:
        """Whether it runs in the decode pass."""
        return isinstance(self.stage, PixelStage)

    @property
    def is_per_camera(self) -> bool:
        """Whether it has one output for a camera, instead of one for each video."""
        return isinstance(self.stage, CameraStage)

    def get_file_stem(self, content_hash: str) -> str:
        """Return the stem of the cache file that holds its output for a video."""
        return CAMERA_FILE_STEM if self.is_per_camera else content_hash

    def iter_ancestors(self) -> Iterator["Step"]:
        """Yield its transitive inputs in dependency order, with duplicates."""
        for step in self.inputs.values():
            yield from (*step.iter_ancestors(), step)


@dataclass(frozen=True)
class PublishedOutput:
    """A step whose rows are published."""

    table: str
    scorer: str
    step: Step
    version: int

    @property
    def slot(self) -> str:
        """Its key in a video record's results."""
        return f"{self.table}/{self.scorer}"


# Returns a baseline's content hashes, given a factory of the camera step for any baseline.
BaselinePinFunction = Callable[[Callable[[tuple[str, ...]], Step]], tuple[str, ...]]


@dataclass(eq=False)
class Graph:
    """The steps of one camera. Adding a stage adds its inputs first."""

    settings: Settings
    store: Store
    weight_revisions: dict[str, Any]
    pin_baseline: BaselinePinFunction
    imported_recipe: Recipe | None = None  # set in a store of imported features
    steps: dict[str, Step] = field(default_factory=dict)  # in dependency order
    outputs: list[PublishedOutput] = field(default_factory=list)
    _pending_names: list[str] = field(default_factory=list, init=False)  # detects cycles

    def add_stage(self, name: str) -> Step:
        """Add a registered stage, or the scorer of a trained model, and return its step."""
        if name not in get_stages():
            return self._add_model(require_model(self.store, name), name)
        if name in self._pending_names:
            cycle = [*self._pending_names[self._pending_names.index(name) :], name]
            raise UsageError(f"stages read each other in a cycle: {' -> '.join(cycle)}")
        if name not in self.steps:
            self._pending_names.append(name)
            try:
                self.steps[name] = self._bind_stage(get_stages()[name])
            finally:
                self._pending_names.pop()
        return self.steps[name]

    def add_scorers(self, scorers: Iterable[str]) -> None:
        """Add scorers with their events, the stages of run.extract, and all published outputs.

        A registered scorer that is only an input publishes its scores, but no events.
        """
        scorers = list(dict.fromkeys(scorers))
        for scorer in scorers:
            model = find_model(self.store, scorer)
            scores = self._add_model(model, scorer) if model else self.add_stage(scorer)
            version = model.version if model else scores.stage.version
            events = self._bind_stage(_select_events_stage(scores), {"scores": scores})
            self.steps[f"events of {scorer}"] = events
            self.outputs += [
                PublishedOutput("scores", scorer, scores, version),
                PublishedOutput("events", scorer, events, version),
            ]
        for name in self.settings.run.extract:
            if name not in (valid_names := get_extractable_stage_names()):
                raise UsageError(
                    f"run.extract: '{name}' is not one of {', '.join(valid_names)}."
                    + format_suggestion(name, valid_names)
                )
            self.add_stage(name)
        self.outputs += [
            PublishedOutput("scores", name, self.steps[name], self.steps[name].stage.version)
            for name in get_scorer_names()
            if name in self.steps and name not in scorers
        ]
        self.outputs += [
            PublishedOutput(name, "", step, step.stage.version)
            for name, step in self.steps.items()
            if isinstance(step.stage, TableStage) and step.stage.is_published
        ]

    def list_stage_names(self) -> list[str]:
        """Return the distinct stage names in dependency order."""
        return list(dict.fromkeys(step.stage.name for step in self.steps.values()))

    def find_downstream_keys(self, stage: str | None) -> set[str]:
        """Return the keys of the steps of `stage`, and of all steps that depend on them."""
        return {
            step.key
            for step in self.steps.values()
            if any(source.stage.name == stage for source in (step, *step.iter_ancestors()))
        }

    def _add_model(self, model: ModelVersion, scorer: str) -> Step:
        if existing_step := self.steps.get(f"{model.name} of {scorer}"):
            return existing_step
        model_steps: dict[str, Step] = {}
        stored_model = make_stored_model(model)
        for stage in resolve_method(model)[0].build_stages(stored_model):
            input_names = stage.get_input_names(Section())
            inputs = {name: model_steps.get(name) or self.add_stage(name) for name in input_names}
            if recipes := [s.cache.recipe for name, s in inputs.items() if name not in model_steps]:
                check_features(model, recipes)
            step = self._bind_stage(stage, inputs, {f"{model.name}.model": model.card["id"]})
            step = replace(step, model=stored_model)
            model_steps[stage.name] = self.steps[f"{stage.name} of {scorer}"] = step
        return model_steps[model.name]

    def _bind_stage(
        self,
        stage: Stage[Any],
        inputs: Mapping[str, Step] | None = None,
        extra_recipe: Recipe | None = None,
    ) -> Step:
        is_pixel_stage = isinstance(stage, PixelStage)
        suffix: Literal[".h5", ".parquet"] = ".h5" if is_pixel_stage else ".parquet"
        if self.imported_recipe and isinstance(stage, PixelStage) and stage.is_importable:
            cache = Cache(self.store, stage.name, self.imported_recipe, suffix)
            return Step(stage, {}, {}, {}, cache)
        if self.imported_recipe and (is_pixel_stage or stage.shared_weights):
            raise UsageError(
                f"'{stage.name}' needs footage, and this store holds imported features: "
                "train a model on them, and pass its name to --scorer"
            )
        has_settings = bool(stage.settings.model_fields)
        settings = self.settings.get_section(stage.section_name) if has_settings else Section()
        inputs = inputs or {name: self.add_stage(name) for name in stage.get_input_names(settings)}
        section_names = [*(stage.extra_sections(settings) if stage.extra_sections else ())]
        recipe = {f"{stage.name}.version": stage.version, **(extra_recipe or {})}
        if is_pixel_stage:
            section_names.append("sampling")
            recipe |= _DECODING_RECIPE
        sections = {name: self.settings.get_section(name) for name in section_names}
        for name, section in sections.items():
            recipe |= _flatten_section(name, section)
        recipe |= _flatten_section(stage.section_name, settings, stage.unkeyed_settings)
        sections[stage.section_name] = settings
        for step in inputs.values():
            recipe |= step.cache.recipe
            sections |= step.sections

        weights = {owner: self.add_stage(owner).weights[owner] for owner in stage.shared_weights}
        if key := stage.weights_setting:
            weights[stage.name] = resolve_plugin_weights(
                getattr(settings, key), self.weight_revisions, get_network_plugins(stage)
            )
            recipe[f"{stage.section_name}.{key}"] = weights[stage.name].identity
            if plugin := weights[stage.name].plugin:
                recipe[f"{stage.section_name}.{key}_version"] = plugin.version
        if stage.validate_weights:
            stage.validate_weights(weights)
        cache = Cache(self.store, stage.name, recipe, suffix)
        step = Step(stage, sections, inputs, weights, cache)

        def bind_baseline(content_hashes: tuple[str, ...]) -> Step:
            pinned_recipe = recipe | {f"{stage.name}.baseline": hash_json(content_hashes)}
            pinned_cache = replace(cache, recipe=pinned_recipe)
            return replace(step, cache=pinned_cache, baseline=content_hashes)

        return bind_baseline(self.pin_baseline(bind_baseline)) if step.is_per_camera else step


def get_media_cache(store: Store) -> Cache:
    """Return the cache of video metadata from full decodes, including failed ones."""
    return Cache(store, "media", _DECODING_RECIPE, ".parquet")


def _select_events_stage(scores: Step) -> Stage[Any]:
    assert isinstance(scores.stage, TableStage)
    return get_events_stage(is_calibrated=scores.stage.is_calibrated)


def _restore_step(
    stage_name: str,
    section_values: Mapping[str, tuple[set[str], dict[str, Any]]],
    network_names: Mapping[str, str],
    attributes: dict[str, Any],
) -> Step:
    """Rebuild a pickled step from this process's registry."""
    try:
        if model := attributes["model"]:
            stages = get_methods()[model.card["method"]].build_stages(model)
            stage = {stage.name: stage for stage in stages}[stage_name]
        elif stage_name == get_events_stage().name:
            stage = _select_events_stage(attributes["inputs"]["scores"])
        else:
            stage = get_stages()[stage_name]
        for owner, name in network_names.items():
            weights = attributes["weights"]
            weights[owner] = replace(weights[owner], plugin=get_registry().networks[name])
    except KeyError as error:
        raise NightsiftError(
            f"{error} is not registered on this worker: install its plugin there"
        ) from error
    sections = {}
    for name, (fields_set, values) in section_values.items():
        section_class: Any = (
            get_settings_class().model_fields[name].annotation if values else Section
        )
        sections[name] = section_class.model_construct(fields_set, **values)
    return Step(stage, sections, **attributes)


def _flatten_section(name: str, section: Section, excluded: Iterable[str] = ()) -> dict[str, Any]:
    unchanged = set(section.keyed_if_changed) - section.model_dump(exclude_defaults=True).keys()
    values = section.model_dump(mode="json", exclude={*excluded, *unchanged})
    return {f"{name}.{key}": value for key, value in values.items()}
