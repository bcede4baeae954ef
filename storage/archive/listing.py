"""List the video files and image sequences of an archive."""

import errno
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from statistics import median

from storage.archive.file import ArchiveFile, RemoteLocation, make_remote_archive_file
from storage.archive.fragments import (
    MAX_INITIALIZATION_BYTES,
    has_video_track,
    is_fragment_name,
    is_initialization_name,
    is_initialization_segment,
    select_initialization,
)
from storage.archive.restoration import list_restored_keys
from storage.fs.paths import FileInfo, is_remote, list_files, translate_remote_errors
from storage.hashing import hash_json

_SUFFIXES = (
    "264 265 3g2 3gp asf avc avi dav dv f4v flv h264 h265 hevc ivf m2t m2ts m2v m4s m4v mjpeg "
    "mjpg mkv mov mp4 mpeg mpg mts mxf ogv ts vob webm wmv y4m"
)
VIDEO_SUFFIXES = frozenset(f".{suffix}" for suffix in _SUFFIXES.split())
_IMAGE_NAME = re.compile(r"(.*?)(\d+)\.(jpe?g|png|tiff?)", re.IGNORECASE)
_TIMESTAMP_SUFFIX = re.compile(
    r"(19|20)\d\d\D?[01]\d\D?[0-3]\d\D?[0-2]\d\D?[0-5]\d\D?([0-5]\d)?$|1\d{9,}$"
)
_SNAPSHOT_DIRECTORY = re.compile(r"(^|/)(snap(shot)?|thumb(nail)?|preview)s?(/|$)", re.IGNORECASE)
_MAX_IMAGE_NUMBER_STEP = 30  # the median increment between consecutive image numbers
# Directories that file systems and NAS devices create.
_SYSTEM_DIRECTORIES = {
    "lost+found",
    "@eaDir",
    "#recycle",
    "$RECYCLE.BIN",
    "System Volume Information",
}


@dataclass
class ArchiveListing:
    """The videos of an archive, and the paths that were skipped."""

    files: dict[str, ArchiveFile] = field(default_factory=dict)  # by relative path
    ignored_count: int = 0
    errors_by_path: dict[str, str] = field(default_factory=dict)  # relative path -> cause
    # Relative paths of videos that need a restore request before a read. They are not in `files`.
    unrestored_paths: set[str] = field(default_factory=set)


def list_archive(root: Path, images_fps: float, exclude: Path, spool: Path) -> ArchiveListing:
    """List the videos below `root`, except in `exclude`. If `images_fps` is 0, ignore images."""
    listing = ArchiveListing()
    archived_keys: set[str] = set()
    named_files = (
        _iter_remote_files(root, exclude, spool, listing, archived_keys)
        if is_remote(root)
        else _iter_local_files(root, exclude, listing)
    )
    images: dict[str, dict[str, ArchiveFile]] = defaultdict(dict)
    for name, file in named_files:
        if _is_video(name):
            listing.files[name] = file
        else:
            directory, _, file_name = name.rpartition("/")
            images[directory][file_name] = file
    # Images in a directory that has videos at any depth are snapshots.
    video_directories = get_ancestor_directories(listing.files) if images else set()
    for directory, files in images.items():
        are_snapshots = directory in video_directories or _SNAPSHOT_DIRECTORY.search(directory)
        ordered = _find_image_sequence(files) if images_fps and not are_snapshots else []
        listing.ignored_count += len(files) - len(ordered)
        if ordered:
            frames = [files[name] for name in ordered]
            listing.files[directory or root.name] = _make_sequence_file(frames, images_fps)
    _attach_initializations(listing)
    for name, file in list(listing.files.items()) if archived_keys else ():
        parts = filter(None, (file, file.initialization, *file.images))
        if any(part.path in archived_keys for part in parts):
            listing.unrestored_paths.add(name)
            del listing.files[name]
    return listing


def find_file(root: Path, name: str, images_fps: float, spool: Path) -> ArchiveFile | None:
    """Return the file that `list_archive` would give for `name`, without listing `root`."""
    if images_fps:
        directory = root if name == root.name and not (root / name).is_dir() else root / name
        if not directory.is_dir():
            return None
        return list_archive(directory, images_fps, spool, spool).files.get(directory.name)
    file = _find_stored_file(root, name, spool)
    if file and is_fragment_name(name):
        return _attach_initialization(file, _list_initializations(root, file))
    return file


def _find_stored_file(root: Path, name: str, spool: Path) -> ArchiveFile | None:
    if is_remote(root):
        location = RemoteLocation(str(root), str(spool))
        return ArchiveFile(_get_key_prefix(root) + name, 0, 0, "", location).refresh_metadata()
    # `name` has an escape sequence for each byte that is not UTF-8.
    raw_name = re.sub(
        rb"\\x([89a-f][0-9a-f])", lambda match: bytes.fromhex(match[1].decode()), name.encode()
    )
    return _stat_file(root / name) or _stat_file(root / os.fsdecode(raw_name))


def _stat_file(path: Path) -> ArchiveFile | None:
    return ArchiveFile(str(path), 0, 0).refresh_metadata()


def get_ancestor_directories(names: Iterable[str]) -> set[str]:
    """Return the directories above `names`, at any depth. The root is the empty string."""
    parents = [parent.split("/") for parent in {name.rpartition("/")[0] for name in names}]
    return {"/".join(parts[:depth]) for parts in parents for depth in range(len(parts) + 1)}


def _attach_initializations(listing: ArchiveListing) -> None:
    """Move the initialization segments out of `listing.files`, and ignore audio-only fragments."""
    files = listing.files
    fragment_names = [name for name in files if is_fragment_name(name)]
    fragment_directories = {name.rpartition("/")[0] for name in fragment_names}
    initializations: dict[str, dict[str, ArchiveFile]] = defaultdict(dict)
    for name, file in list(files.items()):
        directory, _, file_name = name.rpartition("/")
        if _may_be_initialization(file) and (
            directory in fragment_directories or _read_initialization(file)
        ):
            initializations[directory][file_name] = files.pop(name)
            listing.ignored_count += 1
    # DASH writes audio as a stream of its own, with its own initialization segment.
    audio_paths = {
        file.path
        for candidates in initializations.values()
        for file in candidates.values()
        if len(candidates) > 1 and (data := _read_initialization(file))
        if not has_video_track(data)
    }
    for name in filter(files.__contains__, fragment_names):
        file = _attach_initialization(files[name], initializations[name.rpartition("/")[0]])
        files[name] = file
        if file.initialization and file.initialization.path in audio_paths:
            del files[name]
            listing.ignored_count += 1


def _may_be_initialization(file: ArchiveFile) -> bool:
    is_small = file.size <= MAX_INITIALIZATION_BYTES
    return is_small and is_initialization_name(file.path.rpartition("/")[2])


def _read_initialization(file: ArchiveFile) -> bytes | None:
    """Return None for any other file. A read error is reported when the file is decoded."""
    with suppress(OSError):
        if is_initialization_segment(data := file.read_bytes()):
            return data
    return None


def _attach_initialization(
    fragment: ArchiveFile, candidates: dict[str, ArchiveFile]
) -> ArchiveFile:
    """`candidates` are the initialization segments in the fragment's directory, by file name."""
    if not candidates:
        return replace(fragment, is_fragment=True)
    modified_ns_by_name = {name: file.modified_ns for name, file in candidates.items()}
    fragment_name = fragment.path.rpartition("/")[2]
    name = select_initialization(fragment_name, fragment.modified_ns, modified_ns_by_name)
    return replace(fragment, is_fragment=True, initialization=candidates[name])


def _list_initializations(root: Path, fragment: ArchiveFile) -> dict[str, ArchiveFile]:
    """Return the initialization segments in the directory of `fragment`, by file name."""
    directory = fragment.path.rpartition("/")[0]
    files: Iterable[ArchiveFile | None]
    if location := fragment.remote_location:
        with translate_remote_errors(root) as remote:
            infos = remote.fs.ls(directory, detail=True)
        files = (
            make_remote_archive_file(info["name"], FileInfo.from_fsspec_info(info), location)
            for info in infos
            if info["type"] == "file"
        )
    else:
        paths = (path for path in Path(directory).iterdir() if is_initialization_name(path.name))
        files = (_stat_file(path) for path in paths if path.is_file())
    candidates = (file for file in files if file and _may_be_initialization(file))
    by_name = {file.path.rpartition("/")[2]: file for file in candidates}
    return {name: file for name, file in by_name.items() if not _is_hidden(name)}


def _is_video(name: str) -> bool:
    return name[name.rfind(".") :].lower() in VIDEO_SUFFIXES


def _is_video_or_image(name: str) -> bool:
    return _is_video(name) or _IMAGE_NAME.fullmatch(name) is not None


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in _SYSTEM_DIRECTORIES


def _find_image_sequence(names: Iterable[str]) -> list[str]:
    """Return the longest sequence of names that differ only in a counter, in counter order."""
    sequences = defaultdict(list)
    for name in names:
        if (match := _IMAGE_NAME.fullmatch(name)) and not _TIMESTAMP_SUFFIX.search(
            match[1] + match[2]
        ):
            sequences[match[1]].append((int(match[2]), name))
    longest = max(map(sorted, sequences.values()), key=len, default=[])
    steps = [later - earlier for (earlier, _), (later, _) in pairwise(longest)]
    return (
        [name for _, name in longest]
        if steps and 0 < median(steps) <= _MAX_IMAGE_NUMBER_STEP
        else []
    )


def _make_sequence_file(images: list[ArchiveFile], fps: float) -> ArchiveFile:
    return ArchiveFile(
        os.path.dirname(images[0].path),  # noqa: PTH120 (it may be an object's key)
        sum(image.size for image in images),
        max(image.modified_ns for image in images),
        hash_json([fps, [image.signature for image in images]]),
        images=tuple(images),
        fps=fps,
    )


def _get_key_prefix(root: Path) -> str:
    with translate_remote_errors(root) as remote:
        return remote.path.rstrip("/") + "/"


def _iter_remote_files(
    root: Path, exclude: Path, spool: Path, listing: ArchiveListing, archived_keys: set[str]
) -> Iterator[tuple[str, ArchiveFile]]:
    """Yield the footage below `root`, and add unrestored archived objects to `archived_keys`."""
    location, prefix = RemoteLocation(str(root), str(spool)), _get_key_prefix(root)
    excluded_prefix = f"{exclude}/".removeprefix(str(root).rstrip("/") + "/")
    for name, entry in sorted(list_files(root).items()):
        parts = name.split("/")
        if excluded_prefix and name.startswith(excluded_prefix):
            continue
        if _is_video_or_image(parts[-1]) and not any(map(_is_hidden, parts)):
            if entry.is_archived:
                archived_keys.add(prefix + name)
            yield name, make_remote_archive_file(prefix + name, entry, location)
        else:
            listing.ignored_count += 1
    if archived_keys:
        archived_keys -= list_restored_keys(root)


def _iter_local_files(
    root: Path, exclude: Path, listing: ArchiveListing
) -> Iterator[tuple[str, ArchiveFile]]:
    visited = {root}

    def should_enter(entry: os.DirEntry[str]) -> bool:
        target = Path(entry.path).resolve()
        is_alias = entry.is_symlink() and (
            target.is_relative_to(root) or root.is_relative_to(target)
        )
        if is_alias or target in visited or target == exclude:
            return False
        visited.add(target)
        return True

    def walk_directory(directory: str, prefix: str) -> Iterator[tuple[str, ArchiveFile]]:
        with os.scandir(directory) as entries:
            ordered = sorted(entries, key=lambda entry: entry.name)
        has_videos = any(_is_video(entry.name) and not _is_hidden(entry.name) for entry in ordered)
        is_included = _is_video if has_videos else _is_video_or_image
        for entry in ordered:
            # Tables require UTF-8, and file names may be arbitrary bytes.
            name = prefix + os.fsencode(entry.name).decode(errors="backslashreplace")
            try:
                if _is_hidden(entry.name) or (entry.is_symlink() and not Path(entry.path).exists()):
                    listing.ignored_count += 1
                elif entry.is_dir() and should_enter(entry):
                    yield from walk_directory(entry.path, name + "/")
                elif entry.is_file() and is_included(entry.name):
                    stat = entry.stat()
                    yield name, ArchiveFile(entry.path, stat.st_size, stat.st_mtime_ns)
                else:
                    listing.ignored_count += 1
            except OSError as error:
                if error.errno != errno.ENOENT:  # deleted while it was being listed
                    listing.errors_by_path[name] = error.strerror or str(error)

    return walk_directory(str(root), "")
