"""Read one video's cached arrays into memory."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.config.context import RunContext
from pipeline.inventory.record import VideoRecord
from pipeline.inventory.snapshot import InventorySnapshot
from pipeline.labels.name_matching import VideoNameMatcher
from pipeline.planning.graph_selection import GraphFactory, select_baselines
from pipeline.tables.inventory_recovery import load_snapshot
from stages.core.stage import CameraStage
from stages.registry import get_events_stage, get_stages
from storage.cache.cache import CorruptFileError
from storage.errors import NightsiftError, UsageError, format_suggestion
from storage.fs.paths import path_exists

_SPAN_NAMES = ("start_s", "end_s")


def load_features(context: RunContext, stage: str, video: str) -> dict[str, NDArray[Any]]:
    """Return, by name, the arrays that `stage` has cached for `video` under the current settings.

    They include `start_s` and `end_s`. If the stage's rows have no spans, these are the spans of
    its input snippets. Nothing is computed: UsageError is raised if the arrays are not cached.
    """
    _validate_stage_name(stage)
    snapshot = load_snapshot(context)
    record = _find_record(snapshot, video)
    selection = select_baselines(context, GraphFactory(context, stages=[stage]), snapshot, [record])
    step = selection.by_video[record.video].steps[stage]
    try:
        with step.cache.open_columns(record.content) as columns:
            arrays = {name: np.asanyarray(columns[name][:]) for name in columns}
        if not arrays.keys() >= set(_SPAN_NAMES):
            step = next(source for source in step.iter_ancestors() if source.needs_pixels)
            with step.cache.open_columns(record.content) as columns:
                arrays |= {name: columns[name][:] for name in _SPAN_NAMES}
    except CorruptFileError as error:
        if path_exists(error.path):
            raise NightsiftError(f"{error}: `nightsift verify` rebuilds it") from error
        raise UsageError(
            f"'{record.video}' has no cached output of the stage '{step.stage.name}' for these "
            "settings: `run` computes it if run.scorers or run.extract requires it"
        ) from error
    return arrays


def _validate_stage_name(name: str) -> None:
    valid_names = [
        stage.name
        for stage in get_stages().values()
        if not isinstance(stage, CameraStage) and stage.name != get_events_stage().name
    ]
    if name not in valid_names:
        raise UsageError(
            f"stage '{name}' is not one of {', '.join(valid_names)}."
            + format_suggestion(name, valid_names)
        )


def _find_record(snapshot: InventorySnapshot, name: str) -> VideoRecord:
    try:
        video = VideoNameMatcher(snapshot.records).find_video(name)
    except ValueError as error:
        raise UsageError(str(error)) from error
    if not video:
        suggestion = format_suggestion(name, snapshot.records)
        raise UsageError(f"the store has no video '{name}'.{suggestion}")
    return snapshot.records[video]
