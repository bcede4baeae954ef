"""The `runs` table: a row for each flow run, written when it starts and again when it ends."""

import logging
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from importlib.metadata import version
from itertools import groupby
from typing import Any, TypeVar

import pyarrow as pa

from pipeline.monitoring.log_files import redact_credentials, write_log_file
from pipeline.results.run import RunSummary
from pipeline.tables.schemas import get_runs_table
from storage.errors import NightsiftError, format_error
from storage.store.layout import Store
from storage.tables import ShardedTable

logger = logging.getLogger(__name__)
S = TypeVar("S", bound=RunSummary)

_SUMMARY_COLUMNS = {"failed_now", "postponed", "decoded", "decoded_s", "events", "seconds_by_stage"}
_MONTH_LENGTH = len("2026-03")  # a shard's name starts with its month
_LOG_PATH_ATTRIBUTE = "nightsift_log_path"


def list_recent_runs(store: Store, limit: int) -> list[dict[str, Any]]:
    """Return up to `limit` rows, by descending `started_utc`."""
    table, rows = get_runs_table(store), list[dict[str, Any]]()
    for _, shards in groupby(reversed(table.list_shards()), lambda shard: shard[:_MONTH_LENGTH]):
        month_rows = [row for shard in shards for row in reversed(_read_shard(table, shard))]
        rows += sorted(month_rows, key=lambda row: row["started_utc"], reverse=True)
        if len(rows) >= limit:
            break
    return rows[:limit]


def get_log_path(error: BaseException) -> str | None:
    """Return the log of the run that recorded `error`, or None if none did."""
    return getattr(error, _LOG_PATH_ATTRIBUTE, None)


class RunRecorder:
    """Writes one run's row. Without the store's lock, the row gets a separate shard."""

    def __init__(self, store: Store, flow: str, run_id: str, *, has_lock: bool = True) -> None:
        self._table, self._started_s = get_runs_table(store), time.monotonic()
        now = datetime.now(UTC)
        self.log_path = store.logs_directory / f"{now:%Y-%m-%dT%H%M%SZ}-{run_id}.log"
        self._row: dict[str, Any] = {
            "run_id": run_id,
            "flow": flow,
            "status": "running",
            "started_utc": now,
            "nightsift_version": version("nightsift"),
            "log": f"{store.logs_directory.name}/{self.log_path.name}",
        }
        self._shard = f"{now:%Y-%m}" if has_lock else f"{now:%Y-%m}-{uuid.uuid4().hex}"
        self._earlier_rows: list[dict[str, Any]] = []
        if has_lock:
            self._update_earlier_shards()
            self._earlier_rows = _read_shard(self._table, self._shard)
            self._write_shard(self._shard, [*self._earlier_rows, self._row])

    @property
    def elapsed_s(self) -> float:
        """The seconds since the run started."""
        return time.monotonic() - self._started_s

    def set_counts(self, summary: RunSummary) -> None:
        """Copy the summary's counts to the row, which keeps them if the run then fails."""
        self._row |= summary.model_dump(include=_SUMMARY_COLUMNS)
        self._row |= summary.videos.model_dump(exclude={"total"})
        self._row |= {"videos": summary.videos.total, "silent_cameras": [*summary.silent_cameras]}

    def record_summary(self, summary: S) -> S:
        """Record the summary, and return it with the run's id, duration and log."""
        self.set_counts(summary)
        self.record_end("attention" if summary.list_alerts() else "ok")
        fields = {key: self._row[key] for key in ("run_id", "seconds")}
        return summary.model_copy(update=fields | {"log": str(self.log_path)})

    def record_failure(self, error: BaseException) -> None:
        """Log `error` and record it in the row, unless that was already done."""
        if get_log_path(error) == str(self.log_path):
            return
        setattr(error, _LOG_PATH_ATTRIBUTE, str(self.log_path))
        with suppress(OSError):  # such as a full disk: `error` is the one to report
            if isinstance(error, Exception):
                logger.error("the run failed", exc_info=error)
                self.record_end("failed", redact_credentials(format_error(error)))
            else:
                logger.warning("the run was stopped", exc_info=error)
                self.record_end("stopped")

    def record_end(self, status: str, error: str | None = None) -> None:
        """Write the row with its final `status` and duration."""
        self._row |= {"status": status, "error": error, "ended_utc": datetime.now(UTC)}
        self._row["seconds"] = round(self.elapsed_s, 3)
        self._write_shard(self._shard, [*self._earlier_rows, self._row])

    def _update_earlier_shards(self) -> None:
        """Mark a run that lost the lock as killed, and give all shards the same columns."""
        shards = self._table.list_shards()
        for shard in shards:
            if self._table.read_fingerprints(shard):  # non-empty only if the columns differ
                self._write_shard(shard, _read_shard(self._table, shard))
        for month in [shard for shard in shards if len(shard) == _MONTH_LENGTH][-1:]:
            rows = _read_shard(self._table, month)
            if rows and rows[-1]["status"] == "running":
                self._write_shard(month, [*rows[:-1], rows[-1] | {"status": "killed"}])

    def _write_shard(self, shard: str, rows: list[dict[str, Any]]) -> None:
        table = self._table
        path = table.write_temporary_shard([pa.Table.from_pylist(rows, table.schema)], set())
        table.store.commit_file(path, table.get_shard_path(shard))


@contextmanager
def open_logged_run(
    store: Store, flow: str, run_id: str | None = None, *, has_lock: bool = True
) -> Iterator[RunRecorder]:
    """Start a row and its log file, and record in both an exception that ends the block."""
    recorder = RunRecorder(store, flow, run_id or str(uuid.uuid4()), has_lock=has_lock)
    with write_log_file(store, recorder.log_path):
        logger.info("nightsift %s: %s started on %s", version("nightsift"), flow, store.root)
        try:
            yield recorder
        except BaseException as error:
            recorder.record_failure(error)
            raise


def _read_shard(table: ShardedTable, shard: str) -> list[dict[str, Any]]:
    """Return no rows for a missing or corrupt shard: the run history must not fail a run."""
    try:
        row_groups = list(table.iter_row_groups(shard))
    except NightsiftError:
        return []
    return [row for rows in row_groups for row in rows.to_pylist(maps_as_pydicts="strict")]
