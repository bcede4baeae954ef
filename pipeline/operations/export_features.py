"""`export`: write a store's embeddings as one .npy file for each video."""

import csv
from collections import Counter
from pathlib import Path
from typing import Literal

import numpy as np

from pipeline.config.context import RunContext
from pipeline.inventory.archives import validate_output_path
from pipeline.inventory.record import VideoRecord
from pipeline.labels.csv_io import escape_csv_path
from pipeline.labels.name_matching import strip_video_suffix
from pipeline.planning.graph_selection import GraphFactory
from pipeline.results.maintenance import FeatureExportResult
from pipeline.tables.inventory_recovery import load_snapshot
from stages.registry import get_import_stage
from storage.cache.cache import Cache, CorruptFileError
from storage.errors import UsageError
from storage.fs.atomic import atomic_output_directory

_BLOCK_ROWS = 1024


def export_features(
    context: RunContext, output_directory: Path, kind: Literal["snippet", "frame"]
) -> FeatureExportResult:
    """Write the selected videos' embeddings of that `kind`, and a videos.csv for `import`."""
    validate_output_path(context.store, output_directory)
    stage = get_import_stage().name
    cache = GraphFactory(context, stages=[stage]).template.steps[stage].cache
    records = [r for r in load_snapshot(context).select_records(context) if r.is_decoded]
    stem_counts = Counter(strip_video_suffix(record.video).casefold() for record in records)
    rows = []
    with atomic_output_directory(output_directory) as temporary_directory:
        for record in records:
            stem = strip_video_suffix(record.video)
            name = stem if stem_counts[stem.casefold()] == 1 else record.video
            path = temporary_directory / f"{name}.npy"
            try:
                rows.append(_export_video(record, cache, kind, path))
            except CorruptFileError:
                path.unlink(missing_ok=True)
        if not rows:
            raise UsageError(
                "no selected video has embeddings for these settings: `run` computes them"
            )
        with (temporary_directory / "videos.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([("video", "frames", "fps", "row_frames"), *rows])
    return FeatureExportResult(
        folder=str(output_directory), exported=len(rows), without_features=len(records) - len(rows)
    )


def _export_video(record: VideoRecord, cache: Cache, kind: str, path: Path) -> tuple[object, ...]:
    """Write the video's array to `path`, and return its row of videos.csv."""
    assert record.media and record.media.frames and record.media.duration_s
    with cache.open_columns(record.content) as columns:
        if kind not in columns:
            raise UsageError("this backbone has no frame embeddings: omit --frames")
        stored = columns[kind]
        path.parent.mkdir(parents=True, exist_ok=True)
        array = np.lib.format.open_memmap(path, "w+", np.float32, (len(stored), *stored[0].shape))
        for start in range(0, len(stored), _BLOCK_ROWS):
            array[start : start + _BLOCK_ROWS] = stored[start : start + _BLOCK_ROWS]
        starts = columns["start_frame" if kind == "snippet" else "frame_index"][:]
    frame_count = record.media.frames
    fps = frame_count / record.media.duration_s
    row_frames = starts[-1] / (len(starts) - 1) if len(starts) > 1 else frame_count
    return escape_csv_path(record.video), frame_count, round(fps, 6), round(float(row_frames), 6)
