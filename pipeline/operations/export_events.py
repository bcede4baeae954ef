"""`export --events` and `--clips`."""

import csv
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from pipeline.common.progress import Progress
from pipeline.config.context import RunContext
from pipeline.inventory.archives import validate_output_path
from pipeline.labels.csv_io import escape_csv_formula, escape_csv_path
from pipeline.reporting.clips import ClipOptions, write_clip
from pipeline.reporting.event_scores import EventScores
from pipeline.results.events import EventExport
from pipeline.tables.reader import (
    EventFilter,
    Row,
    TableReader,
    drop_internal_columns,
    select_top_events,
)
from storage.fs.atomic import atomic_output_directory

_BATCH_ROWS = 1024


@dataclass(frozen=True)
class EventExportOptions:
    """Which events to export, and in what form."""

    event_filter: EventFilter
    limit: int = 0  # 0: all
    file_format: Literal["csv", "json"] = "csv"
    clip_options: ClipOptions | None = None  # None: no clips


def export_events(
    context: RunContext, output_directory: Path, options: EventExportOptions, progress: Progress
) -> EventExport:
    """Write the events by descending score, and optionally their clips, to an empty directory."""
    reader = TableReader(context)
    validate_output_path(context.store, output_directory)
    events = drop_internal_columns(
        select_top_events(reader, options.event_filter, options.limit)[0]
    )
    file_name, clip_count = f"events.{options.file_format}", 0

    def iter_rows(clip_directory: Path) -> Iterator[Row]:
        nonlocal clip_count
        rows = (row for batch in events.to_batches(_BATCH_ROWS) for row in batch.to_pylist())
        for completed_count, event in enumerate(rows, 1):
            if options.clip_options:
                path = clip_directory / _get_clip_name(event)
                is_written = write_clip(path, EventScores(reader, event), options.clip_options)
                event["clip"] = path.name if is_written else None
                clip_count += is_written
            progress.set_completed(completed_count)
            yield event

    progress.start_phase("Exporting events", len(events))
    with atomic_output_directory(output_directory) as directory:
        if options.file_format == "json":
            _write_json(directory / file_name, iter_rows(directory))
        else:
            columns = events.column_names + (["clip"] if options.clip_options else [])
            _write_csv(directory / file_name, columns, iter_rows(directory))
    return EventExport(
        folder=str(output_directory),
        table=file_name,
        events=len(events),
        clips=clip_count,
        without_footage=len(events) - clip_count if options.clip_options else 0,
        **reader.describe_scorers(options.event_filter.scorer),
    )


def _get_clip_name(event: Row) -> str:
    texts = event["camera"], event["label"]
    slugs = (re.sub(r"[\W_]+", "-", text or "")[:24].strip("-") for text in texts)
    parts = f"{event['start_utc']:%Y%m%dT%H%M%SZ}", *slugs, event["event_id"]
    return "_".join(filter(None, parts)) + ".mp4"


def _write_json(path: Path, rows: Iterator[Row]) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.write("[")
        for index, row in enumerate(rows):
            file.write(f"{',' if index else ''}\n{json.dumps(row, default=datetime.isoformat)}")
        file.write("\n]\n")


def _write_csv(path: Path, columns: list[str], rows: Iterator[Row]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        # Quoted, or a spreadsheet that splits at semicolons would start a cell inside a name.
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(columns)
        writer.writerows([_format_cell(name, row[name]) for name in columns] for row in rows)


def _format_cell(column: str, value: Any) -> Any:
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, list):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, str):
        return escape_csv_path(value) if column.endswith("video") else escape_csv_formula(value)
    return value
