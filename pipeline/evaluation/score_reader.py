"""A scorer's published scores by video, excluding the videos that trained it."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from numpy.typing import NDArray

from pipeline.graph.model_registry import find_model, require_model
from pipeline.planning.baseline_periods import BaselinePeriods, list_chosen_content_hashes
from pipeline.tables.reader import TableReader
from pipeline.tables.schemas import get_scores_table
from stages.core.schemas import BOX_COLUMNS
from stages.core.stage import MIN_BASELINE_DURATION_S
from stages.core.types import SPAN_COLUMNS
from stages.registry import depends_on_baseline
from storage.cache.cache import get_cache_directory, read_recipe
from storage.hashing import hash_json
from storage.models import ModelRepository, ModelVersion
from storage.store.layout import Store

ScoreColumns = dict[str, NDArray[Any]]

_COLUMNS = [*SPAN_COLUMNS, "score", "label", *BOX_COLUMNS]


@dataclass(frozen=True)
class ScorerOutput:
    """A scorer's scores, and the versions and recipes that produced them."""

    scorer: str
    videos: dict[str, ScoreColumns]  # sorted by frame
    versions: set[int]
    recipes: set[str]
    models: list[ModelVersion]  # empty unless the scorer is a trained model
    training_video_count: int  # scored, and excluded from `videos`


def read_scores(reader: TableReader, scorer: str, videos: Collection[str]) -> ScorerOutput:
    """Return the scores of `scorer` in those of `videos` that did not train it."""
    store = reader.store
    chunks_by_video: dict[str, list[pa.Table]] = defaultdict(list)
    versions, recipes = set[int](), set[str]()
    for rows in reader.iter_rows(get_scores_table(store), scorer, videos):
        versions.update(rows["version"].unique().to_pylist())
        recipes.update(rows["recipe"].unique().to_pylist())
        rows, offset = rows.sort_by("video"), 0
        for group in rows["video"].value_counts().to_pylist():
            video, row_count = group["values"], group["counts"]
            chunks_by_video[video].append(rows.select(_COLUMNS).slice(offset, row_count))
            offset += row_count
    model = find_model(store, scorer)
    models = [require_model(store, f"{model.name}@{n}") for n in sorted(versions)] if model else []
    training_hashes, scores = _list_training_hashes(reader, scorer, models, recipes), {}
    for video, chunks in chunks_by_video.items():
        if reader.videos[video]["content"] not in training_hashes:
            rows = pa.concat_tables(chunks).sort_by("start_frame")
            scores[video] = {name: rows[name].to_numpy() for name in _COLUMNS}
    return ScorerOutput(
        scorer, scores, versions, recipes, models, len(chunks_by_video) - len(scores)
    )


def count_baseline_videos(reader: TableReader, scorer: str, videos: Collection[str]) -> int:
    """Return how many of `videos` are part of the automatic baseline that scored them."""
    if not depends_on_baseline(scorer, reader.settings.get_section):
        return 0
    periods: BaselinePeriods = reader.store.read_manifest().baselines
    settings = reader.settings.baseline
    automatic_key = hash_json(settings.model_dump(mode="json"))
    chosen_key = hash_json(settings.model_dump(mode="json", exclude={"minutes"}))

    def is_in_baseline(video: str) -> bool:
        time_range, camera = reader.get_time_range(video), reader.videos[video]["camera"]
        chosen = periods.get(f"chosen {chosen_key} {camera}", [])
        automatic = periods.get(f"{automatic_key} {camera}", [])
        if not automatic or any((period["since"] or 0) <= time_range.start for period in chosen):
            return False
        replaced = (period for period in automatic if time_range.content in period.get("kept", ()))
        period = next(replaced, automatic[-1])
        baseline_s = sum(duration_s for _, duration_s in period["spans"].values())
        is_member = any(time_range.content in hashes for hashes in period["lists"])
        return is_member and baseline_s >= MIN_BASELINE_DURATION_S

    return sum(map(is_in_baseline, videos))


def _list_training_hashes(
    reader: TableReader, scorer: str, models: list[ModelVersion], recipes: set[str]
) -> set[str]:
    """Return content hashes, which also match a training video that was renamed or copied."""
    hashes = set[str]()
    if depends_on_baseline(scorer, reader.settings.get_section):
        hashes.update(list_chosen_content_hashes(reader.store))
    for model in models or _list_input_models(reader.store, scorer, recipes):
        hashes.update(model.card["videos"], model.card.get("synthetic", ()))
    return hashes


def _list_input_models(store: Store, scorer: str, recipe_keys: set[str]) -> list[ModelVersion]:
    """Return the trained models that `scorer` read under any of `recipe_keys`.

    If a recipe is lost, every model counts, so that no training video is measured.
    """
    recipes = [read_recipe(get_cache_directory(store, scorer, key)) for key in recipe_keys]
    return [
        model
        for model in ModelRepository(store).list_all_versions()
        if any(
            recipe is None or recipe.get(f"{model.name}.model") == model.card["id"]
            for recipe in recipes
        )
    ]
