"""Runs on a large store, with nothing new and with ten new videos; `plan` on a small store.

The large store is fabricated. Eight real videos of 35 s, cut from DATA/ped2, are run at default
settings: one by day and one by night for each of four cameras. Every further video is a record that
shares the results of one of those. It has a distinct hash and start time (ten minutes after its
camera's last), hard links to that video's cache files, and a sparse file of the same size in the
archive. nightsift's own code publishes the tables from these records, so they have their true size.
The figures are of whole commands, with a warm page cache. One untimed run comes first, which fits
the baselines to the fabricated days. WORK is reused.
"""

import itertools
import os
import shutil
import subprocess
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from unittest import mock

from benchmarks.support.arguments import add_directories
from benchmarks.support.footage import FPS, decode_frames, encode_video, list_clips
from benchmarks.support.measurement import NIGHTSIFT_EXECUTABLE, measure_nightsift
from pipeline.inventory.persistence import load_inventory, save_inventory
from pipeline.tables.publisher import publish_tables
from storage.cache.cache import read_table
from storage.cache.sweep import iter_cache_directories
from storage.hashing import hash_bytes
from storage.store.layout import Store

_CAMERA_COUNT, _NEW_VIDEO_COUNT = 4, 10
_FIRST_START = datetime(2025, 1, 1, tzinfo=UTC).timestamp()
_VIDEO_INTERVAL_S = 600


def add_arguments(parser):
    """Add this benchmark's arguments to `parser`."""
    add_directories(parser)
    parser.add_argument("--videos", type=int, default=100_000)


def run_benchmark(arguments):
    """Fabricate the stores unless they exist, and print the time of each command."""
    clips, directory = list_clips(arguments.data_directory, "ped2/train"), arguments.work_directory
    archive, store, small_directory = (directory / name for name in ("archive", "store", "small"))
    if not (directory / "fabricated").exists():
        _build_small_store(clips, small_directory)
        for path in (archive, store):
            shutil.rmtree(path, ignore_errors=True)
            shutil.copytree(small_directory / path.name, path)
        _fabricate_records(archive, Store(store), arguments.videos)
        (directory / "fabricated").touch()
    if not (directory / "settled").exists():
        # Each baseline is fitted again, as on the second night of a real store.
        _write_new_videos(clips, Store(store), archive, _CAMERA_COUNT)
        refit = measure_nightsift("run", "--store", store)
        print(f"refitting the baselines, once: {refit.seconds:.0f} s")
        (directory / "settled").touch()
    print(f"a night with nothing new imports torch: {_imports_torch('run', '--store', store)}")

    plans = [measure_nightsift("plan", "--store", small_directory / "store") for _ in range(3)]
    print(f"plan, {2 * _CAMERA_COUNT} videos: {min(plan.seconds for plan in plans):.2f} s")

    run = measure_nightsift("run", "--store", store)
    counts = run.document["videos"]
    assert counts["cached"] == counts["total"]
    print(f"nothing new, {counts['total']:,} videos: {run.seconds:.1f} s, {run.peak_mb:.0f} MB")
    print(f"  {run.document['seconds_by_stage']}")

    for command in ("status", "events"):
        print(f"{command}: {measure_nightsift(command, '--store', store).seconds:.1f} s")

    new_archive, empty_store = directory / "new", directory / "empty"
    for path in (new_archive, empty_store):
        shutil.rmtree(path, ignore_errors=True)
    _write_new_videos(clips, Store(store), new_archive, _NEW_VIDEO_COUNT)
    baseline = measure_nightsift("run", new_archive, "--store", empty_store)
    shutil.copytree(new_archive, archive, dirs_exist_ok=True)
    run = measure_nightsift("run", "--store", store)
    assert baseline.document["decoded"] == run.document["videos"]["processed"] == _NEW_VIDEO_COUNT
    print(
        f"{_NEW_VIDEO_COUNT} new: {run.seconds:.1f} s among them, {baseline.seconds:.1f} s in an "
        f"empty store\n  {run.document['seconds_by_stage']}"
    )


def _format_video_name(camera_index, start):
    return f"cam{camera_index}/{datetime.fromtimestamp(start, UTC):%Y-%m-%d/%Y-%m-%d_%H-%M-%S}.mp4"


def _write_video(clips, path, duration_s, start_frame):
    """Encode the looped `clips` from `start_frame`, which makes each file distinct."""
    frames = (frame.to_ndarray(format="yuv420p") for frame in decode_frames(itertools.cycle(clips)))
    encode_video(itertools.islice(frames, start_frame, start_frame + duration_s * FPS), path)


def _write_new_videos(clips, store, archive, count):
    """Write videos of 10 s that start after all those in `store`."""
    starts = [record.start for record in load_inventory(store).values()]
    for index in range(count):
        start = max(starts) + (index + 1) * _VIDEO_INTERVAL_S
        path = archive / _format_video_name(index % _CAMERA_COUNT, start)
        _write_video(clips, path, 10, start_frame=len(starts) % 1000 + index)


def _build_small_store(clips, directory):
    archive = directory / "archive"
    for index, (camera_index, hours) in enumerate(
        itertools.product(range(_CAMERA_COUNT), (-12, -2))
    ):
        path = archive / _format_video_name(camera_index, _FIRST_START + hours * 3600)
        if not path.exists():
            _write_video(clips, path, 35, start_frame=100 * index)
    measure_nightsift("run", archive, "--store", directory / "store")


def _fabricate_records(archive, store, video_count):
    store.update_manifest(archive=str(archive))
    inventory = dict(load_inventory(store))
    templates = [
        [record for record in inventory.values() if record.camera == f"cam{index}"]
        for index in range(_CAMERA_COUNT)
    ]
    cache_files = {record.content: [] for record in inventory.values()}
    for directory in iter_cache_directories(store):
        for content_hash, name in directory.list_video_files().items():
            cache_files[content_hash].append((directory.path, Path(name).suffix))
    for index in range(video_count - len(inventory)):
        position, camera_index = divmod(index, _CAMERA_COUNT)
        template = templates[camera_index][position % 2]
        start = _FIRST_START + position * _VIDEO_INTERVAL_S
        video = _format_video_name(camera_index, start)
        (path := archive / video).parent.mkdir(exist_ok=True)
        path.touch()
        os.truncate(path, template.size)
        content_hash, modified_ns = hash_bytes(video.encode()), path.stat().st_mtime_ns
        inventory[video] = replace(
            template, video=video, content=content_hash, modified_ns=modified_ns, named_start=start
        )
        for parent, suffix in cache_files[template.content]:
            os.link(f"{parent}/{template.content}{suffix}", f"{parent}/{content_hash}{suffix}")
    # The links are a few files under many names, and reading each file once saves many minutes.
    tables_by_inode = {}

    def read_table_once(path):
        if (inode := path.stat().st_ino) not in tables_by_inode:
            tables_by_inode[inode] = read_table(path)
        return tables_by_inode[inode]

    with (
        store.acquire_lock(on_wait=print),
        mock.patch("pipeline.tables.shard_builder.read_table", read_table_once),
    ):
        save_inventory(store, inventory)
        assert not publish_tables(store, inventory, {})


def _imports_torch(*arguments):
    """Return whether any process of the command imports torch."""
    command, env = [NIGHTSIFT_EXECUTABLE, *arguments], os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    return b" torch\n" in subprocess.run(command, env=env, capture_output=True, check=True).stderr
