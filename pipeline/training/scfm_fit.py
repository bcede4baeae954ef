"""`train scfm`: set each rule's threshold η to the mean confidence of its boxes marked true.

The thresholds are stored in the manifest, so a new mark makes no score stale until the next fit.
"""

from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean

from pipeline.computation.compute import ComputeLoop
from pipeline.computation.publication import Publication, summarize_run
from pipeline.computation.state import Runtime, create_state
from pipeline.config.context import RunContext
from pipeline.inventory.snapshot import InventorySnapshot
from pipeline.labels.marks import MarkStore
from pipeline.planning.graph_selection import GraphFactory
from pipeline.planning.scfm_thresholds import make_threshold_key
from pipeline.results.run import ConfirmedThreshold, TrainingSummary
from stages.registry import CAMERA_FITS
from storage.cache.cache import Cache
from storage.errors import UsageError


def fit_scfm_thresholds(
    context: RunContext, runtime: Runtime, snapshot: InventorySnapshot
) -> TrainingSummary:
    """Fit and store a threshold for each camera and rule that has a selected true mark."""
    store, marks, stage = context.store, MarkStore(context.store), CAMERA_FITS["scfm"].input_stage
    records = [r for r in snapshot.select_records(context) if r.content in marks.content_hashes]
    loop = ComputeLoop(context, runtime, GraphFactory(context, stages=[stage]))
    state = loop.compute_videos(create_state(context, snapshot, records))
    confidences: dict[tuple[str, str], list[float]] = defaultdict(list)  # by camera and rule
    for record in {(r.camera, r.content): r for r in state.records}.values():
        step = state.graphs[record.video].steps[stage]
        if runtime.cache_index.has_output(step, record.content):
            for rule, confidence in _iter_confirmed_detections(step.cache, record.content, marks):
                confidences[record.camera, rule].append(confidence)
    if not confidences:
        raise UsageError(
            "no selected event that a rule raised is marked true: mark some in `nightsift review`"
        )
    confirmed = [
        ConfirmedThreshold(
            camera=camera, rule=rule, detections=len(values), threshold=fmean(values)
        )
        for (camera, rule), values in sorted(confidences.items())
    ]
    thresholds: dict[str, dict[str, float]] = defaultdict(dict)
    for entry in confirmed:
        thresholds[make_threshold_key(context.settings, entry.camera)][entry.rule] = entry.threshold
    store.update_manifest(confirmed=store.read_manifest().confirmed | thresholds)
    return TrainingSummary(**dict(summarize_run(loop, Publication(state))), confirmed=confirmed)


def _iter_confirmed_detections(
    cache: Cache, content_hash: str, marks: MarkStore
) -> Iterator[tuple[str, float]]:
    """Yield the rule and confidence of each detection that a true mark's box showed."""
    boxes = {(m.label, m.box_frame) for m in marks.get_marks(content_hash) if m.verdict == "true"}
    with cache.open_columns(content_hash) as columns:
        for rule, frame in boxes:
            matches = columns["confidence"][(columns["rule"] == rule) & (columns["frame"] == frame)]
            if len(matches):
                yield rule, float(matches[0])
