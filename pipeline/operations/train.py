"""`train` and `synthesize`: train a new model version on labels or marks, or fit each camera."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from pipeline.computation.compute import ComputeLoop
from pipeline.computation.publication import publish_and_repair, summarize_run
from pipeline.computation.state import Runtime, create_state
from pipeline.config.context import RunContext
from pipeline.graph.model_registry import (
    check_features,
    describe_model,
    require_model,
    resolve_method,
    validate_model_name,
)
from pipeline.inventory.record import VideoRecord
from pipeline.inventory.scan import scan_archives
from pipeline.inventory.snapshot import InventorySnapshot
from pipeline.labels.ground_truth import GroundTruth, read_truth
from pipeline.labels.mark_labels import build_normal_truth, build_truth_from_marks
from pipeline.labels.marks import MarkStore
from pipeline.monitoring.run_table import RunRecorder
from pipeline.operations.run_lifecycle import FlowRun, execute_run
from pipeline.planning.graph_selection import GraphFactory
from pipeline.planning.scfm_thresholds import validate_rule_names
from pipeline.results.run import ExcludedCounts, TrainingSummary
from pipeline.tables.inventory_recovery import load_snapshot
from pipeline.training.scene_fit import fit_scenes
from pipeline.training.scfm_fit import fit_scfm_thresholds
from pipeline.training.synthesis import resolve_synthesis_sources, synthesize_clips
from pipeline.training.trainer import ModelTrainer
from stages.core.settings import Section
from stages.registry import CAMERA_FITS, get_methods
from stages.training.method import Method
from storage.cache.cache import CorruptFileError
from storage.errors import UsageError, format_suggestion
from storage.fs.paths import validate_no_credentials
from storage.models import ModelRepository, ModelVersion

logger = logging.getLogger(__name__)

_FIT_FUNCTIONS = {"scene": fit_scenes, "scfm": fit_scfm_thresholds}  # by key of CAMERA_FITS


@dataclass(frozen=True)
class TrainingOptions:
    """The method to train, and its data."""

    method: str
    labels: str | None = None  # the path of a CSV; None: the marks
    name: str | None = None
    continue_from: str | None = None
    synthesizes: bool = False  # also fine-tune `continue_from` on synthetic anomalies
    pictures: str | None = None  # for synthesis: a directory of images and clips for each class

    @property
    def flow(self) -> Literal["train", "synthesize"]:
        """The flow's name in the `runs` table."""
        return "synthesize" if self.synthesizes else "train"

    def validate_request(self, context: RunContext) -> None:
        """Raise UsageError for invalid options, before anything is started or written."""
        for location in filter(None, (self.labels, self.pictures)):
            validate_no_credentials(location)
        if self.method not in (method_names := [*CAMERA_FITS, *get_methods()]):
            raise UsageError(
                f"no method is called '{self.method}'. There are: {', '.join(method_names)}."
                + format_suggestion(self.method, method_names)
            )
        validate_rule_names(context.settings)
        if self.method in CAMERA_FITS:
            if self.labels or self.continue_from or self.name not in (None, self.method):
                raise UsageError(
                    f"{self.method} is fitted for each camera, and takes no --labels, --name or "
                    "--from: select its footage with --match, --camera, --since and --until"
                )
            return
        method = get_methods()[self.method]
        if self.name:
            validate_model_name(self.name)
        if self.synthesizes:
            if not (self.continue_from and method.supports_synthesis):
                raise UsageError("synthesis fine-tunes an open-vocabulary model: name it in --from")
            resolve_synthesis_sources(context.settings, self.pictures)
        if method.needs_anomalies and not (self.labels or MarkStore(context.store).content_hashes):
            raise UsageError(
                f"{self.method} needs --labels FILE, a CSV of video,label; "
                "or marks, from `nightsift review`"
            )


def run_training(
    context: RunContext, runtime: Runtime, flow: FlowRun, options: TrainingOptions
) -> TrainingSummary:
    """Validate `options`, then train or fit under the store's lock."""
    options.validate_request(context)

    def run_phases(context: RunContext, recorder: RunRecorder) -> TrainingSummary:
        snapshot = load_snapshot(context)
        if options.method in CAMERA_FITS:
            return _FIT_FUNCTIONS[options.method](context, runtime, snapshot)
        return _train_model(context, runtime, snapshot, options)

    return execute_run(run_phases, context, runtime, flow)


def _train_model(
    context: RunContext, runtime: Runtime, snapshot: InventorySnapshot, options: TrainingOptions
) -> TrainingSummary:
    """Compute the labeled videos' missing features, train, and publish."""
    store, progress, method = context.store, runtime.progress, get_methods()[options.method]
    parent = require_model(store, options.continue_from) if options.continue_from else None
    settings = _resolve_method_settings(context, method, parent)
    input_names = method.reads(settings)
    loop = ComputeLoop(context, runtime, GraphFactory(context, stages=input_names))
    input_steps = [loop.factory.template.steps[name] for name in input_names]
    if method.validate_weights:
        method.validate_weights(input_steps[0].weights)
    if parent:
        check_features(parent, [step.cache.recipe for step in input_steps])
    if not store.read_manifest().imported:
        snapshot = scan_archives(context, snapshot, progress)
    truth = _load_truth(context, snapshot, method, options.labels)
    labeled = [r for r in snapshot.select_records(context) if r.video in truth.videos]
    records = [record for record in labeled if not truth.videos[record.video].is_test_split]
    _validate_labels(method, truth, records)

    state = loop.compute_videos(create_state(context, snapshot, records))
    synthetic = None
    if options.synthesizes:
        synthetic = synthesize_clips(input_steps[0], context.settings, options.pictures, progress)
    model_name = options.name or (parent.name if parent else method.name)
    while True:
        inputs = {
            record.content: {name: state.graphs[record.video].steps[name] for name in input_names}
            for record in state.records
        }
        usable = [
            r
            for r in state.records
            if all(runtime.cache_index.has_output(s, r.content) for s in inputs[r.content].values())
        ]
        if unusable_count := len(records) - len(usable):
            _validate_labels(method, truth, usable, unusable_count)
        trainer = ModelTrainer(context, method, settings, parent, inputs, progress, synthetic)
        try:
            model = trainer.train_model(model_name, truth, usable)
            break
        except CorruptFileError as error:
            logger.warning("training restarts: %s", error)
            if not loop.accept_corrupt_paths([error.path]):
                raise
            state = loop.compute_videos(state)
    logger.info("trained %s on %d videos", model, len(usable))
    return TrainingSummary(
        **dict(summarize_run(loop, publish_and_repair(loop, state))),
        model=describe_model(model, ModelRepository(store)) | {"metrics": model.card["metrics"]},
        left_out=ExcludedCounts(
            marked_test=len(labeled) - len(records), without_features=unusable_count
        ),
    )


def _resolve_method_settings(
    context: RunContext, method: Method[Any], parent: ModelVersion | None
) -> Section:
    """Return the settings of `parent`, which the user may not change, or else new ones."""
    explicit = context.settings.get_section(method.section_name).model_dump(exclude_unset=True)
    if not parent:
        defaults = method.imported_defaults if context.store.read_manifest().imported else {}
        new_settings: Section = method.settings.model_validate({**defaults, **explicit})
        return new_settings
    parent_method, settings = resolve_method(parent)
    changed = [key for key, value in explicit.items() if value != getattr(settings, key, None)]
    if parent_method is not method or changed:
        subject = f"{method.section_name}.{changed[0]}" if changed else "the method"
        raise UsageError(f"{subject} is not as in {parent}: train without --from to change it")
    return settings


def _load_truth(
    context: RunContext, snapshot: InventorySnapshot, method: Method[Any], labels_path: str | None
) -> GroundTruth:
    """A method that needs no anomalies gets only normal labels; without a file, all footage."""
    if not labels_path:
        build_truth = build_truth_from_marks if method.needs_anomalies else build_normal_truth
        return build_truth(context.store, snapshot.select_records(context))
    truth = read_truth(Path(labels_path), snapshot.records, context.selector, context.settings)
    if method.needs_anomalies:
        return truth
    videos = {
        video: replace(entry, labels=labels)
        for video, entry in truth.videos.items()
        if (labels := [label for label in entry.labels if not label.is_anomalous])
    }
    return replace(truth, videos=videos)


def _validate_labels(
    method: Method[Any], truth: GroundTruth, records: list[VideoRecord], unusable_count: int = 0
) -> None:
    """Raise UsageError if the labels of `records` conflict, or lack a class that `method` needs."""
    if not method.needs_anomalies:
        if not records:
            raise UsageError("the selection holds no normal video that has frames or footage")
        return
    first_by_hash: dict[str, VideoRecord] = {}
    for record in records:
        first = first_by_hash.setdefault(record.content or record.video, record)
        first_entry, entry = truth.videos[first.video], truth.videos[record.video]
        if first_entry.is_anomalous != entry.is_anomalous:
            raise UsageError(
                f"{truth.path}, rows {first_entry.row} and {entry.row}: '{first.video}' and "
                f"'{record.video}' are the same footage, labeled both normal and anomalous"
            )
    labels = [label for record in records for label in truth.videos[record.video].labels]
    anomalous_count = sum(label.is_anomalous for label in labels)
    if 0 < anomalous_count < len(labels):
        return
    if not truth.path:
        raise UsageError(
            f"the selected videos that can be used have {anomalous_count} true marks and "
            f"{len(labels) - anomalous_count} false ones, and training needs both: "
            "a lower events.threshold gives more events to mark"
        )
    rows, kind = sorted(label.row for label in labels), "anomalous" if anomalous_count else "normal"
    problem = f"rows {rows[0]} to {rows[-1]} are all {kind}" if rows else "no row can be used"
    if unusable_count:
        problem += f" ({unusable_count} videos lack both features and readable footage)"
    raise UsageError(f"{truth.path}: {problem}; training needs normal and anomalous ones")
