"""`import`: store published features, one .npy file for each video, as embeddings."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.common.progress import Progress
from pipeline.common.text_io import read_text
from pipeline.config.context import RunContext
from pipeline.inventory.persistence import load_forgotten
from pipeline.inventory.record import VideoRecord
from pipeline.labels.csv_io import parse_number, read_csv_rows
from pipeline.labels.name_matching import VideoNameMatcher, strip_video_suffix
from pipeline.results.maintenance import ImportResult
from pipeline.tables.inventory_recovery import load_snapshot
from pipeline.tables.publisher import publish_tables
from stages.core.types import VideoMetadata
from stages.registry import get_import_stage
from storage.cache.cache import ArrayWriter, Cache
from storage.errors import UsageError, format_error
from storage.hashing import hash_file, hash_json

# RTFM writes NAME_i3d.npy, and VadCLIP a file for each crop, NAME__3.npy.
_NAME_SUFFIX_PATTERN = re.compile(r"(_i3d)?(__\d)?$")
_CROP_COUNTS = (1, 5, 10)
_BLOCK_ROWS = 1024


@dataclass(frozen=True)
class FeatureTiming:
    """How a video's rows map to its frames."""

    fps: float
    row_frames: float
    frames: int | None = None

    def compute_row_boundaries(self, row_count: int) -> NDArray[np.int64]:
        """Return each row's first frame, followed by the frame count.

        Each row has `row_frames` frames if that agrees with `frames`; else the rows are equal.
        """
        frame_count = self.frames or round(row_count * self.row_frames)
        min_frame_count = (row_count - 1) * self.row_frames + 0.5
        if min_frame_count < frame_count < (row_count + 1) * self.row_frames:
            boundaries = np.append(np.arange(row_count) * self.row_frames, frame_count)
        else:
            boundaries = np.linspace(0, frame_count, row_count + 1)
        return np.asarray(np.rint(boundaries), np.int64)


def import_features(
    context: RunContext,
    input_directory: Path,
    video_list: Path | None,
    timing: FeatureTiming,
    progress: Progress,
) -> ImportResult:
    """Import the .npy files under `input_directory`. An invalid one leaves the tables unchanged.

    `video_list` is a CSV that overrides `timing` for each video that it names.
    """
    store = context.store
    if store.read_manifest().archive_locations:
        raise UsageError("this store holds footage: give imported features a --store of their own")
    paths_by_name = _list_feature_files(input_directory)
    listed_videos = _read_video_list(video_list, paths_by_name, timing) if video_list else {}

    with store.acquire_lock(progress.report_lock_wait):
        context = context.refresh_settings()
        snapshot = load_snapshot(context)
        records, counts = dict(snapshot.records), Counter[str]()
        width = _load_crops(next(iter(paths_by_name.values())))[0].shape[-1]
        new_recipe = {"embeddings.backbone": "imported", "embeddings.width": width}
        recipe = store.read_manifest().imported or new_recipe
        cache = Cache(store, get_import_stage().name, recipe, ".h5")
        forgotten_keys = {key for r in load_forgotten(store) for key in (r.video, r.content)}
        progress.start_phase("Importing", len(paths_by_name))
        for index, (name, paths) in enumerate(paths_by_name.items()):
            progress.set_completed(index)
            video, video_timing = listed_videos.get(name, (name, timing))
            camera, start = snapshot.layouts.parse(video, 0)
            if {name, video} & forgotten_keys or not context.selector.matches(video, camera, start):
                continue
            content_hash, media, is_new = _import_video(paths, video_timing, cache)
            if content_hash in forgotten_keys:  # under another name
                store.remove_file(cache.get_path(content_hash))
                continue
            # A second import that supplies the video's name and length replaces the first.
            previous = records.pop(name if name in records else video, None)
            if previous and previous.content == content_hash:
                records[video] = replace(previous, video=video)
            else:
                mtime = paths[0].stat().st_mtime
                records[video] = VideoRecord(
                    video, 0, 0, mtime, content_hash, camera, start, has_footage=False, media=media
                )
            counts.update(total=1, imported=is_new, frames_assumed=video_timing.frames is None)
        store.update_manifest(
            imported=dict(recipe), settings=context.file_settings, config=context.config_path
        )
        replace(snapshot, records=records).save(store)
        publish_tables(store, records, {})
    return ImportResult(
        total=counts["total"],
        imported=counts["imported"],
        frames_assumed=counts["frames_assumed"],
        width=width,
    )


def _list_feature_files(directory: Path) -> dict[str, list[Path]]:
    """Return the .npy files by feature name. A name has several if each holds one crop."""
    paths_by_name = defaultdict(list)
    for path in sorted(directory.rglob("[!.]*.npy")):
        name = path.relative_to(directory).with_suffix("").as_posix()
        paths_by_name[_NAME_SUFFIX_PATTERN.sub("", name, count=1)].append(path)
    if not paths_by_name:
        raise UsageError(f"no .npy files in {directory}")
    return paths_by_name


def _read_video_list(
    path: Path, names: Collection[str], timing: FeatureTiming
) -> dict[str, tuple[str, FeatureTiming]]:
    """Return the video name and the timing of each of the feature `names` that `path` lists."""
    header, rows = read_csv_rows(path, read_text(path, "file"), "video,frames")
    if "frames" not in header:
        raise UsageError(f"{path} has no frames column: it needs video,frames")
    matcher, listed_videos = VideoNameMatcher(names), {}
    for row_number, cells in rows:
        try:
            if not (name := matcher.find_video(cells["video"])):
                continue
            overrides: dict[str, Any] = {
                key: parse_number(cells[key], is_integer=key == "frames")
                for key in ("frames", "fps", "row_frames")
                if cells.get(key)
            }
            if not all(overrides.values()):
                raise ValueError("frames, fps and row_frames must be above 0")
        except ValueError as error:
            raise UsageError(f"{path}, row {row_number}: {error}") from error
        suffix = cells["video"].removeprefix(strip_video_suffix(cells["video"]))
        video = name + suffix if strip_video_suffix(name) == name else name
        listed_videos[name] = video, replace(timing, **overrides)
    if not listed_videos:
        raise UsageError(f"{path} names none of the .npy files, such as '{next(iter(names))}'")
    return listed_videos


def _load_crops(paths: list[Path]) -> list[NDArray[Any]]:
    """Memory-map one video's files as arrays of the same shape, (rows, crops, width)."""
    arrays = []
    for path in paths:
        try:
            array = np.load(path, mmap_mode="r")
        except (ValueError, EOFError) as error:
            raise UsageError(f"{path} is not an array of numbers: {format_error(error)}") from error
        if not isinstance(array, np.ndarray) or array.dtype.kind not in "fiu":
            raise UsageError(f"{path} is not an array of numbers")
        if array.ndim == 2:
            array = array[:, None]
        elif array.ndim == 3 and array.shape[1] not in _CROP_COUNTS:
            array = array.swapaxes(0, 1)
        if not (array.size and array.ndim == 3 and array.shape[1] in _CROP_COUNTS):
            raise UsageError(f"{path} is neither (rows, width) nor (rows, 5 or 10 crops, width)")
        arrays.append(array)
    if len({array.shape for array in arrays}) > 1:
        raise UsageError(f"{paths[0]} and the video's other crops differ in shape")
    return arrays


def _import_video(
    paths: list[Path], timing: FeatureTiming, cache: Cache
) -> tuple[str, VideoMetadata, bool]:
    """Cache the mean of the crops. Return the content hash, the metadata, and whether it is new."""
    arrays = _load_crops(paths)
    row_count, _, width = arrays[0].shape
    if width != (expected_width := cache.recipe["embeddings.width"]):
        raise UsageError(f"{paths[0]} is {width} wide, and the others are {expected_width}")
    boundaries = timing.compute_row_boundaries(row_count)
    frame_count = int(boundaries[-1])
    if not (np.diff(boundaries) > 0).all():
        raise UsageError(f"{paths[0]} has {row_count} rows, more than its {frame_count} frames")
    content_hash = hash_json([list(map(hash_file, paths)), boundaries.tolist(), timing.fps])
    media = VideoMetadata("ok", None, frame_count, frame_count / timing.fps)
    if cache.is_readable(content_hash):
        return content_hash, media, False
    writer = ArrayWriter(cache, content_hash)
    for first_row in range(0, row_count, _BLOCK_ROWS):
        block = slice(first_row, first_row + _BLOCK_ROWS)
        crops = np.concatenate([array[block] for array in arrays], axis=1)
        features = np.asarray(crops.mean(axis=1, dtype=np.float32))
        if not np.isfinite(features).all():
            raise UsageError(f"{paths[0]} holds NaN or infinity")
        starts, ends = boundaries[:-1][block], boundaries[1:][block]
        frame_spans = {"start_frame": starts, "end_frame": ends}
        time_spans = {"start_s": starts / timing.fps, "end_s": ends / timing.fps}
        writer.append({**frame_spans, **time_spans, "snippet": features})
    writer.commit()
    return content_hash, media, True
