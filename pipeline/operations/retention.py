"""`retention.images_days` and `retention.features_days`. The tables keep their rows."""

import math
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from pipeline.config.context import RunContext
from pipeline.inventory.record import VideoRecord
from pipeline.inventory.snapshot import InventorySnapshot
from pipeline.results.base import FileTotals
from stages.registry import get_search_stage
from storage.cache.sweep import CacheDirectory, FileDeleter, iter_cache_directories
from storage.fs.paths import list_directories, list_files, read_file
from storage.store.layout import Store

_CONTENT_HASH_PATTERN = re.compile(rb"(?<![0-9a-f])[0-9a-f]{32}(?![0-9a-f])")


def apply_retention(context: RunContext, snapshot: InventorySnapshot) -> FileTotals:
    """Delete the selected videos' expired files, and return their totals. Requires the lock."""
    store, retention = context.store, context.settings.retention
    if (images_cutoff := retention.images_cutoff) == -math.inf:
        return FileTotals(files=0, bytes=0)
    deleter, records = create_file_deleter(store), snapshot.records.values()
    starts = get_latest_starts(records)
    # Their features stay, or a backlog that a deadline interrupts would be decoded in every run.
    unscored_hashes = {r.content for r in records if r.has_footage and not r.results}
    selected_hashes = None
    if not context.selection.is_empty or snapshot.scan.unscanned_sources:
        selected_hashes = {record.content for record in snapshot.select_records(context)}

    def is_selected(content_hash: str) -> bool:
        return selected_hashes is None or content_hash in selected_hashes

    for directory in iter_cache_directories(store):
        if (cutoff := retention.get_cutoff(directory.stage)) > -math.inf:
            old_names = list_files_older_than(directory, starts, cutoff)
            hashes = (name.removesuffix(".h5") for name in old_names if name.endswith(".h5"))
            names = [f"{h}.h5" for h in hashes if is_selected(h) and h not in unscored_hashes]
            deleter.delete_cache_files(directory, names)

    expired_hashes = {h for h, start in starts.items() if start < images_cutoff and is_selected(h)}
    reports = _list_expired_reports(store.reports_directory, images_cutoff, expired_hashes)
    deleter.delete_files("reports", store.reports_directory, reports)
    logs = sorted(list_files(store.logs_directory).items())[:-1]  # the last is this run's
    expired_logs = (name for name, info in logs if info.modified_s < retention.features_cutoff)
    deleter.delete_files("logs", store.logs_directory, expired_logs)
    for path in list_directories(store.thumbnails_directory):
        start = starts.get(path.name) or _get_oldest_mtime(path)
        if start < images_cutoff and is_selected(path.name):
            deleter.delete_directory("thumbnails", path)
    return FileTotals(**deleter.get_totals())


def create_file_deleter(store: Store, *, deletes: bool = True) -> FileDeleter:
    """Return a deleter that removes the search index together with the features that it copies."""
    return FileDeleter(store, deletes=deletes, search_stage=get_search_stage().name)


def get_latest_starts(records: Iterable[VideoRecord]) -> dict[str, float]:
    """Return the latest start time of each content hash, which several videos may share.

    A video with no plausible start is omitted, so that its files expire by modification time.
    """
    starts = ((start, record.content) for record in records if (start := record.plausible_start))
    return {content_hash: start for start, content_hash in sorted(starts)}


def list_files_older_than(
    directory: CacheDirectory, starts: Mapping[str, float], cutoff: float
) -> list[str]:
    """Return the files whose video's start or, failing that, whose mtime precedes `cutoff`."""
    files = directory.list_video_files()
    undated_names = {name for content_hash, name in files.items() if content_hash not in starts}
    undated_files = list_files(directory.path, undated_names) if undated_names else {}
    return [
        *(name for h, name in files.items() if starts.get(h, math.inf) < cutoff),
        *(name for name, info in undated_files.items() if info.modified_s < cutoff),
    ]


def contains_any_content_hash(document: bytes, content_hashes: Collection[str]) -> bool:
    """Return whether `document` has one of the hashes, as a report has for each video it shows."""
    matches = _CONTENT_HASH_PATTERN.findall(document)
    return any(match.decode() in content_hashes for match in matches)


def _list_expired_reports(directory: Path, cutoff: float, expired_hashes: set[str]) -> list[str]:
    def shows_expired_video(name: str) -> bool:
        return contains_any_content_hash(read_file(directory / name), expired_hashes)

    return [
        name
        for name, info in list_files(directory).items()
        if not name.startswith(".")
        and (info.modified_s < cutoff or (expired_hashes and shows_expired_video(name)))
    ]


def _get_oldest_mtime(directory: Path) -> float:
    return min((info.modified_s for info in list_files(directory).values()), default=0)
