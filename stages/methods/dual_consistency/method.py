"""`dual-consistency`: weakly supervised, on snippet features and the targets that SCFM selects."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from stages.core.arrays import ArrayRows, Columns, compute_frame_offsets
from stages.core.schemas import BOX_COLUMNS, compute_odds
from stages.core.stage import Stage
from stages.features.detection.scfm import select_targets
from stages.methods.dual_consistency.settings import DualConsistencySettings
from stages.training.method import (
    FeatureShapes,
    Method,
    StoredModel,
    TrainingContext,
    TrainingExample,
    TrainingResult,
)
from stages.training.mil_bags import MilModelSpec
from stages.training.model_scorer import build_model_stage

if TYPE_CHECKING:
    from stages.training.network import MilNetwork

_TYPICAL_MOTION_Z = 0.7


class SnippetFeatures:
    """A `FeatureReader` of snippet embeddings."""

    def __init__(self, inputs: Mapping[str, Columns]) -> None:
        self._snippets = inputs["embeddings"]["snippet"]

    def read(self, snippets: slice) -> ArrayRows:
        """Return "snippet" (n, c)."""
        return {"snippet": self._snippets[snippets]}

    def get_label_columns(self) -> Mapping[str, Any]:
        """Return a constant label."""
        return {"label": ["anomaly"] * len(self._snippets)}


class SnippetTargetFeatures(SnippetFeatures):
    """A `FeatureReader` of snippet embeddings and the crops of M targets per snippet."""

    def __init__(self, inputs: Mapping[str, Columns], target_count: int) -> None:
        super().__init__(inputs)
        self._crops, self._thresholds = inputs["crops"], inputs["thresholds"]
        confidence, baseline = self._crops["frame_confidence"][:], self._thresholds["threshold"]
        self._frame_rows, self._rule_indices, _ = select_targets(
            confidence,
            self._thresholds.get("ranking", baseline),
            compute_frame_offsets(self._crops),
            target_count,
        )
        # Relative to the baseline threshold, so that confirming detections does not rescale it.
        self._z = confidence[self._frame_rows, self._rule_indices] / baseline[self._rule_indices]
        self._motion = _compute_motion(inputs["scene"], self._crops) if "scene" in inputs else None

    def read(self, snippets: slice) -> ArrayRows:
        """Return "snippet", "targets" (n, M, c), "log_z" (n, M) and, with `scene`, "motion" (n,).

        No feature identifies a target's rule, so rules can change after training.
        """
        rows, rule_indices = self._frame_rows[snippets], self._rule_indices[snippets]
        crops = self._crops["frame_features"][rows.min() : rows.max() + 1]
        return {
            **super().read(snippets),
            **({} if self._motion is None else {"motion": self._motion[snippets]}),
            "targets": crops[rows - rows.min(), rule_indices],
            "log_z": np.log(np.maximum(self._z[snippets], 1e-3)).astype(np.float32),
        }

    def get_label_columns(self) -> Mapping[str, Any]:
        """Return the rule and box of each snippet's top target."""
        rows, rule_indices = self._frame_rows[:, 0], self._rule_indices[:, 0]
        boxes = self._crops["frame_box"][:][rows, rule_indices]
        return {
            "label": self._thresholds["rule"][rule_indices],
            "box_frame": self._crops["frame_index"][:][rows],
            **dict(zip(BOX_COLUMNS, boxes.T, strict=True)),
        }


def _compute_motion(scene: Columns, snippets: Columns) -> NDArray[np.float32]:
    """Return log(mean z of `scene` / typical z) per snippet; 0 where `scene` has no scores."""
    edges = np.searchsorted(
        scene["start_frame"], [snippets["start_frame"][:], snippets["end_frame"][:]]
    )
    start_sums, end_sums = np.append(0, compute_odds(scene["score"]).cumsum())[edges]
    counts = edges[1] - edges[0]
    z = np.where(counts, (end_sums - start_sums) / np.maximum(counts, 1), _TYPICAL_MOTION_Z)
    return np.asarray(np.log(np.maximum(z / _TYPICAL_MOTION_Z, 0.5)), np.float32)


def _get_input_stages(settings: DualConsistencySettings) -> tuple[str, ...]:
    if settings.fusion == "snippet":
        return ("embeddings",)
    return ("embeddings", "crops", "thresholds", *(["scene"] if settings.sees_motion else []))


def _create_feature_reader(
    settings: DualConsistencySettings, inputs: Mapping[str, Columns]
) -> SnippetFeatures:
    if settings.fusion == "snippet":
        return SnippetFeatures(inputs)
    return SnippetTargetFeatures(inputs, settings.targets)


def _build_network(settings: DualConsistencySettings, shapes: FeatureShapes) -> "MilNetwork":
    from stages.methods.dual_consistency.network import DualConsistencyNetwork

    return DualConsistencyNetwork(settings, shapes)


_MODEL_SPEC = MilModelSpec(_create_feature_reader, _build_network)


def _train_model(
    context: TrainingContext[DualConsistencySettings], examples: Sequence[TrainingExample]
) -> TrainingResult:
    from stages.training.mil_trainer import train_mil_network

    return train_mil_network(_MODEL_SPEC, context, examples)


def _build_stages(model: StoredModel[DualConsistencySettings]) -> list[Stage[Any]]:
    reads = _get_input_stages(model.settings)
    return [build_model_stage(_MODEL_SPEC, model, reads, DUAL_CONSISTENCY.version)]


DUAL_CONSISTENCY: Method[DualConsistencySettings] = Method(
    name="dual-consistency",
    version=1,
    settings=DualConsistencySettings,
    reads=_get_input_stages,
    train=_train_model,
    build_stages=_build_stages,
    # Published features are of untrimmed videos, of which the anomaly is a small fraction.
    imported_defaults={"fusion": "snippet", "top_share": 1 / 16},
)
