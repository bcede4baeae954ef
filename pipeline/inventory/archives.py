"""A store's archives by name, and the way from a video back to its file."""

import re
from pathlib import Path

from pipeline.common.video_id import qualify_path
from pipeline.inventory.record import Inventory, VideoRecord
from storage.archive.file import ArchiveFile
from storage.archive.listing import ArchiveListing, find_file, get_ancestor_directories
from storage.errors import UsageError
from storage.fs.paths import is_remote, is_within, resolve_path
from storage.store.layout import Store
from storage.store.manifest import DEFAULT_SOURCE

Archives = dict[str, Path]  # by source

_NAMED_ARCHIVE = re.compile(r"([A-Za-z0-9][\w-]{0,63})=(.+)", re.ASCII)


def split_archive(given: str) -> tuple[str | None, str]:
    """Return the name and location of NAME=LOCATION, unless a directory has that name."""
    match = _NAMED_ARCHIVE.fullmatch(given)
    return (match[1], match[2]) if match and not Path(given).exists() else (None, given)


def resolve_archives(store: Store, given: str | None) -> Archives:
    """Return the given archive, else all remembered ones. Only a remembered one may be missing."""
    manifest = store.read_manifest()
    if manifest.imported:
        raise UsageError("this store holds imported features: give footage a --store of its own")
    remembered = {
        source: resolve_path(location) for source, location in manifest.archive_locations.items()
    }
    if not given:
        if not remembered:
            raise UsageError("name the archive: a folder or a bucket of videos")
        return remembered
    name, location = split_archive(given)
    if not name and location in remembered and not Path(location).exists():
        return {location: remembered[location]}
    archive = resolve_path(location)
    name = name or next(
        (s for s in remembered if str(remembered[s]) == str(archive)), DEFAULT_SOURCE
    )
    if str(archive) != str(remembered.get(name)):
        _validate_new_location(store, name, archive, remembered)
    return {name: archive}


def validate_output_path(store: Store, path: Path) -> None:
    """Raise UsageError if the output `path` is a URL, or is inside an archive."""
    if re.match(r"[A-Za-z][\w+-]+:/", path.as_posix()):
        raise UsageError("this is written to a local folder, and not to a URL")
    if any(
        is_within(resolve_path(path), resolve_path(archive))
        for archive in store.read_manifest().archive_locations.values()
    ):
        raise UsageError(f"the archive is never written to: give a path other than {path}")


def find_archive_file(store: Store, record: VideoRecord) -> ArchiveFile | None:
    """Return the file without a listing; None if it is gone or changed. May raise OSError."""
    if not (location := store.read_manifest().archive_locations.get(record.source)):
        return None
    file = find_file(resolve_path(location), record.path, record.images_fps, store.spool_directory)
    return file if file and file.matches_signature(record.signature) else None


def add_listing(
    merged: ArchiveListing, source: str, listing: ArchiveListing, inventory: Inventory
) -> list[str]:
    """Add `listing` to `merged` under names that no other source has. Return those names."""
    names, video_directories = [], set()
    if any(file.images for file in listing.files.values()):
        records = (r for r in inventory.values() if r.source == source and not r.images_fps)
        video_directories = get_ancestor_directories(record.path for record in records)
    for path, file in listing.files.items():
        if path in video_directories and file.images:  # snapshots that have outlived their videos
            merged.ignored_count += len(file.images)
            continue
        qualified_name, record_at_path = qualify_path(path, source), inventory.get(path)
        is_taken = record_at_path.source != source if record_at_path else path in merged.files
        names.append(qualified_name if is_taken or qualified_name in inventory else path)
        merged.files[names[-1]] = file
    merged.ignored_count += listing.ignored_count
    merged.unrestored_paths |= {qualify_path(path, source) for path in listing.unrestored_paths}
    merged.errors_by_path |= listing.errors_by_path
    return names


def _validate_new_location(store: Store, name: str, archive: Path, remembered: Archives) -> None:
    if archive == store.root or any(
        is_within(archive, directory) for directory in store.managed_directories
    ):
        raise UsageError("the archive is never written to: give --store another folder")
    if not (is_remote(archive) or archive.is_dir()):
        problem = "is a file: give its folder" if archive.exists() else "does not exist"
        raise UsageError(f"the archive {archive} {problem}")
    for other, location in remembered.items():
        if other != name and (is_within(archive, location) or is_within(location, archive)):
            raise UsageError(f"{archive} overlaps this store's archive '{other}', {location}")
    if remembered and name == DEFAULT_SOURCE and name not in remembered:
        raise UsageError(
            f"this store's archives have names ({', '.join(remembered)}): write NAME={archive} "
            "to add or move one, or give it its own --store"
        )
