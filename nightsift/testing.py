"""The contract test for stages, methods, backbones and detectors.

Example:
    @pytest.mark.parametrize("plugin", list_plugins("my-distribution"), ids=lambda p: p.name)
    def test_contract(plugin):
        check_plugin(plugin)
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa

from pipeline.config.loader import apply_overrides
from pipeline.graph.builder import Graph, Step
from pipeline.graph.model_registry import build_feature_recipe
from stages.core.arrays import ArrayRows, Columns
from stages.core.device import Hardware
from stages.core.networks import NetworkPlugin
from stages.core.settings import Section
from stages.core.stage import (
    MIN_BASELINE_DURATION_S,
    CameraStage,
    PixelStage,
    StageContext,
    TableStage,
)
from stages.core.types import SPAN_COLUMNS
from stages.registry import (
    Plugin,
    PluginError,
    get_events_stage,
    get_network_plugins,
    get_registry,
    get_scorer_names,
    get_stages,
    is_scorer,
    register_plugins,
)
from stages.training.method import Method, TrainingContext, TrainingExample, TrainSettings
from storage.errors import UsageError
from storage.models import CheckpointStore, ModelRepository
from storage.store.layout import Store

__all__ = ["ContractError", "check_plugin", "list_plugins"]

_VIDEO = "sample"
_DURATION_S, _FPS = 6, 10
_HARDWARE = Hardware("cpu", "float32")


class ContractError(AssertionError):
    """A declaration, or its output, violates what the pipeline relies on."""


def list_plugins(distribution: str | None = None) -> list[Plugin]:
    """Return the declarations of an installed distribution, or all registered ones if None."""
    registry = get_registry()
    if distribution is None:
        return [*registry.stages.values(), *registry.methods.values(), *registry.networks.values()]
    if plugins := [plugin for origin, plugin in registry.plugins if origin == distribution]:
        return plugins
    raise PluginError(f"no installed plugin distribution is called '{distribution}'")


def check_plugin(plugin: Plugin, overrides: Sequence[str] = ()) -> None:
    """Run `plugin` and its inputs on a generated video; raise ContractError for a violation.

    `overrides` are settings in the form of `--set`. An unregistered `plugin` is registered during
    the check; its inputs must be registered already.
    """
    is_registered = any(plugin is other for other in list_plugins())
    with register_plugins(*([] if is_registered else [plugin])), TemporaryDirectory() as directory:
        _require(plugin, isinstance(plugin.version, int), "version must be an integer")
        if isinstance(plugin, NetworkPlugin):
            _check_network(plugin, Path(directory), overrides)
            return
        runner = _SampleRunner(Path(directory), overrides)
        if isinstance(plugin, Method):
            runner.run_step(runner.train_model(plugin))
        elif plugin is get_events_stage():
            runner.graph.add_scorers(get_scorer_names()[:1])
            runner.run_step(
                next(s for s in runner.graph.steps.values() if s.stage.name == plugin.name)
            )
        else:
            runner.run_step(runner.graph.add_stage(plugin.name))


def _check_network(plugin: NetworkPlugin, directory: Path, overrides: Sequence[str]) -> None:
    """Check the first stage that runs `plugin`, and the table stages that share its weights."""
    owner = next(s for s in get_stages().values() if plugin.name in get_network_plugins(s))
    selection = f"{owner.section_name}.{owner.weights_setting}={plugin.name}"
    runner = _SampleRunner(directory, [selection, *overrides])
    runner.graph.add_stage(owner.name)
    for stage in get_stages().values():
        if isinstance(stage, TableStage) and owner.name in stage.shared_weights:
            with suppress(UsageError):  # a backbone needs no text encoder
                runner.graph.add_stage(stage.name)
    for step in runner.graph.steps.values():
        runner.run_step(step)


class _SampleRunner:
    """Runs steps on one generated video, and checks their outputs."""

    def __init__(self, directory: Path, overrides: Sequence[str]) -> None:
        from stages.video.encode import write_mp4

        self._video_path = directory / f"{_VIDEO}.mp4"
        write_mp4(self._video_path, _generate_frames())
        settings = apply_overrides({}, [*overrides, "sampling.reuse_idle=false"])
        store = Store.open(directory / "store", must_exist=False)
        self.graph = Graph(settings, store, {}, lambda _: (_VIDEO,))
        self._snippet_rows: dict[str, list[ArrayRows]] = {}  # of pixel steps, by key
        self._completed_keys: set[str] = set()

    def run_step(self, step: Step) -> None:
        """Run `step` after its inputs, unless it has run."""
        if step.key in self._completed_keys:
            return
        for source in step.inputs.values():
            self.run_step(source)
        stage = step.stage
        assert isinstance(stage, PixelStage | TableStage | CameraStage)
        settings = step.sections.get(stage.section_name, Section())
        loaded = stage.load(settings, StageContext(_HARDWARE, step.weights, step.sections))
        if isinstance(stage, PixelStage):
            self._snippet_rows[step.key] = self._run_pixel_model(step, loaded)
        else:
            step.cache.write_table(step.get_file_stem(_VIDEO), self._run_function(step, loaded))
        self._completed_keys.add(step.key)

    def train_model(self, method: Method[Any]) -> Step:
        """Train `method` for two steps, and return the step that scores with the model."""
        store, settings = self.graph.store, self.graph.settings.get_section(method.section_name)
        steps = {name: self.graph.add_stage(name) for name in method.reads(settings)}
        for step in steps.values():
            self.run_step(step)
        first_step = next(iter(steps.values()))
        with self._open_outputs(steps) as outputs:
            count = len(outputs[first_step.stage.name]["start_s"])
        examples = [TrainingExample("normal", count, 0, count, False)]
        if method.needs_anomalies:
            examples.append(TrainingExample("anomalous", count, 0, count, True, "fire"))
        context = TrainingContext(
            method_settings=settings,
            settings=TrainSettings(steps=2, batch=2),
            hardware=_HARDWARE,
            open_video=lambda _: self._open_outputs(steps),
            get_checkpoint=CheckpointStore(store, _VIDEO).select_phase,
            start_phase=lambda *_: lambda _: None,
            weights=first_step.weights,
        )
        result = method.train(context, examples)
        card = {
            "id": _VIDEO,
            "method": method.name,
            "method_version": method.version,
            "settings": settings.model_dump(mode="json"),
            "features": build_feature_recipe(step.cache.recipe for step in steps.values()),
            "classes": [example.label for example in examples if example.label],
            "shapes": result.shapes,
            "metrics": result.metrics,
            **result.card_fields,
        }
        _require(method, "validation" in result.metrics, "metrics must have the key 'validation'")
        ModelRepository(store).add_model("contract.model", result.weights, card)
        step = self.graph.add_stage("contract.model")
        _require(method, is_scorer(step.stage), "the model's stage must have SCORES_SCHEMA")
        return step

    @contextmanager
    def _open_outputs(self, steps: Mapping[str, Step]) -> Iterator[Mapping[str, Columns]]:
        with ExitStack() as stack:
            yield {
                name: _concatenate_rows(self._snippet_rows[step.key])
                if step.needs_pixels
                else stack.enter_context(step.cache.open_columns(step.get_file_stem(_VIDEO)))
                for name, step in steps.items()
            }

    def _run_pixel_model(self, step: Step, model: Any) -> list[ArrayRows]:
        from stages.video.reader import VideoReader

        require = partial(_require, step.stage)
        require(all(s.needs_pixels for s in step.inputs.values()), "it may read only pixel stages")
        with self._video_path.open("rb") as file:
            reader = VideoReader(file)
            snippets = list(reader.iter_snippets(self.graph.settings.sampling, [model.view]))
        indices = range(len(snippets))
        inputs = [
            {name: self._snippet_rows[source.key][index] for name, source in step.inputs.items()}
            for index in indices
        ]
        outputs: list[ArrayRows] = model(snippets, inputs)
        require(len(outputs) == len(snippets), "it must return one mapping for each snippet")
        for rows in outputs:
            require(rows.keys() >= {*SPAN_COLUMNS}, "its rows must include snippet.span_row()")
            for name, array in rows.items():
                is_per_frame = name.startswith("frame") and name != "frame_count"
                require(not is_per_frame or "frame_count" in rows, f"'{name}' needs 'frame_count'")
                expected = int(rows["frame_count"][0]) if is_per_frame else 1
                require(
                    np.shape(array)[:1] == (expected,),
                    f"'{name}' has the shape {np.shape(array)}; expected {expected} row(s)",
                )
        forward, backward = (
            {index: model([snippets[index]], [inputs[index]])[0] for index in order}
            for order in (indices, reversed(indices))
        )
        is_stateless = all(_are_equal(forward[index], backward[index]) for index in indices)
        require(is_stateless, "its output must not depend on the order of calls")
        return outputs

    def _run_function(self, step: Step, function: Any) -> pa.Table:
        stage, require = step.stage, partial(_require, step.stage)
        assert isinstance(stage, TableStage | CameraStage)
        with self._open_outputs(step.inputs) as inputs:
            # The video is repeated, as a shorter baseline is not fitted.
            baseline = [inputs] * (MIN_BASELINE_DURATION_S // _DURATION_S + 1)
            table, repeated = (
                _build_table(stage, function(iter(baseline) if step.is_per_camera else inputs))
                for _ in range(2)
            )
        columns, repeated_columns = (
            {name: result[name].to_numpy() for name in result.column_names}
            for result in (table, repeated)
        )
        require(_are_equal(columns, repeated_columns), "equal inputs must give equal outputs")
        if is_scorer(stage):
            scores = columns["score"]
            require(not any(table[name].null_count for name in SPAN_COLUMNS), "its spans are null")
            require(np.all((scores >= 0) & (scores <= 1)), "its scores must be from 0 to 1")
            for unit in ("frame", "s"):
                starts, ends = columns[f"start_{unit}"], columns[f"end_{unit}"]
                is_ordered = np.all(starts < ends) and np.all(ends[:-1] <= starts[1:] + 1e-6)
                require(is_ordered, "its spans must be ascending, non-empty and disjoint")
        return table


def _build_table(stage: TableStage[Any] | CameraStage[Any], columns: Columns) -> pa.Table:
    unknown_names = sorted(columns.keys() - set(stage.schema.names))
    _require(stage, not unknown_names, f"the columns {unknown_names} are not in its schema")
    lengths = {len(column) for column in columns.values()}
    _require(stage, len(lengths) == 1, "it must return columns of one length")
    [row_count] = lengths
    arrays = {f.name: columns.get(f.name, pa.nulls(row_count, f.type)) for f in stage.schema}
    try:
        return pa.table(arrays, stage.schema)
    except pa.ArrowException as error:
        raise ContractError(
            f"'{stage.name}': its columns do not fit its schema: {error}"
        ) from error


def _concatenate_rows(snippet_rows: Sequence[ArrayRows]) -> ArrayRows:
    names = {name: None for rows in snippet_rows for name in rows}
    return {n: np.concatenate([rows[n] for rows in snippet_rows if n in rows]) for n in names}


def _are_equal(first: ArrayRows, second: ArrayRows) -> bool:
    return first.keys() == second.keys() and all(
        np.array_equal(array, second[name], equal_nan=np.asarray(array).dtype.kind == "f")
        for name, array in first.items()
    )


def _generate_frames() -> Iterator[tuple[float, Any]]:
    """Yield (time_s, rgb) of a bright box that moves across a textured background."""
    texture = np.random.default_rng(0).integers(40, 140, (12, 20, 3), np.uint8)
    for index in range(_DURATION_S * _FPS):
        frame = texture.repeat(8, axis=0).repeat(8, axis=1)
        frame[40:64, 2 * index : 2 * index + 16] = 230
        yield index / _FPS, frame


def _require(plugin: Plugin, condition: object, requirement: str) -> None:
    if not condition:
        raise ContractError(f"'{plugin.name}': {requirement}")
