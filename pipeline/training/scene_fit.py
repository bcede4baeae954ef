"""`train scene`: make the selected footage its cameras' baseline."""

from collections import defaultdict
from dataclasses import replace

from pipeline.computation.compute import ComputeLoop
from pipeline.computation.publication import publish_and_repair, summarize_run
from pipeline.computation.state import Runtime, create_state
from pipeline.config.context import RunContext
from pipeline.inventory.record import VideoRecord
from pipeline.inventory.scan import scan_archives
from pipeline.inventory.snapshot import InventorySnapshot
from pipeline.planning.baselines import BaselineManager
from pipeline.planning.graph_selection import GraphFactory
from pipeline.results.run import TrainingSummary
from stages.registry import CAMERA_FITS, get_scorer_names, is_calibrated_scorer
from storage.cache.cache import Cache
from storage.errors import UsageError
from storage.fs.paths import path_exists


def fit_scenes(
    context: RunContext, runtime: Runtime, snapshot: InventorySnapshot
) -> TrainingSummary:
    """Set the baselines, then rescore those cameras' videos: all, or those from --since on."""
    factory = GraphFactory(context, scorers=_list_scorers(context, snapshot))
    input_cache = factory.build_graph().add_stage(CAMERA_FITS["scene"].input_stage).cache
    snapshot = scan_archives(context, snapshot, runtime.progress)
    records_by_camera = _select_baseline_records(context, snapshot, input_cache)
    baselines = context.store.read_manifest().baselines  # the manager modifies it
    manager = BaselineManager(
        baselines,
        context.settings,
        snapshot.records.values(),
        lambda record: bool(snapshot.get_file(record)),
        (),
        {},
    )
    for camera, camera_records in records_by_camera.items():
        manager.set_baseline(camera, camera_records, context.selector.since)
    baseline_videos = {r.video for records in records_by_camera.values() for r in records}
    records = [
        record
        for record in snapshot.records.values()
        if record.video in baseline_videos
        or (record.camera in records_by_camera and record.results)
    ]
    loop = ComputeLoop(context, runtime, factory)
    state = replace(create_state(context, snapshot, records), baselines=baselines)
    publication = publish_and_repair(loop, loop.compute_videos(state))
    return TrainingSummary(**dict(summarize_run(loop, publication)))


def _list_scorers(context: RunContext, snapshot: InventorySnapshot) -> list[str]:
    """Return the registered scorers that have events, and `scene` unless one is calibrated."""
    slots = {slot for record in snapshot.records.values() for slot in record.results}
    scorers = [
        name
        for name in context.settings.run.scorers
        if f"events/{name}" in slots and name in get_scorer_names()
    ]
    is_calibrated = any(map(is_calibrated_scorer, scorers))
    return scorers if is_calibrated else [*scorers, CAMERA_FITS["scene"].scorer]


def _select_baseline_records(
    context: RunContext, snapshot: InventorySnapshot, input_cache: Cache
) -> dict[str, list[VideoRecord]]:
    """Return the selected readable records by camera. Each must have footage or a cached input."""
    records_by_camera = defaultdict(list)
    for record in snapshot.select_records(context):
        if record.content and record.status != "failed":
            if not (snapshot.get_file(record) or path_exists(input_cache.get_path(record.content))):
                raise UsageError(
                    f"'{record.video}' has neither footage nor stored {input_cache.stage} to fit on"
                )
            records_by_camera[record.camera].append(record)
    if not records_by_camera:
        raise UsageError("the selection holds no video to fit on")
    return records_by_camera
