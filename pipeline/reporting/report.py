"""`report`: one HTML file, which needs neither the network nor the footage to be viewed.

reports/TIME.html, reports/latest.html   written after each flow that changes what they show
reports/report.html                      written by the command
"""

import base64
import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.config.context import CommandOptions, RunContext, resolve_context
from pipeline.config.loader import apply_overrides
from pipeline.inventory.archives import validate_output_path
from pipeline.monitoring.run_table import list_recent_runs
from pipeline.reporting.alerts import Alert, list_run_alerts
from pipeline.reporting.cards import build_card, build_score_curve
from pipeline.reporting.event_scores import EventScores
from pipeline.reporting.frame_extractor import FrameDecoderProcess
from pipeline.reporting.overview import summarize_footage, summarize_runs
from pipeline.reporting.rendering import render_template
from pipeline.reporting.report_period import STATE_FILE, ReportState
from pipeline.reporting.thumbnails import ThumbnailStore, complete_thumbnails
from pipeline.reporting.video_states import list_uncalibrated_cameras, list_video_states
from pipeline.results.events import ReportResult
from pipeline.tables.inventory_columns import InventoryColumns
from pipeline.tables.reader import (
    EventFilter,
    Row,
    TableReader,
    filter_by_values,
    read_shard_versions,
    select_top_events,
)
from storage.errors import UsageError, format_error
from storage.fs.paths import list_files
from storage.hashing import hash_json
from storage.store.layout import Store

DEFAULT_EVENT_LIMIT = 24
_LATEST_FILE = "latest.html"


@dataclass(frozen=True)
class _ReportContents:
    scorers: Sequence[str]
    videos: pa.Table  # with the columns of `list_video_states`
    events: pa.Table
    alerts: Sequence[Alert] = ()  # in addition to those of the runs and of `videos`
    other_videos: pa.Table | None = None  # outside the period


def write_report(
    context: RunContext, scorer: str | None, limit: int, output_path: Path | None
) -> ReportResult:
    """Write a report of the selection with `limit` events (0: all), by default into the store."""
    reader, store = TableReader(context), context.store
    if output_path:
        validate_output_path(store, output_path)
    events, _ = select_top_events(reader, EventFilter(scorer), 0)
    scorers = reader.choose_scorers(scorer)
    contents = _ReportContents(scorers, list_video_states(reader, scorers), events)
    with closing(FrameDecoderProcess()) as decoder:
        page = _render_report(reader, contents, limit, decoder)
    if output_path:
        output_path.parent.mkdir(parents=True, exist_ok=True)
        output_path.write_text(page, encoding="utf-8")
    return ReportResult(
        report=str(output_path or _write_report_file(store, "report.html", page)),
        videos=len(contents.videos),
        events=len(events),
        **reader.describe_scorers(scorer),
    )


def refresh_latest_report(
    store: Store, context: RunContext | None, stop_at: float = math.inf
) -> str:
    """Bring latest.html and the thumbnails up to date with the store, and return the page's path.

    Without `context`, the store's remembered settings apply. After `stop_at` (seconds since the
    epoch), thumbnails that the page does not show are left for the next call. If the tables cannot
    be read, the page says so and the error is raised.
    """
    with closing(FrameDecoderProcess()) as decoder:
        try:
            context, alerts = (context.select_all(), []) if context else _resolve_context(store)
            _update_latest_page(context, alerts, decoder)
        except Exception as error:
            _save_error_page(store, error)
            raise
        if not any(run["status"] == "stopped" for run in list_recent_runs(store, 1)):
            complete_thumbnails(context, decoder, stop_at)
    return str(store.reports_directory / _LATEST_FILE)


def _resolve_context(store: Store) -> tuple[RunContext, list[Alert]]:
    """Read the remembered settings file. If it is invalid, use its last values, with an alert."""
    try:
        return resolve_context(CommandOptions(str(store.root))), []
    except UsageError as error:
        settings = apply_overrides(store.read_manifest().settings, ())
        alert = Alert("error", f"The settings are invalid: {format_error(error)}")
        return RunContext(store, settings), [alert]


def _update_latest_page(
    context: RunContext, alerts: list[Alert], decoder: FrameDecoderProcess
) -> None:
    store, settings = context.store, context.settings
    shards = read_shard_versions(store)
    page_inputs = [  # all but the tables
        alerts + list_run_alerts(store, ZoneInfo(settings.archive.timezone)),
        settings.archive.timezone,
        settings.run.scorers,
        list_uncalibrated_cameras(store),
        InventoryColumns(store).count_undecoded(),
    ]
    previous, context_digest = ReportState.read(store), hash_json(page_inputs)
    is_unchanged = (previous.shards, previous.context_digest) == (shards, context_digest)
    if is_unchanged and list_files(store.reports_directory, [_LATEST_FILE]):
        return
    reader = TableReader(context)
    scorers = reader.choose_scorers(None)
    all_videos = list_video_states(reader, scorers)
    state = previous.advance(shards, all_videos, context_digest)
    first_date, last_date = min(state.dates, default=""), max(state.dates, default="")
    is_in_period = (pc.field("shard") >= first_date) & (pc.field("shard") <= last_date)
    videos = all_videos.filter(is_in_period)
    events = _read_period_events(reader, videos, first_date)
    contents = _ReportContents(scorers, videos, events, alerts, all_videos.filter(~is_in_period))
    _save_latest_page(store, _render_report(reader, contents, DEFAULT_EVENT_LIMIT, decoder), state)


def _read_period_events(reader: TableReader, videos: pa.Table, first_date: str) -> pa.Table:
    """Return the events in `videos`, including those that start on the day before `first_date`."""
    names = videos["video"].to_pylist()
    earlier_dates = [str(date.fromisoformat(first_date) - timedelta(1))] if first_date else []
    earlier_videos = filter_by_values(reader.all_video_table, "shard", earlier_dates)["video"]
    events, _ = select_top_events(reader, EventFilter(), 0, earlier_videos.to_pylist() + names)
    return events.filter(reader.match_events_by_video(events, names, "video"))


def _render_report(
    reader: TableReader, contents: _ReportContents, limit: int, decoder: FrameDecoderProcess
) -> str:
    events, zone = contents.events, ZoneInfo(reader.settings.archive.timezone)
    candidates = events.filter(pc.not_equal(events["verdict"].fill_null(""), "false"))
    cards = _build_cards(reader, candidates.slice(0, limit or None).to_pylist(), decoder)
    cameras = {*reader.cameras, *contents.videos["camera"].unique().to_pylist()}
    selected_cameras = filter(reader.selector.matches_camera, sorted(cameras))
    overview = summarize_footage(selected_cameras, contents.videos, events, contents.scorers, zone)
    runs = summarize_runs(reader.store, zone)
    other_videos = contents.other_videos or contents.videos.slice(0, 0)
    return render_template(
        "report.html",
        overview=overview,
        runs=runs,
        alerts=[*runs["alerts"], *contents.alerts, *overview["alerts"]],
        cards=cards,
        marked_false_count=len(events) - len(candidates),
        other_failed_count=len(filter_by_values(other_videos, "state", ["failed"])),
        other_unscored_count=len(filter_by_values(other_videos, "state", ["unscored"])),
        written_utc=datetime.now(UTC),
    )


def _build_cards(
    reader: TableReader, events: list[Row], decoder: FrameDecoderProcess
) -> list[dict[str, Any]]:
    thumbnails = ThumbnailStore(reader)
    stored = [(event, thumbnails.read(event)) for event in events]
    thumbnails.create_missing((event for event, jpeg in stored if not jpeg), decoder)
    return [
        {
            **build_card(reader, event),
            "thumbnail": base64.b64encode(jpeg or thumbnails.read(event) or b"").decode(),
            "curve": build_score_curve(EventScores(reader, event)),
        }
        for event, jpeg in stored
    ]


def _save_error_page(store: Store, error: Exception) -> None:
    """Replace latest.html, whose contents would otherwise be read as current."""
    runs = summarize_runs(store, ZoneInfo("UTC"))
    alerts = [*runs["alerts"], Alert("error", f"The report is incomplete: {format_error(error)}")]
    page = render_template(
        "report.html", overview=None, runs=runs, alerts=alerts, written_utc=datetime.now(UTC)
    )
    _save_latest_page(store, page, None)


def _save_latest_page(store: Store, page: str, state: ReportState | None) -> None:
    # Cleared first, so that after a kill between the writes the next call rewrites the page.
    cleared_state = replace(ReportState.read(store), context_digest="")
    _write_report_file(store, STATE_FILE, cleared_state.to_json())
    _write_report_file(store, f"{datetime.now(UTC):%Y-%m-%dT%H%M%SZ}.html", page)
    _write_report_file(store, _LATEST_FILE, page)
    if state:
        _write_report_file(store, STATE_FILE, state.to_json())


def _write_report_file(store: Store, name: str, text: str) -> Path:
    """Write without the lock: a concurrent run deletes only the root store's temporary files."""
    path = store.reports_directory / name
    Store(store.reports_directory).write_file(path, text.encode())
    return path
