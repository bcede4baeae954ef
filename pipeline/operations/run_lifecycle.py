"""What every flow does around its work: the lock, the `runs` row, the log and the report."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Literal, TypeVar

from pipeline.common.deadline import Deadline
from pipeline.computation.state import Runtime
from pipeline.config.context import RunContext
from pipeline.monitoring.run_table import RunRecorder, get_log_path, open_logged_run
from pipeline.reporting.report import refresh_latest_report
from pipeline.results.run import RunSummary
from pipeline.tables.inventory_recovery import load_or_recover_inventory
from pipeline.tables.publisher import publish_tables
from storage.errors import NightsiftError, UsageError, format_error
from storage.fs.paths import path_exists
from storage.store.layout import Store
from storage.tables import CorruptShardError

logger = logging.getLogger(__name__)
FlowName = Literal["run", "rescore", "regenerate", "train", "synthesize"]
S = TypeVar("S", bound=RunSummary)


@dataclass(frozen=True)
class FlowRun:
    """How one call appears in the `runs` table."""

    name: FlowName
    run_id: str | None = None  # None: a new one
    writes_report: bool = True  # an existing latest.html is refreshed regardless


def execute_run(
    action: Callable[[RunContext, RunRecorder], S],
    context: RunContext,
    runtime: Runtime,
    flow: FlowRun,
) -> S:
    """Call `action` under the store's lock, record its outcome, then refresh latest.html."""
    store, deadline = context.store, runtime.deadline

    def wait_for_lock() -> None:
        if deadline.has_passed:
            raise NightsiftError("another run had the store until the deadline: nothing was done")
        runtime.progress.report_lock_wait()

    with store.acquire_lock(wait_for_lock), open_logged_run(store, flow.name, flow.run_id) as run:
        try:
            context = context.refresh_settings()
            changed_settings = context.settings.model_dump(exclude_defaults=True)
            logger.info("%r, %r", context.selection, changed_settings)
            summary = run.record_summary(action(context, run))
        except Exception as error:
            run.record_failure(error)
            # After a UsageError, the settings of `context` may be the invalid ones.
            _refresh_report(
                store, None if isinstance(error, UsageError) else context, flow, deadline
            )
            raise
        with runtime.stopwatch.time_phase("reporting"):
            report = _refresh_report(store, context, flow, deadline)
        if report:
            durations = {"seconds_by_stage": runtime.stopwatch.get_durations()}
            summary = run.record_summary(summary.model_copy(update={**report, **durations}))
        logger.info("finished: %s", summary)
        return summary


@contextmanager
def record_early_failure(store_location: str, flow: FlowRun) -> Iterator[None]:
    """Give a `failed` row to an error that no run has recorded, if the store exists.

    It does not wait for the lock: a run that holds it refreshes the report when it ends.
    """
    try:
        yield
    except Exception as error:
        if not get_log_path(error):
            with suppress(NightsiftError, OSError):  # `error` is the one to report
                _record_failure(Store.open(store_location, must_exist=True), flow, error)
        raise


def _record_failure(store: Store, flow: FlowRun, error: Exception) -> None:
    with (
        store.try_acquire_lock() as has_lock,
        open_logged_run(store, flow.name, flow.run_id, has_lock=has_lock) as run,
    ):
        run.record_failure(error)
        if has_lock:
            _refresh_report(store, None, flow, Deadline(0))


def _refresh_report(
    store: Store, context: RunContext | None, flow: FlowRun, deadline: Deadline
) -> dict[str, str]:
    """Return the summary's `report` or `report_error`: an error here does not fail the run."""
    try:
        if not (flow.writes_report or path_exists(store.reports_directory / "latest.html")):
            return {}
        rebuilt_shards = set()
        while True:
            try:
                return {"report": refresh_latest_report(store, context, deadline.stop_at)}
            except CorruptShardError as error:  # a corrupt page, which the footer does not show
                if error.path in rebuilt_shards:
                    raise
                rebuilt_shards.add(error.path)
                publish_tables(store, load_or_recover_inventory(store), {}, [error.path])
    except Exception as error:
        logger.exception("latest.html was not refreshed")
        return {"report_error": format_error(error)}
