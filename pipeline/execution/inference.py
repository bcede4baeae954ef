"""Running a batch of snippets, from several videos, through their pixel stages."""

import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field

from pipeline.graph.builder import Step
from stages.core.arrays import COMPUTED_FLAG_ROW, ArrayRows, repeat_rows
from stages.core.device import run_with_oom_backoff
from stages.core.stage import SnippetModel
from stages.core.types import Snippet

LoadedModels = Mapping[str, tuple[Step, SnippetModel]]  # by key


@dataclass
class InferenceItem:
    """One snippet, with the models that it needs and their outputs."""

    models: LoadedModels
    snippet: Snippet
    rows: dict[str, ArrayRows]  # by key: the stages' outputs, computed or cached
    seconds_by_stage: dict[str, float] = field(default_factory=dict)
    source: "InferenceItem | None" = None  # for a reused snippet: the last one that was not reused
    batch_future: Future[None] | None = None  # set when its batch is submitted

    def needs_step(self, key: str) -> bool:
        """Return whether the model of step `key` must run on this snippet."""
        if key not in self.models:
            return False
        return not (self.snippet.is_reused and self.models[key][1].view.uses_sampled_frames)

    def get_rows(self, key: str) -> ArrayRows:
        """Return a step's rows; those that a reused snippet skipped are repeated from `source`."""
        if key not in self.rows:
            assert self.source
            if key not in self.source.rows:
                # The source is in an earlier batch, which the FIFO pool has already started_s.
                assert self.source.batch_future
                self.source.batch_future.result()
            view = self.models[key][1].view
            source_frames = self.source.snippet.views[view]
            self.rows[key] = repeat_rows(self.source.rows[key], source_frames, self.snippet, view)
        return self.rows[key]


def run_models(batch: Sequence[InferenceItem]) -> None:
    """Fill the items' `rows`, with one call per model, in dependency order."""
    models = {key: pair for item in batch for key, pair in item.models.items()}
    for step, model in sorted(models.values(), key=lambda pair: len([*pair[0].iter_ancestors()])):
        if items := [item for item in batch if item.needs_step(step.key)]:
            _run_model(step, model, items)


def _run_model(step: Step, model: SnippetModel, items: Sequence[InferenceItem]) -> None:
    def call_model(part: Sequence[InferenceItem]) -> list[ArrayRows]:
        inputs = [{name: item.get_rows(s.key) for name, s in step.inputs.items()} for item in part]
        return model([item.snippet for item in part], inputs)

    started_s = time.perf_counter()
    results = run_with_oom_backoff(call_model, items)
    seconds_per_item = (time.perf_counter() - started_s) / len(items)
    for item, rows in zip(items, results, strict=True):
        item.rows[step.key] = (
            {**rows, **COMPUTED_FLAG_ROW} if model.view.uses_sampled_frames else rows
        )
        item.seconds_by_stage[step.stage.name] = seconds_per_item
