"""Trained models by name: finding, checking, listing and promoting them."""

import json
from collections import Counter
from collections.abc import Iterable
from typing import Any

from stages.core.settings import Section
from stages.registry import (
    RESERVED_CACHE_NAMES,
    find_plugin_origin,
    get_methods,
    get_non_feature_prefixes,
    get_scorer_names,
    get_stages,
)
from stages.training.method import Method, StoredModel
from storage.cache.cache import Recipe
from storage.errors import UsageError, format_suggestion
from storage.models import MODEL_NAME_PATTERN, ModelRepository, ModelVersion
from storage.store.layout import Store


def find_model(store: Store, scorer: str) -> ModelVersion | None:
    """Return the trained model called `scorer`, or None if that is a registered scorer."""
    models = ModelRepository(store)
    if scorer in get_scorer_names():
        if (origin := find_plugin_origin(scorer)) and (model := models.find_model(scorer)):
            raise UsageError(
                f"'{scorer}' is both a trained model and a scorer of the plugin {origin}: "
                f"select the model as {model}, or uninstall the plugin"
            )
        return None
    if model := models.find_model(scorer):
        return model
    names = [*get_scorer_names(), *models.list_names()]
    hint = format_suggestion(scorer, names) or " If a plugin provides it, install that plugin."
    raise UsageError(f"no scorer is called '{scorer}'. There are: {', '.join(names)}.{hint}")


def require_model(store: Store, reference: str) -> ModelVersion:
    """Return the trained model that `reference` names, or raise UsageError."""
    if model := find_model(store, reference):
        return model
    raise UsageError(f"'{reference}' is a registered scorer, not a trained model")


def resolve_method(model: ModelVersion) -> tuple[Method[Any], Section]:
    """Return the method of `model`, and the settings that it was trained with."""
    method = get_methods().get(model.card["method"])
    if method is None:
        raise UsageError(
            f"{model} needs the method '{model.card['method']}': install the plugin that has it"
        )
    if method.version != model.card["method_version"]:
        raise UsageError(f"{model} was trained by another version of nightsift: train it again")
    return method, method.settings.model_validate(model.card["settings"])


def make_stored_model(model: ModelVersion) -> StoredModel[Any]:
    """Return `model` in the form that its method builds stages from."""
    return StoredModel(model.name, resolve_method(model)[1], model.weights_path, model.card)


def build_feature_recipe(recipes: Iterable[Recipe]) -> dict[str, Any]:
    """Return the entries of `recipes` that must not change once a model is trained on them."""
    excluded = get_non_feature_prefixes()
    return {k: v for recipe in recipes for k, v in recipe.items() if not k.startswith(excluded)}


def check_features(model: ModelVersion, recipes: Iterable[Recipe]) -> None:
    """Raise UsageError if `recipes` differ from the features that `model` was trained on."""
    trained, given = model.card["features"], build_feature_recipe(recipes)
    differences = [
        f"{key} was {json.dumps(trained.get(key))} and is {json.dumps(given.get(key))}"
        for key in sorted({*trained, *given})
        if trained.get(key) != given.get(key)
    ]
    if differences:
        raise UsageError(
            f"{model} was trained on other features: {'; '.join(differences)}. "
            "Restore its settings, or train it again"
        )


def validate_model_name(name: str) -> None:
    """Raise UsageError if `name` is malformed, or is the name of a stage."""
    if not MODEL_NAME_PATTERN.fullmatch(name):
        raise UsageError(
            f"--name {name}: use up to 64 letters, digits, dots, dashes and underscores"
        )
    if name.lower() in (*get_stages(), *RESERVED_CACHE_NAMES):
        raise UsageError(f"--name {name} is the name of a stage: choose another")


def describe_model(model: ModelVersion, models: ModelRepository) -> dict[str, Any]:
    """Return the fields that `nightsift models` shows for `model`."""
    card = model.card
    return {
        "name": model.name,
        "version": model.version,
        "is_current": models.find_model(model.name) == model,
        "videos": len(card["videos"]),
        "classes": card.get("classes", []),
        "synthetic": dict(Counter(card.get("synthetic", {}).values())),
        "validation": card["metrics"]["validation"],
        **{key: card[key] for key in ("method", "created_utc", "continues")},
    }


def list_models(store: Store) -> dict[str, Any]:
    """Return a description of every model version, under the key "models"."""
    models = ModelRepository(store)
    return {"models": [describe_model(model, models) for model in models.list_all_versions()]}


def promote_model(store: Store, reference: str) -> dict[str, Any]:
    """Make NAME@VERSION the current version of NAME, and return the updated model list."""
    if "@" not in reference:
        raise UsageError(f"say which version to promote, as {reference}@2")
    model = require_model(store, reference)
    ModelRepository(store).promote_model(model)
    return list_models(store) | {"promoted": str(model)}
