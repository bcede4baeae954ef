"""Rule detectors: they extract features from frames once, and answer rules from the cache."""

from collections.abc import Sequence

from pydantic import Field, field_validator

from stages.core.device import Hardware
from stages.core.networks import Detector, DetectorPlugin, RuleQueryFunction
from stages.core.settings import Section
from stages.core.weights import ModelReference, Weights, split_plugin_prefix
from stages.core.zones import ZoneSettings
from stages.text.prompts import Phrase
from storage.errors import UsageError

_MAX_RULES = 64
DEFAULT_RULES = ("bicycle", "motorcycle", "skateboard", "ladder", "suitcase", "dog", "fire", "gun")
_OWLVIT_THRESHOLD_BOUNDS, _MDETR_THRESHOLD_BOUNDS = (0.01, 0.25), (0.5, 0.9)


class RuleSettings(Section):
    """The [rules] section."""

    prompts: tuple[Phrase, ...] = Field(default=DEFAULT_RULES, min_length=1)
    """Up to 64 descriptions of objects that are anomalous. A camera can override them."""

    @field_validator("prompts")
    @classmethod
    def _sort_prompts(cls, prompts: tuple[str, ...]) -> tuple[str, ...]:
        if (rule_count := len(set(prompts))) > _MAX_RULES:
            # Not a ValueError, which would be reported with the whole list.
            raise UsageError(f"rules.prompts has {rule_count} rules; the limit is {_MAX_RULES}")
        return tuple(sorted(set(prompts)))  # so that reordering them invalidates no cache


class DetectorSettings(Section):
    """The [detector] section."""

    model: ModelReference = "google/owlvit-base-patch32"
    """OWL-ViT: a Hugging Face id or directory. MDETR: "mdetr", a checkpoint or URL. Or a plugin."""

    frames: int = Field(default=1, ge=1, le=128)
    """Frames per snippet that the detector runs on."""

    target_frames: int = Field(default=3, ge=1, le=128)
    """Frames per snippet from which a trained model selects its targets, including `frames`."""

    side: int = Field(default=0, ge=0, le=2048)
    """Input size. OWL-ViT: the side of a square of equal area (0: 480). MDETR: short side (800)."""

    kept_cells: int = Field(default=64, ge=1, le=4096)
    """OWL-ViT cells cached per frame, from which any rule is answered without the footage."""


def is_mdetr(model: str) -> bool:
    """Return whether `model` refers to MDETR. Only the name is used, so planning reads no file."""
    if split_plugin_prefix(model)[0]:
        return False
    return model == "mdetr" or "://" in model or model.endswith((".pth", ".pt", ".safetensors"))


def get_threshold_bounds(settings: DetectorSettings, weights: Weights) -> tuple[float, float]:
    """Return the range of a fitted threshold.

    A lower confidence is noise. A higher one is a true detection, even if it fills the baseline.
    """
    if isinstance(weights.plugin, DetectorPlugin):
        return weights.plugin.threshold_bounds
    return _MDETR_THRESHOLD_BOUNDS if is_mdetr(settings.model) else _OWLVIT_THRESHOLD_BOUNDS


def load_detector(
    settings: DetectorSettings, weights: Weights, hardware: Hardware, rules: RuleSettings | None
) -> Detector:
    """Load the detector. `rules` is given only for MDETR, whose image pass depends on them."""
    if isinstance(weights.plugin, DetectorPlugin):
        return weights.plugin.load(weights.resolve_optional_path(), settings, hardware)
    if rules:
        from stages.models.mdetr import MdetrDetector

        return MdetrDetector(weights.resolve_path(), rules.prompts, settings.side, hardware)
    from stages.models.owlvit import OwlVit

    return OwlVit(weights.resolve_path(), settings.side, settings.kept_cells, hardware)


def load_rule_query(
    settings: DetectorSettings, weights: Weights, rules: Sequence[str], zones: ZoneSettings
) -> RuleQueryFunction:
    """Return the function that finds each rule's best box outside `zones` in cached features."""
    if isinstance(weights.plugin, DetectorPlugin):
        return weights.plugin.load_rule_query(weights.resolve_optional_path(), rules, zones)
    if is_mdetr(settings.model):
        return lambda rows: (
            rows["frame_confidence"] * ~zones.contains_box_centers(rows["frame_box"]),
            rows["frame_box"],
        )
    from stages.models.cell_packing import find_best_cells
    from stages.models.owlvit import embed_queries

    queries = embed_queries(weights.resolve_path(), rules)
    return lambda rows: find_best_cells(
        rows, queries, zones.contains_box_centers(rows["frame_box"] / 65535)
    )
