"""The baseline phase: give each video the graph of its camera, baseline period and precision."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

from pipeline.config.context import RunContext
from pipeline.graph.builder import BaselinePinFunction, Graph
from pipeline.inventory.record import VideoRecord
from pipeline.inventory.snapshot import InventorySnapshot
from pipeline.planning.baseline_periods import BaselinePeriods
from pipeline.planning.baselines import BaselineManager, list_model_steps
from pipeline.planning.scfm_thresholds import apply_confirmed_thresholds
from storage.cache.precision import read_precision_exceptions


@dataclass(frozen=True)
class GraphSelection:
    """Each video's graph, and the manifest values that pin those graphs."""

    by_video: Mapping[str, Graph]
    baselines: BaselinePeriods


class GraphFactory:
    """Builds graphs for the given `stages` or `scorers`; by default, for run.scorers."""

    def __init__(
        self, context: RunContext, *, stages: Sequence[str] = (), scorers: Sequence[str] = ()
    ) -> None:
        self._context, self._stages = context, stages
        self._scorers = () if stages else scorers or context.settings.run.scorers
        self._manifest = context.store.read_manifest()
        self.weight_revisions: dict[str, Any] = self._manifest.weights  # graphs add to it
        # It has no camera and no baseline, and shows invalid settings before any work is done.
        self.template = self.build_graph()

    def build_graph(self, camera: str = "", pin: BaselinePinFunction = lambda _: ()) -> Graph:
        """Return a new graph under the settings of `camera`, with baselines from `pin`."""
        settings = self._context.settings.apply_camera_overrides(camera)
        settings = apply_confirmed_thresholds(settings, camera, self._manifest.confirmed)
        store, imported = self._context.store, self._manifest.imported
        graph = Graph(settings, store, self.weight_revisions, pin, imported)
        if self._scorers:
            graph.add_scorers(self._scorers)
        for name in self._stages:
            graph.add_stage(name)
        return graph

    def read_precision_groups(self) -> dict[str, str]:
        """Return, by content hash, the precisions that differ from those usual in the store."""
        graphs = self.template, *map(self.build_graph, self._context.settings.cameras)
        fits = (step for graph in graphs for step in graph.steps.values() if step.is_per_camera)
        stage_names = {step.key: step.stage.name for fit in fits for step in list_model_steps(fit)}
        groups = defaultdict(set)
        for key, name in stage_names.items():
            for content_hash, precision in read_precision_exceptions(
                self._context.store, key
            ).items():
                groups[content_hash].add(f"{name}={precision}")
        return {content_hash: " ".join(sorted(group)) for content_hash, group in groups.items()}


def select_baselines(
    context: RunContext,
    factory: GraphFactory,
    snapshot: InventorySnapshot,
    records: Iterable[VideoRecord],
    baselines: BaselinePeriods | None = None,
    *,
    precision_groups: Mapping[str, str] | None = None,
    corrupt_paths: Collection[Path] = (),
    duplicate_videos: Collection[str] = (),
) -> GraphSelection:
    """Return the graphs of `records`, and `baselines` with the pins that those need.

    `baselines` defaults to the stored ones, and is not modified. `duplicate_videos` are in none.
    """
    periods = deepcopy(context.store.read_manifest().baselines if baselines is None else baselines)
    groups = factory.read_precision_groups() if precision_groups is None else precision_groups
    manager = BaselineManager(
        periods,
        context.settings,
        (record for record in snapshot.records.values() if record.video not in duplicate_videos),
        lambda record: (
            bool(snapshot.get_file(record)) and record.video not in snapshot.scan.incomplete
        ),
        corrupt_paths,
        groups,
    )

    @cache
    def get_graph(camera: str, period_index: int, precision_group: str) -> Graph:
        pin = partial(manager.pin_baseline, camera, period_index, precision_group)
        return factory.build_graph(camera, pin)

    by_video = {
        record.video: get_graph(
            record.camera, manager.get_period_index(record), groups.get(record.content, "")
        )
        for record in records
    }
    return GraphSelection(by_video, periods)
