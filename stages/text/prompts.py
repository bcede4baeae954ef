"""Class names, the prompts that describe them, and their embeddings."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from stages.core.math import l2_normalize
from stages.core.weights import Weights
from stages.models.backbones import embed_phrases, has_text_encoder
from storage.errors import UsageError

Phrase = Annotated[str, Field(min_length=1, max_length=200)]

DEFAULT_ANOMALIES = (
    "fighting",
    "road accident",
    "fire",
    "explosion",
    "robbery",
    "burglary",
    "vandalism",
    "shooting",
    "person falling",
)

DEFAULT_NORMAL_PHRASES = (
    "an empty street",
    "an empty room",
    "an empty corridor",
    "a quiet car park",
    "a yard at night",
    "a building entrance",
    "a warehouse",
    "an office",
    "a shop",
    "a restaurant",
    "a park",
    "a railway platform",
    "a road with normal traffic",
    "cars driving through a junction",
    "cars waiting at a traffic light",
    "a car parking",
    "a person walking",
    "people walking along a pavement",
    "a crowd walking calmly",
    "people standing",
    "people talking",
    "people sitting",
    "people waiting in a queue",
    "people shopping",
    "a customer paying at a counter",
    "people working",
    "people eating",
    "a person carrying a bag",
    "a person opening a door",
    "a dark picture",
)

_FIGHTING = (
    "people fighting",
    "a street fight",
    "a person punching another person",
    "a person kicking another person",
    "people wrestling on the ground",
    "a violent brawl",
)
_ROAD_ACCIDENT = (
    "a car crash",
    "two vehicles colliding",
    "a car hitting a pedestrian",
    "a motorbike crashing",
    "an overturned vehicle",
    "a traffic accident",
)
_FIRE = ("a fire burning", "flames and smoke", "a building on fire", "a burning car")
_FALLING = ("a person falling down", "a person collapsing", "a person lying on the ground")
_THEFT = ("a thief stealing", "a person snatching a bag", "a person breaking into a car")
_DESCRIPTIONS = {
    "fighting": _FIGHTING,
    "fight": _FIGHTING,
    "road accident": _ROAD_ACCIDENT,
    "car accident": _ROAD_ACCIDENT,
    "fire": _FIRE,
    "arson": ("a person setting something on fire", *_FIRE),
    "explosion": ("an explosion", "a fireball", "a blast with flying debris and smoke"),
    "robbery": ("an armed robbery", "a masked robber threatening a cashier", "a mugging"),
    "burglary": ("a burglar breaking in", "a person forcing a door", "a person climbing a fence"),
    "vandalism": ("a person smashing a window", "a person spraying graffiti", "wrecking property"),
    "shooting": ("a person firing a gun", "a person pointing a gun", "a gunfight"),
    "person falling": _FALLING,
    "fall": _FALLING,
    "assault": ("a person attacking another person", "a person being beaten"),
    "abuse": ("a person hitting a helpless person", "a person mistreating an animal"),
    "arrest": ("police arresting a person", "officers handcuffing a suspect"),
    "shoplifting": ("a shoplifter", "a person hiding goods in a bag in a shop"),
    "stealing": _THEFT,
    "theft": _THEFT,
}
# Soft hyphen, zero-width space, direction marks, word joiner and byte order mark.
_INVISIBLE_PATTERN = re.compile(r"[\u00ad\u200b\u200e\u200f\u2060\ufeff]")
_TEMPLATES = ("{}", "a video of {}", "security camera footage of {}")
_vector_cache: dict[Weights, dict[str, NDArray[np.float32]]] = {}


def expand_class_prompts(name: str) -> list[str]:
    """Return a class name, followed by its built-in descriptions if it has any."""
    return [name, *_DESCRIPTIONS.get(get_class_key(name), ())]


def normalize_class_name(name: str) -> str:
    """Return `name` in NFKC, with single ASCII spaces and without invisible characters."""
    return " ".join(unicodedata.normalize("NFKC", _INVISIBLE_PATTERN.sub("", name)).split())


def get_class_key(name: str) -> str:
    """Return a key shared by "RoadAccidents", "road_accident" and "Road accident" in any form."""
    separator = r"(?<=[a-z])(?=[A-Z])|[_\u2010-\u2015-]"
    words = re.sub(separator, " ", normalize_class_name(name)).casefold().split()
    return re.sub(r"(?<=\w\w[^s])s$", "", " ".join(words))


def deduplicate_classes(names: Iterable[str]) -> list[str]:
    """Return the first spelling of each class."""
    spellings: dict[str, str] = {}
    for name in names:
        spellings.setdefault(get_class_key(name), name)
    return list(spellings.values())


def apply_prompt_templates(phrase: str) -> list[str]:
    """Return `phrase` in each template. Averaging over them cancels the effect of phrasing."""
    return [template.format(phrase) for template in _TEMPLATES]


def compute_phrase_vectors(weights: Weights, phrases: Sequence[str]) -> NDArray[np.float32]:
    """Return (phrases, d) unit vectors, each averaged over the prompt templates."""
    prompts = [prompt for phrase in phrases for prompt in apply_prompt_templates(phrase)]
    vectors = l2_normalize(embed_phrases(weights, prompts))
    return l2_normalize(vectors.reshape(len(phrases), -1, vectors.shape[1]).mean(axis=1))


def compute_group_vectors(
    weights: Weights, groups: Sequence[Sequence[str]]
) -> list[NDArray[np.float32]]:
    """Return `compute_phrase_vectors` of each group, cached by weights and phrase."""
    cached = _vector_cache.setdefault(weights, {})
    if missing := [
        p for p in dict.fromkeys(p for group in groups for p in group) if p not in cached
    ]:
        cached |= zip(missing, compute_phrase_vectors(weights, missing), strict=True)
    return [np.stack([cached[phrase] for phrase in group]) for group in groups]


def compute_class_vectors(weights: Weights, names: Sequence[str]) -> NDArray[np.float32]:
    """Return (classes, d) unit vectors, each averaged over the prompts of its class."""
    groups = compute_group_vectors(weights, [expand_class_prompts(name) for name in names])
    return l2_normalize(np.stack([phrases.mean(axis=0) for phrases in groups]))


def require_text_encoder(weights: Mapping[str, Weights]) -> None:
    """Raise UsageError unless the backbone in `weights` has a text encoder."""
    if "embeddings" not in weights:
        raise UsageError("this store holds imported features, and has no text encoder")
    if not has_text_encoder(backbone := weights["embeddings"]):
        name = f"'{backbone.plugin.name}'" if backbone.plugin else "I3D"
        raise UsageError(
            f"{name} has no text encoder: change embeddings.backbone, or remove what requires one, "
            "such as 'text' in run.scorers and combined.signals"
        )
