"""Training a method on labeled cached features, and storing the model with its card."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass
from datetime import UTC, datetime
from typing import Any

import numpy as np

from pipeline.common.progress import Progress
from pipeline.config.context import RunContext
from pipeline.execution.stage_loader import open_inputs
from pipeline.graph.builder import Step
from pipeline.graph.model_registry import build_feature_recipe
from pipeline.inventory.record import VideoRecord
from pipeline.labels.ground_truth import GroundTruth
from stages.core.device import Hardware, get_cpu_count
from stages.core.settings import Section
from stages.text.prompts import deduplicate_classes
from stages.training.method import (
    Method,
    StepCallback,
    SyntheticData,
    TrainingContext,
    TrainingExample,
    TrainSettings,
)
from storage.errors import UsageError
from storage.hashing import hash_json
from storage.models import CheckpointStore, ModelRepository, ModelVersion

_FINE_TUNING_DEFAULTS = {"steps": 50, "learning_rate": 3e-5, "batch": 20}


@dataclass(frozen=True)
class ModelTrainer:
    """Trains `method` with its `settings`, from scratch or from `parent_model`."""

    context: RunContext
    method: Method[Any]
    settings: Section
    parent_model: ModelVersion | None
    inputs: Mapping[str, Mapping[str, Step]]  # by content hash, then by stage name
    progress: Progress
    synthetic: SyntheticData | None = None

    def train_model(
        self, name: str, truth: GroundTruth, records: Sequence[VideoRecord]
    ) -> ModelVersion:
        """Train on the labels of `records`, and return the new version of model `name`."""
        from stages.training.torch_state import preserve_torch_state

        self.progress.start_phase("Reading labeled videos")
        store, run_settings = self.context.store, self.context.settings.run
        # Sorted by content hash, so that the model depends on neither file names nor row order.
        examples = sorted(
            {example for record in records for example in self._iter_examples(truth, record)},
            key=astuple,
        )
        train_settings = self._resolve_train_settings(len(examples))
        card = self._build_card(examples, train_settings)
        keys = [[step.key for step in self.inputs[example.video].values()] for example in examples]
        checkpoints = CheckpointStore(store, hash_json([card, list(map(astuple, examples)), keys]))
        hardware = Hardware(
            run_settings.device, run_settings.precision, model_threads=get_cpu_count()
        )
        training_context = TrainingContext(
            method_settings=self.settings,
            settings=train_settings,
            hardware=hardware,
            open_video=lambda content_hash: open_inputs(self.inputs[content_hash], content_hash),
            get_checkpoint=checkpoints.select_phase,
            start_phase=self._start_phase,
            parent_weights=self.parent_model.weights_path.read_bytes()
            if self.parent_model
            else None,
            parent_card=self._parent_card,
            weights=self._get_first_step(examples[0].video).weights,
            synthetic=self.synthetic,
        )
        with preserve_torch_state(hardware):
            result = self.method.train(training_context, examples)
        videos = {record.content: record.video for record in records}
        card |= {
            **result.card_fields,
            "id": hash_json([card, hashlib.sha256(result.weights).hexdigest()]),
            "created_utc": datetime.now(UTC).isoformat(timespec="seconds"),
            "shapes": result.shapes,
            "metrics": result.metrics,
            "videos": self._parent_card.get("videos", {}) | videos,
            "held_out": sorted(result.validation_videos),
        }
        model = ModelRepository(store).add_model(name, result.weights, card)
        checkpoints.clear()
        return model

    @property
    def _parent_card(self) -> Mapping[str, Any]:
        return self.parent_model.card if self.parent_model else {}

    def _resolve_train_settings(self, example_count: int) -> TrainSettings:
        """Return the user's [train] settings over the method's or the fine-tuning defaults."""
        defaults: Mapping[str, Any] = {}
        if self.synthetic:
            defaults = _FINE_TUNING_DEFAULTS
        elif self.method.get_train_defaults:
            defaults = self.method.get_train_defaults(self.settings, example_count)
        explicit_settings = self.context.settings.train.model_dump(exclude_unset=True)
        return TrainSettings.model_validate({**defaults, **explicit_settings})

    def _build_card(
        self, examples: Sequence[TrainingExample], train_settings: TrainSettings
    ) -> dict[str, Any]:
        """Return the fields of the model card that are fixed before training."""
        synthetic, steps = self.synthetic, self.inputs[examples[0].video].values()
        classes = sorted({example.label for example in examples} - {""})
        clip_labels, synthesis = {}, None
        if synthetic:
            clip_labels = {clip.source_hash: clip.label for clip in synthetic.clips}
            synthesis = {"videos": synthetic.videos_per_batch, "real_weight": synthetic.real_weight}
        return {
            "method": self.method.name,
            "method_version": self.method.version,
            "settings": self.settings.model_dump(mode="json"),
            "train": train_settings.model_dump(mode="json"),
            "features": build_feature_recipe(step.cache.recipe for step in steps),
            "continues": self.parent_model and str(self.parent_model),
            "classes": deduplicate_classes([*self._parent_card.get("classes", ()), *classes]),
            "synthetic": self._parent_card.get("synthetic", {}) | clip_labels,
            "synthesis": synthesis,
        }

    def _iter_examples(self, truth: GroundTruth, record: VideoRecord) -> Iterator[TrainingExample]:
        """Yield each label of `record` as the range of snippets that it overlaps."""
        unit = truth.unit or "frame"
        with self._get_first_step(record.content).cache.open_columns(record.content) as columns:
            starts, ends = columns[f"start_{unit}"][:], columns[f"end_{unit}"][:]
        for label in truth.videos[record.video].labels:
            label_start, label_end = label.span or (0, np.inf)
            start = int(np.searchsorted(ends, label_start, "right"))
            end = int(np.searchsorted(starts, label_end))
            if start < end:
                yield TrainingExample(
                    record.content, len(starts), start, end, label.is_anomalous, label.name
                )
            elif truth.path:
                raise UsageError(
                    f"{truth.path}, row {label.row}: '{record.video}' has no footage in that span"
                )

    def _get_first_step(self, content_hash: str) -> Step:
        return next(iter(self.inputs[content_hash].values()))

    def _start_phase(self, phase: str, step_count: int) -> StepCallback:
        self.progress.start_phase(phase, step_count)
        return self.progress.set_completed
