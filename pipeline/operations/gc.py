"""`gc`: delete the cache files that nothing uses, and that the footage can reproduce."""

from contextlib import nullcontext

from pipeline.common.progress import Progress
from pipeline.config.context import RunContext
from pipeline.config.schema import compute_cutoff
from pipeline.inventory.persistence import load_forgotten
from pipeline.inventory.scan import locate_files, scan_archives
from pipeline.operations.retention import (
    create_file_deleter,
    get_latest_starts,
    list_files_older_than,
)
from pipeline.planning.cache_references import CacheReferences
from pipeline.results.base import FileTotals
from pipeline.results.maintenance import GarbageCollectionResult
from pipeline.tables.inventory_recovery import load_snapshot
from storage.cache.sweep import iter_cache_directories
from storage.errors import NightsiftError
from storage.fs.paths import list_files


def collect_garbage(
    context: RunContext,
    progress: Progress,
    *,
    deletes: bool,
    older_than_days: float = 0,
    allow_missing_archive: bool = False,
) -> GarbageCollectionResult:
    """Delete unused cache files or, without `deletes`, only count them.

    `older_than_days` adds the features of videos of that age whose footage is gone. Marks, models,
    tables and the files that are fitted on a baseline are never deleted.
    """
    store, selects_all = context.store, context.selection.is_empty
    with store.acquire_lock(progress.report_lock_wait) if deletes else nullcontext():
        context = context.refresh_settings()
        snapshot = locate_files(context, load_snapshot(context), progress)
        progress.start_phase("Going through the caches")
        records, cutoff = snapshot.records.values(), compute_cutoff(older_than_days)
        # From the listing: `has_footage` is still true of a file deleted since the last run.
        footage_hashes = {record.content for record in records if snapshot.get_file(record)}
        if older_than_days and not (allow_missing_archive or store.read_manifest().imported):
            footage_hashes |= _scan_footage_hashes(context.select_all(), progress)
        starts, references = get_latest_starts(records), CacheReferences(context, snapshot)
        forgotten_hashes = {r.content for r in load_forgotten(store)} - {r.content for r in records}
        selected_hashes = {record.content for record in snapshot.select_records(context)}

        deleter = create_file_deleter(store, deletes=deletes)
        kept_counter = create_file_deleter(store, deletes=False)
        for directory in iter_cache_directories(store):
            used_hashes = references.find_referencing_hashes(directory)
            old_names = set(list_files_older_than(directory, starts, cutoff))
            garbage_names, kept_names = [], []
            for content_hash, name in directory.list_video_files().items():
                if not (selects_all or content_hash in selected_hashes):
                    continue
                is_used = content_hash in used_hashes
                can_expire = name.endswith(".h5") or not is_used
                if content_hash in footage_hashes:
                    if not is_used:
                        garbage_names.append(name)
                elif content_hash in forgotten_hashes or (can_expire and name in old_names):
                    garbage_names.append(name)
                elif can_expire:
                    kept_names.append(name)
            kept_counter.delete_files(directory.stage, directory.path, kept_names)
            deleter.delete_cache_files(directory, garbage_names)
        checkpoints = list_files(store.training_directory).items() if selects_all else ()
        old_checkpoints = (name for name, info in checkpoints if info.modified_s < cutoff)
        deleter.delete_files("training", store.training_directory, old_checkpoints)
    return GarbageCollectionResult(
        deleted=deletes,
        **deleter.get_totals(),
        by_stage={stage: FileTotals(**totals) for stage, totals in deleter.by_kind.items()},
        kept_without_footage=FileTotals(**kept_counter.get_totals()),
    )


def _scan_footage_hashes(context: RunContext, progress: Progress) -> set[str]:
    """Return the content hashes that may have footage, in touched, renamed or unlistable files too.

    Raise the error of `run` if an archive is unreachable or empty.
    """
    snapshot = load_snapshot(context)
    try:
        snapshot = scan_archives(context, snapshot, progress, hash_all=False)
        snapshot.scan.raise_source_errors()
    except NightsiftError as error:
        raise NightsiftError(
            f"{error}. Nothing was deleted; if it is gone for good, add --allow-missing-archive"
        ) from error
    return {record.content for record in snapshot.records.values() if record.has_footage}
