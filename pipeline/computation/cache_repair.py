"""Rebuild corrupt cache files from their own recipes, regardless of the current settings."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from pipeline.computation.state import Runtime
from pipeline.config.context import RunContext
from pipeline.config.schema import Settings, get_settings_class
from pipeline.execution.stage_loader import fit_camera
from pipeline.graph.builder import Graph, Step, get_media_cache
from pipeline.inventory.persistence import write_media
from pipeline.inventory.snapshot import InventorySnapshot
from pipeline.planning.baseline_periods import index_baseline_lists
from pipeline.planning.cache_references import CacheReferences
from pipeline.planning.planner import BuildTarget, PlanOptions, plan_jobs
from stages.core.settings import Section
from stages.core.weights import Weights
from stages.registry import get_stages
from storage.cache.cache import CorruptFileError, Recipe
from storage.cache.sweep import CacheDirectory
from storage.errors import UsageError
from storage.store.layout import Store


class CacheRebuilder:
    """Computes only the corrupt files that are in use, and their missing inputs."""

    def __init__(self, context: RunContext, runtime: Runtime, snapshot: InventorySnapshot) -> None:
        self._context, self._runtime, self._snapshot = context, runtime, snapshot
        self._index, self._records_by_hash = runtime.cache_index, snapshot.index_by_content()

    def rebuild_files(self, paths: Collection[Path]) -> None:
        """Rebuild those of `paths` whose inputs or footage are available."""
        references = CacheReferences(self._context, self._snapshot)
        media_cache = get_media_cache(self._context.store)
        stems: dict[CacheDirectory, list[str]] = defaultdict(list)
        for path in paths:
            record = self._records_by_hash.get(path.stem)
            if path.parent != media_cache.directory:
                self._index.mark_corrupt(path)
                stems[CacheDirectory(path.parent)].append(path.stem)
            elif record and record.media:
                write_media(media_cache, record.content, record.media)
        # A recipe is longer than those of its inputs, so this order repairs inputs first.
        for directory in sorted(stems, key=lambda directory: len(directory.recipe or ())):
            used_hashes = references.find_referencing_hashes(directory)
            if used_hashes and directory.recipe:
                settings = _apply_recipe(self._context, directory.recipe)
                if step := self._find_step(directory, settings):
                    self._rebuild_step(step, used_hashes.intersection(stems[directory]), settings)

    def _find_step(self, directory: CacheDirectory, settings: Settings) -> Step | None:
        """Return the step that has the recipe of `directory` under `settings`, if there is one."""
        store, recipe = self._context.store, directory.recipe or {}
        manifest, baselines = store.read_manifest(), index_baseline_lists(store)

        def pin_baseline(bind_baseline: Callable[[tuple[str, ...]], Step]) -> tuple[str, ...]:
            return baselines.get(recipe.get(f"{bind_baseline(()).stage.name}.baseline", ""), ())

        for name in (directory.stage, *self._list_published_scorers()):
            graph = Graph(settings, store, manifest.weights, pin_baseline, manifest.imported)
            with suppress(UsageError):  # a scorer that cannot run under this recipe
                if name == directory.stage:
                    graph.add_stage(name)
                else:
                    graph.add_scorers([name])
            for step in graph.steps.values():
                if step.key == directory.path.name:
                    return step
        return None

    def _list_published_scorers(self) -> set[str]:
        """Include NAME@VERSION, since a model's bare name may now resolve to a later version."""
        return {
            name
            for record in self._records_by_hash.values()
            for slot, result in record.results.items()
            if slot.startswith("scores/")
            for name in (slot.removeprefix("scores/"), f"{result.stage}@{result.version}")
        }

    def _rebuild_step(
        self, step: Step, content_hashes: Collection[str], settings: Settings
    ) -> None:
        if not step.is_per_camera:
            self._compute_steps([step], content_hashes, settings)
            return
        self._compute_steps(list(step.inputs.values()), step.baseline, settings)
        with suppress(CorruptFileError):  # an input that could not be rebuilt
            fit_camera(step, step.baseline)
            self._index.mark_computed(step)

    def _compute_steps(
        self, steps: list[Step], content_hashes: Collection[str], settings: Settings
    ) -> None:
        def iter_required_steps(step: Step, content_hash: str) -> Iterator[Step]:
            if not (step.is_per_camera or self._index.has_output(step, content_hash)):
                for source in step.inputs.values():
                    yield from iter_required_steps(source, content_hash)
            yield step

        targets = []
        for content_hash in content_hashes:
            if record := self._records_by_hash.get(content_hash):
                required = (r for step in steps for r in iter_required_steps(step, content_hash))
                targets.append(BuildTarget(record, list(dict.fromkeys(required))))
        if jobs := plan_jobs(targets, self._snapshot, self._index, PlanOptions()):
            steps_by_hash = {job.content: job.steps for job in jobs}
            options = self._runtime.get_execution_options(self._context, settings.sampling)
            for result in self._runtime.executor.execute_jobs(jobs, options):
                for step in steps_by_hash[result.content] if result.is_successful else ():
                    self._index.mark_computed(step, result.content)


def _apply_recipe(context: RunContext, recipe: Recipe) -> Settings:
    """Return the settings under which a stage has `recipe`."""
    values: dict[str, Any] = context.settings.model_dump(exclude_unset=True)
    weights_keys = {f"{s.section_name}.{s.weights_setting}" for s in get_stages().values()}
    setting_values = {
        key: _find_weights_reference(context.store, value) if key in weights_keys else value
        for key, value in recipe.items()
    }
    for section_name, section in context.settings:
        if isinstance(section, Section):
            fields = {f"{section_name}.{field}": field for field in type(section).model_fields}
            if recorded := {f: setting_values[key] for key, f in fields.items() if key in recipe}:
                values[section_name] = recorded
    return get_settings_class().model_validate(values)


def _find_weights_reference(store: Store, identity: str) -> str:
    """Return the setting's value for the weights that a recipe names by `identity`."""
    for reference, pin in store.read_manifest().weights.items():
        if Weights(reference.partition("@")[0], pin["revision"]).identity == identity:
            return str(reference)
    return identity
