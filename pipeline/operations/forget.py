"""`forget`: delete all data derived from the selected videos, and exclude them from later runs."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from markupsafe import escape

from pipeline.common.formatting import escape_unprintable
from pipeline.common.progress import Progress
from pipeline.common.video_id import strip_name_suffixes
from pipeline.config.context import RunContext
from pipeline.inventory.persistence import load_forgotten, save_forgotten
from pipeline.inventory.record import VideoRecord
from pipeline.inventory.scan import scan_archives
from pipeline.inventory.snapshot import InventorySnapshot, ScanResult
from pipeline.labels.marks import MarkStore
from pipeline.monitoring.coverage import publish_coverage
from pipeline.operations.retention import contains_any_content_hash, create_file_deleter
from pipeline.planning.baseline_periods import remove_from_baselines
from pipeline.reporting.report import refresh_latest_report
from pipeline.results.maintenance import ForgetResult, UndoForgetResult
from pipeline.tables.inventory_recovery import load_snapshot
from pipeline.tables.publisher import publish_tables
from storage.cache.sweep import FileDeleter, iter_cache_directories
from storage.errors import NightsiftError, UsageError
from storage.fs.paths import list_directories, list_file_names, list_files, path_exists, read_file
from storage.models import ModelRepository
from storage.store.layout import CAMERA_FILE_STEM, Store

_MAX_LISTED_VIDEOS = 100
_WORD_PATTERN = re.compile(r"[\w.~@-]*\w")


def forget_videos(context: RunContext, progress: Progress, *, writes: bool) -> ForgetResult:
    """Forget the selected videos or, without `writes`, only count what would be deleted.

    If it is interrupted, the same call completes the deletion.
    """
    _validate_selection(context)
    store = context.store
    with store.acquire_lock(progress.report_lock_wait) if writes else nullcontext():
        context = context.refresh_settings()
        snapshot = load_snapshot(context)
        # The scan renames a video whose file has changed, so it may stop matching the selection.
        selected_before_scan = [r for r in snapshot.records.values() if _is_selected(context, r)]
        snapshot, scan_warnings = _scan_new_files(context, snapshot, progress)
        if writes:
            snapshot.save(store)
        # Saving `scan.forgotten` a second time would overwrite the list that is extended below.
        snapshot = replace(snapshot, scan=ScanResult())
        forgotten = load_forgotten(store)
        selected = _select_records(context, [*snapshot.records.values(), *forgotten])
        # The same bytes under another name are the same video.
        aliased_hashes = {r.content for r in (*selected_before_scan, *selected) if r.size} - {""}
        removed = [
            record
            for record in snapshot.records.values()
            if _is_selected(context, record) or record.content in aliased_hashes
        ]
        snapshot = snapshot.update_records(removed=[record.video for record in removed])
        affected = [*selected, *removed]
        content_hashes = {h for record in affected for h in (record.content, *record.replaced)}
        content_hashes -= {"", *(record.content for record in snapshot.records.values())}

        progress.start_phase("Forgetting")
        has_report = path_exists(store.reports_directory / "latest.html")
        if writes:
            save_forgotten(store, [*forgotten, *map(_strip_derived_fields, removed)])
            _remove_from_layouts(snapshot, affected)
            snapshot.save(store)
            publish_tables(store, snapshot.records, {})
            publish_coverage(context, snapshot.records)
        baselines, baseline_hashes = remove_from_baselines(
            store.read_manifest().baselines, content_hashes
        )
        marks = MarkStore(store, skip_corrupt=True)
        mark_count = sum(len(marks.get_marks(content_hash)) for content_hash in content_hashes)
        deleter = create_file_deleter(store, deletes=writes)
        _delete_documents(store, deleter, content_hashes, affected)
        _delete_derived_files(store, deleter, content_hashes, baseline_hashes)
        if writes:
            for content_hash in content_hashes & marks.content_hashes:
                marks.delete(content_hash)
            store.update_manifest(baselines=baselines)
            if has_report:
                refresh_latest_report(store, context.select_all())
    return ForgetResult(
        deleted=writes,
        videos=len(removed),
        examples=[record.video for record in removed[:_MAX_LISTED_VIDEOS]],
        **deleter.get_totals(),
        marks=mark_count,
        reports=deleter.by_kind.get("reports", {}).get("files", 0),
        not_seen=scan_warnings,
        baselines_changed=len(baseline_hashes),
        models_trained_on_them=[
            str(model)
            for model in ModelRepository(store).list_all_versions()
            if not content_hashes.isdisjoint(model.card["videos"])
        ],
    )


def undo_forget(context: RunContext, progress: Progress, *, writes: bool) -> UndoForgetResult:
    """Let the next run ingest the selected forgotten videos or, without `writes`, count them."""
    _validate_selection(context)
    store = context.store
    with store.acquire_lock(progress.report_lock_wait):
        context = context.refresh_settings()
        forgotten = load_forgotten(store)
        selected = _select_records(context, forgotten)
        content_hashes = {record.content for record in selected}
        if writes:
            save_forgotten(store, [r for r in forgotten if r.content not in content_hashes])
    return UndoForgetResult(taken_in_again=len(selected), is_done=writes)


def _validate_selection(context: RunContext) -> None:
    if context.selection.is_empty:
        raise UsageError("choose the videos, with --match, --camera, --since or --until")


def _scan_new_files(
    context: RunContext, snapshot: InventorySnapshot, progress: Progress
) -> tuple[InventorySnapshot, list[str]]:
    """Return `snapshot` with the files that no run has seen, and why some may be missing."""
    if not snapshot.archives:
        return snapshot, []
    try:
        snapshot = scan_archives(context, snapshot, progress)
    except NightsiftError as error:
        return snapshot, [str(error)]
    incomplete = (f"{video} is still being written" for video in sorted(snapshot.scan.incomplete))
    return snapshot, [*snapshot.scan.errors_by_source.values(), *incomplete]


def _is_selected(context: RunContext, record: VideoRecord) -> bool:
    return context.selector.matches(record.video, record.camera, record.start)


def _select_records(context: RunContext, records: Sequence[VideoRecord]) -> list[VideoRecord]:
    context.selector.check_cameras({record.camera for record in records})
    if not (selected := [record for record in records if _is_selected(context, record)]):
        raise UsageError("the selection holds no such video: nothing was changed")
    return selected


def _strip_derived_fields(record: VideoRecord) -> VideoRecord:
    """Keep only the duration of the decoded metadata: the start time may depend on it."""
    return replace(record, media=None, results={}, header_duration_s=record.known_duration_s)


def _remove_from_layouts(snapshot: InventorySnapshot, records: Sequence[VideoRecord]) -> None:
    """Remove the paths of `records` from `snapshot.layouts`, in place."""
    paths = {strip_name_suffixes(record.video) for record in records}
    for source in list(snapshot.layouts.sources):
        remaining = [
            strip_name_suffixes(r.video) for r in snapshot.records.values() if r.source == source
        ]
        snapshot.layouts.remove_paths(source, paths - set(remaining), remaining)


def _delete_derived_files(
    store: Store, deleter: FileDeleter, content_hashes: set[str], baseline_hashes: set[str]
) -> None:
    """Delete the files of `content_hashes`, and those fitted on one of `baseline_hashes`."""
    # The search index and the checkpoints mix many videos, and can be rebuilt.
    for path in (store.search_directory, store.training_directory):
        deleter.delete_directory(path.name, path)
    for directory in iter_cache_directories(store):
        names = [name for h, name in directory.list_video_files().items() if h in content_hashes]
        recipe = directory.recipe or {}
        if baseline_hashes.intersection(v for k, v in recipe.items() if k.endswith(".baseline")):
            names.append(f"{CAMERA_FILE_STEM}.parquet")
        deleter.delete_cache_files(directory, names)
    for path in list_directories(store.thumbnails_directory):
        if path.name in content_hashes:
            deleter.delete_directory("thumbnails", path)
    for path in (store.synthetic_directory, store.precisions_directory):
        names = [name for name in list_file_names(path) if Path(name).stem in content_hashes]
        deleter.delete_files(path.name, path, names)


def _delete_documents(
    store: Store, deleter: FileDeleter, content_hashes: set[str], records: Sequence[VideoRecord]
) -> None:
    """Delete the reports and logs that contain an image or the name of one of the videos."""
    names_by_last_word = defaultdict(list)
    for record in records:
        for name in {record.video, str(escape(escape_unprintable(record.video)))}:
            last_word = _WORD_PATTERN.findall(f"_ {name}")[-1]
            names_by_last_word[last_word].append((name, record.first_modified))

    def refers_to_video(path: Path, document_mtime: float) -> bool:
        text = (data := read_file(path)).decode(errors="replace")
        words = names_by_last_word.keys() & _WORD_PATTERN.findall(text)
        # In a document that is older than the video's file, the name refers to another recording.
        return contains_any_content_hash(data, content_hashes) or any(
            name in text and document_mtime >= video_mtime - 1
            for word in words
            for name, video_mtime in names_by_last_word[word]
        )

    for directory in (store.reports_directory, store.logs_directory):
        names = [
            name
            for name, info in list_files(directory).items()
            if not name.startswith(".") and refers_to_video(directory / name, info.modified_s)
        ]
        deleter.delete_files(directory.name, directory, names)
