"""The scan phase: list the archives, and bring the inventory level with them."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pipeline.common.deadline import NO_DEADLINE, Deadline
from pipeline.common.progress import Progress
from pipeline.config.context import RunContext
from pipeline.inventory.archives import Archives, add_listing, resolve_archives
from pipeline.inventory.persistence import load_forgotten
from pipeline.inventory.scanner import Scanner
from pipeline.inventory.snapshot import InventorySnapshot, ScanResult, apply_layouts
from pipeline.layout import infer_layouts
from storage.archive.listing import ArchiveListing, list_archive
from storage.errors import NightsiftError, UsageError
from storage.fs.paths import resolve_path


def scan_archives(
    context: RunContext,
    snapshot: InventorySnapshot,
    progress: Progress,
    archive: str | None = None,
    *,
    hash_all: bool = True,
    deadline: Deadline = NO_DEADLINE,
) -> InventorySnapshot:
    """Return the inventory as `archive`, or all remembered archives, now hold it.

    Nothing is written. An archive that gives no videos does not stop the others: its error is in
    `scan.errors_by_source`. Without `hash_all`, a file whose size proves it new is not read.
    """
    archives = resolve_archives(context.store, archive)
    progress.start_phase("Listing the archive")
    used_sources = {record.source for record in snapshot.records.values()}
    listings, errors = _list_archives(context, snapshot, archives, used_sources)
    snapshot = _infer_layouts(context, snapshot, listings)
    scanner = Scanner(snapshot, load_forgotten(context.store), context.selector)
    records, scan = scanner.scan_listings(listings, progress, deadline, hash_all=hash_all)
    for source, location in archives.items():
        # A new location that holds known footage is the same archive, moved.
        previous = snapshot.archives.get(source) if source in used_sources else None
        if previous not in (None, str(location)) and source not in scanner.recognized_sources:
            raise UsageError(
                f"this store belongs to the archive {previous}, and {location} has none "
                f"of its videos: give it its own --store, or add it as NAME={location}"
            )
    used_sources &= {record.source for record in records.values()}
    errors = {s: error for s, error in errors.items() if s in used_sources or s not in listings}
    earlier_errors = {s: error for s, error in snapshot.archive_faults.items() if s not in archives}
    return InventorySnapshot(
        records,
        snapshot.layouts,
        {**snapshot.archives, **{source: str(location) for source, location in archives.items()}},
        earlier_errors | errors,
        replace(scan, errors_by_source=errors, unscanned_sources=used_sources - listings.keys()),
    )


def locate_files(
    context: RunContext, snapshot: InventorySnapshot, progress: Progress
) -> InventorySnapshot:
    """Return `snapshot` with the listed files, and no record changed. Errors read as no files."""
    progress.start_phase("Listing the archive")
    merged = ArchiveListing()
    for source, location in snapshot.archives.items():
        with suppress(OSError):
            listing = _list_archive(context, resolve_path(location))
            add_listing(merged, source, listing, snapshot.records)
    return replace(snapshot, scan=ScanResult(files=merged.files))


def _list_archives(
    context: RunContext, snapshot: InventorySnapshot, archives: Archives, used_sources: set[str]
) -> tuple[dict[str, ArchiveListing], dict[str, str]]:
    """Return the listings and the errors, by source."""
    listings, errors = {}, {}
    for source, location in archives.items():
        is_remembered = str(location) == snapshot.archives.get(source)
        is_unused = is_remembered and source not in used_sources  # all its videos have moved
        try:
            listings[source] = listing = _list_archive(context, location)
        except OSError as error:
            if is_unused and len(archives) > 1:
                continue
            errors[source] = f"cannot list the archive {location}: {error.strerror}"
            if not is_remembered or len(errors) == len(archives):
                raise NightsiftError(errors[source]) from error
            continue
        if listing.files or listing.unrestored_paths or is_unused:
            continue
        if not is_remembered:
            raise UsageError(f"no videos in {location} ({listing.ignored_count} other files)")
        errors[source] = (
            f"the archive {location} held videos and now lists none: is it mounted? "
            "Its scores and features are kept"
        )
    return listings, errors


def _list_archive(context: RunContext, location: Path) -> ArchiveListing:
    store, images_fps = context.store, context.settings.archive.images_fps
    try:
        return list_archive(location, images_fps, store.root, store.spool_directory)
    except FileNotFoundError:
        return ArchiveListing()


def _infer_layouts(
    context: RunContext, snapshot: InventorySnapshot, listings: dict[str, ArchiveListing]
) -> InventorySnapshot:
    modified_times = {
        source: {path: file.modified_ns / 1e9 for path, file in listing.files.items()}
        for source, listing in listings.items()
    }
    stored, settings = snapshot.layouts.to_manifest(), context.settings
    baseline_keys = (key.split(" ", 2) for key in context.store.read_manifest().baselines)
    protected = {key[2] for key in baseline_keys if key[0] == "chosen"}
    protected.update(settings.run.retired_cameras)
    layouts = infer_layouts(stored, modified_times, snapshot.records.values(), settings, protected)
    if layouts.to_manifest() == stored:
        return replace(snapshot, layouts=layouts)
    return apply_layouts(context, snapshot, layouts, has_all_sources=bool(snapshot.archives))
