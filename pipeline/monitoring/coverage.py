"""Recorded hours by camera and day, which tell a failed camera from a night without events."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import UTC, date, datetime, timedelta
from itertools import pairwise
from typing import Any, Literal
from zoneinfo import ZoneInfo

import pyarrow as pa

from pipeline.common.clock import DAY_S, find_latest_timestamp, is_plausible_timestamp
from pipeline.config.context import RunContext
from pipeline.inventory.record import Inventory, VideoRecord
from pipeline.inventory.snapshot import InventorySnapshot
from pipeline.tables.schemas import get_coverage_table
from storage.hashing import hash_json
from storage.store.layout import Store

_MAX_GAP_DAYS = 366
_MAX_DURATION_S = 7 * DAY_S  # a corrupt header can state years


def publish_coverage(context: RunContext, records: Inventory) -> None:
    """Write the shards of the `coverage` table, one per year, that differ from `records`."""
    store, settings = context.store, context.settings
    table, reference_time = get_coverage_table(store), _get_reference_time(store, records)
    total_columns = table.schema.names[2:]
    rows_by_year: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for camera, camera_records in _group_by_camera(store, records).items():
        zone = settings.get_timezone(camera)
        dated_records = (r for r in camera_records if is_plausible_timestamp(r.start))
        if not (totals := _sum_by_day(dated_records, zone)):
            continue
        is_retired = camera in settings.run.retired_cameras
        last_day = max(totals) if is_retired else _get_local_date(reference_time - 1e-3, zone)
        for day in _fill_gaps(sorted(totals), last_day):
            values = {name: round(totals[day][name], 6) for name in total_columns}
            rows_by_year[str(day.year)].append({"camera": camera, "date": day, **values})
    for year, rows in rows_by_year.items():
        if table.read_fingerprints(year) != (fingerprints := {hash_json(repr(rows))}):
            shard_rows = pa.Table.from_pylist(rows, table.schema)
            temporary_path = table.write_temporary_shard([shard_rows], fingerprints)
            store.commit_file(temporary_path, table.get_shard_path(year))
    for year in set(table.list_shards()) - rows_by_year.keys():
        store.remove_file(table.get_shard_path(year))


def find_silent_cameras(context: RunContext, snapshot: InventorySnapshot) -> dict[str, str]:
    """Return the time of the last activity of each camera with none for run.silent_after_h.

    A selection by time or path excludes new files from the scan, so it gives no cameras.
    """
    selection, settings = context.selection, context.settings.run
    if selection.since or selection.until or selection.match or not settings.silent_after_h:
        return {}
    cutoff = _get_reference_time(context.store, snapshot.records) - settings.silent_after_h * 3600
    cameras = {record.camera for record in snapshot.select_records(context)}
    cameras.difference_update(settings.retired_cameras)
    return {
        camera: datetime.fromtimestamp(last_activity, UTC).isoformat(timespec="seconds")
        for camera, records in _group_by_camera(context.store, snapshot.records).items()
        if camera in cameras
        and (last_activity := _find_last_activity(records))
        and last_activity < cutoff
    }


def _get_reference_time(store: Store, records: Inventory) -> float:
    """Return the current time once the archive has had recent footage; else its latest time."""
    now = time.time()
    if store.read_manifest().is_live:
        return now
    latest = find_latest_timestamp(ends := list(map(_get_end, records.values())))
    if now - latest > DAY_S or not any(map(is_plausible_timestamp, ends)):
        return latest
    store.update_manifest(is_live=True)
    return now


def _find_last_activity(records: list[VideoRecord]) -> float | None:
    """Return the end of the last video with a live signal; with none, the first start.

    Modification times replace implausible starts only if no record has a plausible `start`.
    """
    dated = [(record.start, record) for record in records if is_plausible_timestamp(record.start)]
    dated = dated or [(start, record) for record in records if (start := record.plausible_start)]
    ends = [start + _get_duration_s(record) for start, record in dated if _has_live_signal(record)]
    return max(ends) if ends else min((start for start, _ in dated), default=None)


def _has_live_signal(record: VideoRecord) -> bool:
    """Return False if the video is undecodable, black or frozen. A pending one counts as live."""
    is_undecodable = record.media is not None and record.media.status == "failed"
    return not is_undecodable and not record.is_dead


def _fill_gaps(recorded_days: list[date], last_day: date) -> Iterator[date]:
    """Yield the recorded days, and those without footage between them and up to `last_day`.

    A gap of over a year between two recordings means a wrong clock, and is not filled.
    """
    for day, next_day in pairwise(recorded_days):
        gap_days = (next_day - day).days
        yield from _iter_days(day, gap_days if gap_days <= _MAX_GAP_DAYS else 1)
    trailing_days = max((last_day - recorded_days[-1]).days, 0)
    yield from _iter_days(recorded_days[-1], min(trailing_days, _MAX_GAP_DAYS) + 1)


def _iter_days(first_day: date, day_count: int) -> Iterator[date]:
    return (first_day + timedelta(offset) for offset in range(day_count))


def _group_by_camera(store: Store, records: Inventory) -> dict[str, list[VideoRecord]]:
    """Return the records by camera, sorted by camera. Imported features have no cameras."""
    groups = defaultdict(list)
    for record in () if store.read_manifest().imported else records.values():
        groups[record.camera].append(record)
    return dict(sorted(groups.items()))


def _sum_by_day(records: Iterable[VideoRecord], zone: ZoneInfo) -> dict[date, dict[str, float]]:
    """Count each video on the day that it starts, and divide its hours among its days."""
    totals_by_day: dict[date, Any] = defaultdict(Counter)
    for record in records:
        has_failed = record.status == "failed"
        is_scored = not has_failed and any(slot.startswith("scores/") for slot in record.results)
        dead_fraction = _get_duration_fraction(record, "dead_s")
        lost_fraction = _get_duration_fraction(record, "lost_s")
        for index, (day, hours) in enumerate(_split_at_midnight(record, zone)):
            totals = totals_by_day[day]
            totals["videos"] += index == 0
            totals["failed_videos"] += has_failed and index == 0
            totals["recorded_h"] += hours
            totals["scored_h"] += hours * (1 - lost_fraction) * is_scored
            totals["failed_h"] += hours * (1 if has_failed else lost_fraction)
            totals["dead_h"] += hours * dead_fraction
    return totals_by_day


def _split_at_midnight(record: VideoRecord, zone: ZoneInfo) -> Iterator[tuple[date, float]]:
    """Yield each local date of the video, with its hours on that date."""
    start, end = record.start, _get_end(record)
    day = _get_local_date(start, zone)
    while True:
        next_day = day + timedelta(1)
        midnight = datetime(next_day.year, next_day.month, next_day.day, tzinfo=zone).timestamp()
        yield day, (min(end, midnight) - start) / 3600
        if end <= midnight:
            return
        start, day = midnight, next_day


def _get_local_date(timestamp: float, zone: ZoneInfo) -> date:
    return datetime.fromtimestamp(timestamp, zone).date()


def _get_duration_s(record: VideoRecord) -> float:
    return min(record.expected_duration_s, _MAX_DURATION_S)


def _get_end(record: VideoRecord) -> float:
    return record.start + _get_duration_s(record)


def _get_duration_fraction(record: VideoRecord, field: Literal["dead_s", "lost_s"]) -> float:
    media = record.media
    return (getattr(media, field) or 0) / media.duration_s if media and media.duration_s else 0
