"""Loading a step, and running one that reads caches only."""

import logging
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from threading import Lock
from typing import Any

import pyarrow as pa

from pipeline.graph.builder import Step
from stages.core.arrays import Columns, compute_reused_mask
from stages.core.device import Hardware
from stages.core.settings import Section
from stages.core.stage import CameraStage, PixelStage, StageContext, TableStage

logger = logging.getLogger(__name__)

_LOADED_CACHE_SIZE = 32
_loaded: OrderedDict[tuple[str, Hardware], Any] = OrderedDict()
_load_lock = Lock()


def load_step(step: Step, hardware: Hardware) -> Any:
    """Return the step's model or function, from a cache that lasts as long as the process."""
    key, stage = (step.key, hardware), step.stage
    with _load_lock:
        if key not in _loaded:
            assert isinstance(stage, PixelStage | TableStage | CameraStage)
            logger.info("loading stage %s (key %s) with %s", stage.name, step.key, hardware)
            stage_context = StageContext(hardware, step.weights, step.sections)
            _loaded[key] = stage.load(
                step.sections.get(stage.section_name, Section()), stage_context
            )
            if len(_loaded) > _LOADED_CACHE_SIZE:
                _loaded.popitem(last=False)
        _loaded.move_to_end(key)
        return _loaded[key]


@contextmanager
def open_inputs(inputs: Mapping[str, Step], content_hash: str) -> Iterator[Mapping[str, Columns]]:
    """Yield the cached columns of `inputs` for one video, by input name."""
    with ExitStack() as stack:
        yield {
            name: stack.enter_context(step.cache.open_columns(step.get_file_stem(content_hash)))
            for name, step in inputs.items()
        }


def run_table_stage(step: Step, content_hash: str, hardware: Hardware) -> None:
    """Compute a table stage for one video from its cached inputs, and write its cache file."""
    with open_inputs(step.inputs, content_hash) as inputs:
        columns = load_step(step, hardware)(inputs)
        if "score" in columns:
            columns = {
                **columns,
                "reused": compute_reused_mask(columns["start_frame"], inputs.values()),
            }
        _write_table(step, content_hash, columns)


def fit_camera(step: Step, content_hashes: Iterable[str]) -> None:
    """Fit a camera stage on the given videos, and write its cache file."""

    def iter_inputs() -> Iterator[Mapping[str, Columns]]:
        for content_hash in content_hashes:
            with open_inputs(step.inputs, content_hash) as inputs:
                yield inputs

    _write_table(step, "", load_step(step, Hardware())(iter_inputs()))


def _write_table(step: Step, content_hash: str, columns: Mapping[str, Any]) -> None:
    assert isinstance(step.stage, TableStage | CameraStage)
    schema, row_count = step.stage.schema, len(next(iter(columns.values())))
    all_columns = {
        f.name: columns[f.name] if f.name in columns else pa.nulls(row_count, f.type)
        for f in schema
    }
    step.cache.write_table(step.get_file_stem(content_hash), pa.table(all_columns, schema))
