"""SCFM's thresholds that are given and not fitted: in the settings, or pinned from the marks."""

from collections.abc import Mapping
from typing import Any

from pipeline.config.schema import Settings
from storage.errors import UsageError, format_suggestion
from storage.hashing import hash_json


def validate_rule_names(settings: Settings) -> None:
    """Raise UsageError if a threshold's name nearly matches a rule. It may outlast its rule."""
    variants = (settings, *map(settings.apply_camera_overrides, settings.cameras))
    rules = {
        rule
        for variant in variants
        for rule in variant.get_section("rules").model_dump()["prompts"]
    }
    for setting in ("thresholds", "confirmed"):
        given = settings.get_section("scfm").model_dump()[setting].keys()
        for name in sorted(given - rules):
            if hint := format_suggestion(name, sorted(rules - given), min_similarity=0.85):
                raise UsageError(
                    f"scfm.{setting}: correct or remove '{name}', which is not a rule.{hint}"
                )


def make_threshold_key(settings: Settings, camera: str) -> str:
    """Return the manifest key of a camera's thresholds. Each detector has its own scale."""
    return f"{hash_json(settings.get_section('detector').model_dump()['model'])} {camera}"


def apply_confirmed_thresholds(
    settings: Settings, camera: str, pinned: Mapping[str, Any]
) -> Settings:
    """Return `settings` with the `pinned` thresholds. scfm.confirmed overrides them."""
    if not (thresholds := pinned.get(make_threshold_key(settings, camera))):
        return settings
    scfm = settings.get_section("scfm")
    confirmed = thresholds | scfm.model_dump()["confirmed"]
    return settings.model_copy(update={"scfm": scfm.model_copy(update={"confirmed": confirmed})})
