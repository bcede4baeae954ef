"""Which videos still use a cache directory: through the settings, the tables or a model."""

from collections import defaultdict
from collections.abc import Hashable, Iterable

from pipeline.config.context import RunContext
from pipeline.graph.model_registry import build_feature_recipe
from pipeline.inventory.record import VideoRecord
from pipeline.inventory.snapshot import InventorySnapshot
from pipeline.planning.graph_selection import GraphFactory, select_baselines
from storage.cache.cache import Recipe, read_recipe
from storage.cache.sweep import CacheDirectory
from storage.errors import NightsiftError
from storage.models import ModelRepository, ModelVersion


class CacheReferences:
    """A recipe contains those of all its inputs, so a subset of a used recipe is used too."""

    def __init__(self, context: RunContext, snapshot: InventorySnapshot) -> None:
        store, all_records = context.store, snapshot.records.values()
        self._all_hashes = {record.content for record in all_records}
        self._model_recipes = list(
            map(_read_feature_recipe, ModelRepository(store).list_all_versions())
        )
        graphs = select_baselines(context, GraphFactory(context), snapshot, all_records).by_video
        groups: dict[Hashable, list[VideoRecord]] = defaultdict(list)
        for record in all_records:
            published = frozenset(result.recipe for result in record.results.values())
            groups[graphs[record.video], published].append(record)
        self._groups: list[tuple[list[Recipe | None], list[str]]] = []
        for records in groups.values():
            steps, results = graphs[records[0].video].steps, records[0].results
            recipes: list[Recipe | None] = [step.cache.recipe for step in steps.values()]
            recipes += [
                read_recipe(result.get_cache_directory(store)) for result in results.values()
            ]
            self._groups.append((recipes, [record.content for record in records]))

    def find_referencing_hashes(self, directory: CacheDirectory) -> set[str]:
        """Return the videos that use `directory`. If a recipe is lost, it counts as used."""
        if (recipe := directory.recipe) is None:
            return self._all_hashes
        has_features = any(name.endswith(".h5") for name in directory.list_cache_files())
        if has_features and _is_subset_of_any(build_feature_recipe([recipe]), self._model_recipes):
            return self._all_hashes
        return {
            content_hash
            for recipes, content_hashes in self._groups
            if _is_subset_of_any(recipe, recipes)
            for content_hash in content_hashes
        }


def _read_feature_recipe(model: ModelVersion) -> Recipe | None:
    try:
        return dict(model.card["features"])
    except NightsiftError:  # a corrupt card
        return None


def _is_subset_of_any(recipe: Recipe, others: Iterable[Recipe | None]) -> bool:
    return any(other is None or recipe.items() <= other.items() for other in others)
