"""The Python API. The Prefect flows and the commands call it too."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa

from pipeline.common.progress import Progress
from pipeline.computation.state import Runtime
from pipeline.config.context import CommandOptions, RunContext, resolve_context
from pipeline.config.loader import format_overrides
from pipeline.config.selection import Selection
from pipeline.execution.executor import Executor, InProcessExecutor
from pipeline.execution.process_state import preserve_process_state
from pipeline.operations import update
from pipeline.operations.dry_run import compute_dry_run
from pipeline.operations.read_features import load_features
from pipeline.operations.run_lifecycle import FlowName, FlowRun, record_early_failure
from pipeline.operations.train import TrainingOptions, run_training
from pipeline.results.evaluation import EvaluationResult
from pipeline.results.run import DryRun, RunSummary, TrainingSummary
from pipeline.results.search import SearchResult
from pipeline.tables.reader import load_table
from storage.errors import UsageError

Location = str | os.PathLike[str]
DeadlineValue = str | datetime | timedelta


class Project:
    """A store, with the archive, settings and selection that its methods use.

    Creating one reads and writes nothing, and each method reads the settings file again. Invalid
    input raises UsageError. A video that fails is counted in the result, and raises nothing.

    Args:
        store: The directory or bucket of caches and tables.
        archive: A directory or bucket of videos. By default, those that the store remembers.
        config: A settings file. By default, the last one that the store was given.
        overrides: Settings that the store does not remember, such as {"events.threshold": 0.4}.
        cameras: Select only these cameras.
        since: Select only videos that start on or after this date or time.
        until: Select only videos that start up to this date or time.
        match: Select only videos whose path matches one of these glob patterns.
        write_report: Whether a run writes reports/latest.html. An existing one is always refreshed.
        executor: Where jobs run. By default, on threads of this process.
        progress: Receives the progress of each phase.
    """

    def __init__(
        self,
        store: Location,
        archive: Location | None = None,
        *,
        config: Location | None = None,
        overrides: Mapping[str, Any] | Sequence[str] = (),
        cameras: str | Sequence[str] = (),
        since: str | date | None = None,
        until: str | date | None = None,
        match: str | Sequence[str] = (),
        write_report: bool = True,
        executor: Executor | None = None,
        progress: Progress | None = None,
    ) -> None:
        selection = Selection(
            _to_tuple("cameras", cameras),
            _to_text(since),
            _to_text(until),
            _to_tuple("match", match),
        )
        if isinstance(overrides, Mapping):
            overrides = format_overrides(overrides)
        self._options = CommandOptions(
            _to_location("store", store),
            _to_location("config", config) if config else None,
            _to_tuple("overrides", overrides),
            selection,
        )
        self._archive = _to_location("archive", archive) if archive else None
        self._executor = executor or InProcessExecutor()
        self._progress = progress or Progress()
        self._flow = FlowRun("run", writes_report=write_report)
        self._scheduled_at: float | None = None

    @classmethod
    def from_options(
        cls,
        options: CommandOptions,
        archive: str | None = None,
        *,
        executor: Executor | None = None,
        progress: Progress | None = None,
        run_id: str | None = None,
        scheduled_at: float | None = None,
        writes_report: bool = True,
    ) -> Self:
        """Return the project of a flow run. A deadline counts from `scheduled_at`."""
        project = cls(options.store, archive, executor=executor, progress=progress)
        project._options, project._scheduled_at = options, scheduled_at
        project._flow = FlowRun("run", run_id, writes_report)
        return project

    def __repr__(self) -> str:
        return f"Project({self._options.store!r})"

    def run(
        self, *, retry_failed: bool = False, deadline: DeadlineValue | None = None
    ) -> RunSummary:
        """Scan the archive, compute what is stale, publish the tables, and return the summary."""
        with self._start_flow("run", must_exist=False) as (context, flow):
            options = update.RunOptions(self._archive, retry_failed)
            return update.run_archives(
                context, self._prepare_update(context, deadline), flow, options
            )

    def plan(self, *, retry_failed: bool = False) -> DryRun:
        """Return what `run` would do and why. Nothing is written."""
        context = resolve_context(self._options, must_exist=False)
        update.validate_update(context)
        return compute_dry_run(
            context, self._progress, update.RunOptions(self._archive, retry_failed)
        )

    def rescore(self, *, deadline: DeadlineValue | None = None) -> RunSummary:
        """Score the stored features under the current settings, and return the summary."""
        with self._start_flow("rescore") as (context, flow):
            return update.rescore_videos(context, self._prepare_update(context, deadline), flow)

    def regenerate(self, stage: str) -> RunSummary:
        """Compute `stage` and all that depends on it again, and return the summary."""
        with self._start_flow("regenerate") as (context, flow):
            return update.regenerate_stage(context, self._prepare_update(context), flow, stage)

    @preserve_process_state()
    def train(
        self,
        method: str | TrainingOptions,
        *,
        labels: Location | None = None,
        name: str | None = None,
        continue_from: str | None = None,
    ) -> TrainingSummary:
        """Train a new version of a model, or fit each camera, and return the summary.

        `labels` is a CSV file; by default, the store's marks are the labels.
        """
        labels_path = _to_location("labels", labels) if labels else None
        options = (
            TrainingOptions(method, labels_path, name, continue_from)
            if isinstance(method, str)
            else method
        )
        with self._start_flow("synthesize" if options.synthesizes else "train") as (context, flow):
            return run_training(context, Runtime(self._executor, self._progress), flow, options)

    @preserve_process_state()
    def evaluate(
        self,
        truth: Location | None = None,
        *,
        scorers: str | Sequence[str] = (),
        masks: Location | None = None,
        plots: Location | None = None,
    ) -> EvaluationResult:
        """Return the accuracy of the published scores against `truth`, or against the marks."""
        from pipeline.evaluation.evaluate import evaluate_scorers  # scikit-learn is slow to import

        context = resolve_context(self._options)
        return evaluate_scorers(
            context,
            _to_path("truth", truth),
            _to_tuple("scorers", scorers),
            _to_path("masks", masks),
            _to_path("plots", plots),
        )

    @preserve_process_state()
    def search(
        self,
        text: str | None = None,
        *,
        image: Location | None = None,
        event: str | None = None,
        limit: int = 20,
    ) -> SearchResult:
        """Return the `limit` spans most similar to one of `text`, `image` and the `event` id."""
        from pipeline.search.query import SearchQuery, search_videos

        query = SearchQuery(text, _to_path("image", image), event)
        return search_videos(resolve_context(self._options), query, limit)

    def read_table(self, name: str) -> pa.Table:
        """Return the selected rows of a published table, such as "events" or "scores"."""
        return load_table(resolve_context(self._options), name)

    def read_features(self, stage: str, video: Location) -> dict[str, np.ndarray]:
        """Return the cached arrays of `stage` for `video`, with their "start_s" and "end_s"."""
        return load_features(resolve_context(self._options), stage, str(video))

    @contextmanager
    def _start_flow(
        self, name: FlowName, *, must_exist: bool = True
    ) -> Iterator[tuple[RunContext, FlowRun]]:
        flow = replace(self._flow, name=name)
        with record_early_failure(self._options.store, flow):
            yield resolve_context(self._options, must_exist=must_exist), flow

    def _prepare_update(
        self, context: RunContext, deadline: DeadlineValue | None = None
    ) -> Runtime:
        if isinstance(deadline, timedelta):
            deadline = f"{deadline.total_seconds():f}s"
        text = None if deadline is None else str(deadline)
        parsed_deadline = update.validate_update(context, text, self._scheduled_at)
        return Runtime(self._executor, self._progress, parsed_deadline)


def _to_tuple(parameter: str, values: str | Sequence[str] | None) -> tuple[str, ...]:
    if values is None:
        return ()
    items = (values,) if isinstance(values, str) or not isinstance(values, Iterable) else (*values,)
    if not all(isinstance(item, str) for item in items):
        raise UsageError(f"{parameter} must be a string or a list of strings, not {values!r}")
    return items


def _to_text(value: str | date | None) -> str | None:
    return str(value) if value else None


def _to_location(parameter: str, value: object) -> str:
    """Return a path or URL as text, with ~ expanded as a shell does for the commands."""
    if isinstance(value, str | os.PathLike):
        return os.path.expanduser(os.fsdecode(value))  # noqa: PTH111  (Path would corrupt a URL)
    if hasattr(value, "as_uri"):  # a remote UPath is not os.PathLike
        return str(value)
    raise UsageError(f"{parameter} must be a string or a path, not {type(value).__name__}")


def _to_path(parameter: str, location: Location | None) -> Path | None:
    return Path(_to_location(parameter, location)) if location else None
