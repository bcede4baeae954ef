"""`verify`: read every file of the store to its end, and rebuild the corrupt ones."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

from safetensors import SafetensorError, safe_open

from pipeline.common.progress import Progress
from pipeline.computation.cache_repair import CacheRebuilder
from pipeline.computation.state import Runtime
from pipeline.config.context import CommandOptions, RunContext, resolve_context
from pipeline.config.loader import apply_overrides, read_config
from pipeline.inventory.record import UNKNOWN_STAT
from pipeline.inventory.scan import locate_files, scan_archives
from pipeline.inventory.snapshot import InventorySnapshot
from pipeline.labels.marks import MarkStore
from pipeline.monitoring.coverage import publish_coverage
from pipeline.planning.graph_selection import GraphFactory, select_baselines
from pipeline.results.maintenance import CorruptFile, RepairOutcome, VerifyResult
from pipeline.tables.inventory_recovery import load_snapshot
from pipeline.tables.publisher import publish_tables
from pipeline.tables.schemas import (
    get_coverage_table,
    get_runs_table,
    get_videos_table,
    list_result_tables,
)
from storage.cache.cache import Cache, passes_integrity_check, read_embedded_recipe
from storage.cache.sweep import CacheDirectory, iter_cache_directories
from storage.errors import NightsiftError
from storage.fs.paths import path_exists, resolve_path
from storage.models import ModelRepository
from storage.store.layout import CAMERA_FILE_STEM, FORMAT_VERSION, Store
from storage.store.manifest import (
    MANIFEST_NAMES,
    CorruptManifestError,
    StoreManifest,
    read_manifest_copy,
)

_READER_THREAD_COUNT = 4
_CHECK_BATCH_SIZE = 16 * _READER_THREAD_COUNT


def resolve_verify_context(options: CommandOptions) -> RunContext:
    """Like `resolve_context`, but accept a corrupt manifest, which `verify_store` rebuilds."""
    try:
        return resolve_context(options)
    except CorruptManifestError:
        file_settings = read_config(Path(options.config)) if options.config else {}
        settings = apply_overrides(file_settings, options.overrides)
        return RunContext(Store(resolve_path(options.store)), settings, options.selection)


def verify_store(context: RunContext, runtime: Runtime, *, discards: bool = False) -> VerifyResult:
    """Check the store's files, rebuild the corrupt ones, and return the outcome for each of those.

    Corrupt features whose footage is gone are kept, unless `discards` is true.
    """
    store, progress = context.store, runtime.progress
    outcomes = _check_manifest(store)
    with store.acquire_lock(progress.report_lock_wait):
        context = context.refresh_settings()
        tables = [*_iter_shard_paths(store), *filter(path_exists, store.inventory_copy_paths)]
        corrupt_tables = [path for path in tables if not passes_integrity_check(store, path)]
        has_mark_backups = path_exists(store.marks_directory / "backup")  # since store format 3
        repaired_marks = MarkStore(store).repair()
        outcomes |= dict.fromkeys(repaired_marks if has_mark_backups else (), "repaired")
        snapshot = load_snapshot(context)
        checked_count, corrupt_caches = _check_caches(context, snapshot, progress)
        snapshot = _locate_footage(context, snapshot, progress)
        _rebuild_files(context, runtime, snapshot, corrupt_tables, corrupt_caches)

        footage_hashes = {r.content for r in snapshot.records.values() if snapshot.get_file(r)}
        for path in (*corrupt_tables, *corrupt_caches):
            if passes_integrity_check(store, path):
                outcomes[path] = "repaired"
            elif discards or path.suffix != ".h5" or path.stem in footage_hashes:
                store.remove_file(path)  # it is unused, and a run that needs it will compute it
                outcomes[path] = "dropped"
            else:
                outcomes[path] = "lost"
        outcomes |= dict.fromkeys(_iter_corrupt_originals(store), "lost")
    videos_by_hash = {record.content: record.video for record in snapshot.records.values()}
    return VerifyResult(
        checked=checked_count + len(tables),
        damaged=[
            CorruptFile(path=str(path), video=videos_by_hash.get(path.stem), outcome=outcome)
            for path, outcome in outcomes.items()
        ],
        failed_now=sum(outcome == "lost" for outcome in outcomes.values()),
    )


def _check_manifest(store: Store) -> dict[Path, RepairOutcome]:
    """Reset a manifest with no intact copy. Return its outcome, if it was corrupt."""
    path = store.root / MANIFEST_NAMES[0]
    try:
        Store.open(store.root, must_exist=True)
    except CorruptManifestError:
        recipes = (directory.recipe or {} for directory in iter_cache_directories(store))
        imported_recipes = (r for r in recipes if r.get("embeddings.backbone") == "imported")
        recipe = min(imported_recipes, key=len, default=None)
        store.write_manifest(StoreManifest(FORMAT_VERSION, imported=dict(recipe or {}) or None))
        return {path: "reset"}
    is_intact = (read_manifest_copy(path) or StoreManifest()).format
    return {} if is_intact else {path: "repaired"}  # acquiring the lock restores it from the backup


def _iter_shard_paths(store: Store) -> Iterator[Path]:
    tables = get_videos_table(store), *list_result_tables(store)
    for table in (*tables, get_coverage_table(store), get_runs_table(store)):
        yield from map(table.get_shard_path, table.list_shards())


def _check_caches(
    context: RunContext, snapshot: InventorySnapshot, progress: Progress
) -> tuple[int, list[Path]]:
    """Return the number of files read, and the corrupt paths. Restore corrupt recipes."""
    store, selects_all = context.store, context.selection.is_empty
    selected_stems = {CAMERA_FILE_STEM, *(r.content for r in snapshot.select_records(context))}
    checked_count, corrupt_paths = 0, []
    with ThreadPoolExecutor(_READER_THREAD_COUNT) as pool:
        for directory in iter_cache_directories(store):
            paths = [
                directory.path / name
                for name in directory.list_cache_files()
                if selects_all or name.partition(".")[0] in selected_stems
            ]
            progress.start_phase(f"Reading {directory.stage}", len(paths))
            for start in range(0, len(paths), _CHECK_BATCH_SIZE):
                batch = paths[start : start + _CHECK_BATCH_SIZE]
                checks = pool.map(partial(passes_integrity_check, store), batch)
                corrupt_paths += [path for path, ok in zip(batch, checks, strict=True) if not ok]
                progress.set_completed(start)
            checked_count += len(paths)
            if paths and directory.recipe is None:
                corrupt_paths.append(directory.path / "recipe.json")
                _restore_recipe(context, snapshot, directory)
    return checked_count, corrupt_paths


def _restore_recipe(
    context: RunContext, snapshot: InventorySnapshot, directory: CacheDirectory
) -> None:
    """Write recipe.json from the copy that each cache file embeds, or else from the settings."""
    store, paths = context.store, (directory.path / name for name in directory.list_cache_files())
    recipe = next(filter(None, (read_embedded_recipe(store, path) for path in paths)), None)
    if not recipe and snapshot.records:
        records = snapshot.records.values()
        graphs = select_baselines(context, GraphFactory(context), snapshot, records).by_video
        steps = (step for graph in set(graphs.values()) for step in graph.steps.values())
        recipe = next((s.cache.recipe for s in steps if s.key == directory.path.name), None)
    if recipe:
        store.remove_file(directory.path / "recipe.json")
        Cache(store, directory.stage, recipe, ".parquet").write_recipe()


def _locate_footage(
    context: RunContext, snapshot: InventorySnapshot, progress: Progress
) -> InventorySnapshot:
    """Return `snapshot` with the listed files. New files are left for a run to ingest."""
    is_recovered = any(record.size == UNKNOWN_STAT for record in snapshot.records.values())
    if not (is_recovered and snapshot.archives):
        return locate_files(context, snapshot, progress)
    # Records that were recovered from the tables match their files only by content hash.
    stored_hashes = {record.content for record in snapshot.records.values()}
    with suppress(NightsiftError):
        snapshot = scan_archives(context, snapshot, progress)
    new_videos = [r.video for r in snapshot.records.values() if r.content not in stored_hashes]
    return snapshot.update_records(removed=new_videos)


def _rebuild_files(
    context: RunContext,
    runtime: Runtime,
    snapshot: InventorySnapshot,
    corrupt_tables: list[Path],
    corrupt_caches: list[Path],
) -> None:
    """Rebuild the cache files first, since the tables are published from them."""
    store, rebuilder = context.store, CacheRebuilder(context, runtime, snapshot)
    if paths := [path for path in corrupt_caches if path.suffix != ".json"]:
        rebuilder.rebuild_files(paths)
    snapshot.save(store)
    if unreadable_paths := publish_tables(store, snapshot.records, {}, corrupt_tables):
        rebuilder.rebuild_files(unreadable_paths)
        publish_tables(store, snapshot.records, {})
    for path in corrupt_tables:
        if path.parent.name == "coverage":
            store.remove_file(path)
    publish_coverage(context, snapshot.records)


def _iter_corrupt_originals(store: Store) -> Iterator[Path]:
    """Yield the corrupt files that no run can rebuild: the forgotten list, marks and models."""
    if path_exists(path := store.forgotten_path) and not passes_integrity_check(store, path):
        yield path
    for content_hash in MarkStore(store).find_errors():
        yield store.marks_directory / f"{content_hash}.json"
    for model in ModelRepository(store).list_all_versions():
        try:
            assert model.card
            with store.fetch_local_copy(model.weights_path) as weights_path:
                safe_open(weights_path, "numpy")  # compares the header with the file's length
        except (NightsiftError, SafetensorError, FileNotFoundError):
            yield model.directory
