"""The review pages, the report, `status` and `events`, with 100,000 videos and as many events.

The store's tables and inventory are fabricated: ten cameras, each with a hundred one-minute videos
a day, and random scores with one event in every video. A tenth of the events are marked. The top
events' videos are hard links to one real 1080p file. There are no cache files. WORK is reused.
"""

import json
import os
import re
import shutil
import statistics
import subprocess
import time
from datetime import UTC, datetime

import httpx
import numpy as np
import psutil
import pyarrow as pa

from benchmarks.support.arguments import add_directories
from benchmarks.support.footage import FPS, build_busy_archive
from benchmarks.support.measurement import NIGHTSIFT_EXECUTABLE, measure_nightsift, time_call
from pipeline.inventory.persistence import save_inventory
from pipeline.inventory.record import OutputReference, VideoRecord
from pipeline.reporting.report import refresh_latest_report
from pipeline.tables.schemas import get_events_table, get_scores_table, get_videos_table
from stages.core.types import VideoMetadata
from storage.fs.parquet_io import conform_to_schema
from storage.hashing import hash_json
from storage.store.layout import Store

_CAMERA_COUNT, _VIDEOS_PER_DAY, _ROWS_PER_VIDEO, _ROW_S = 10, 1000, 40, 1.5
_FIRST_START = datetime(2026, 1, 1, tzinfo=UTC).timestamp()
_MEDIA = {"status": "ok", "frames": 1500, "duration_s": 60.0, "width": 1920, "height": 1080}
_DETECTION = {"scorer": "combined", "signal": "rules", "x0": 600, "y0": 300, "x1": 900, "y1": 700}
_RESULTS = dict.fromkeys(
    ["events/combined", *(f"scores/{name}" for name in ("combined", "scene", "rules", "text"))],
    OutputReference("combined", "0" * 16, "1"),
)
_MIN_SCORE_WITH_FOOTAGE = 0.9997


def add_arguments(parser):
    """Add this benchmark's arguments to `parser`."""
    add_directories(parser)
    parser.add_argument("--events", type=int, default=100_000)


def run_benchmark(arguments):
    """Fabricate the store unless it exists, and print the time of each request and command."""
    directory = arguments.work_directory
    store = Store(directory / f"store-{arguments.events}")
    if not store.inventory_path.exists():
        source = build_busy_archive(arguments.data_directory, directory, "1080p", 1) / "000.mp4"
        _fabricate_store(store, directory / f"archive-{arguments.events}", source, arguments.events)

    demo_store = directory / "demo-store"
    if not demo_store.exists():
        measure_nightsift("demo", directory / "demo")
        measure_nightsift("run", directory / "demo", "--store", demo_store)
    for name in ("status", "events"):
        seconds = [measure_nightsift(name, "--store", demo_store).seconds for _ in range(3)]
        _print_times(f"{name}, on the demo", seconds)

    _time_server(store, directory)
    for name in ("status", "events", "report"):
        run = measure_nightsift(name, "--store", store.root)
        print(f"{name}: {run.seconds:.1f} s, {run.peak_mb:.0f} MB")
    refresh_latest_report(store, None)
    seconds = [time_call(refresh_latest_report, store, None)[1] for _ in range(5)]
    _print_times("the report of a night with nothing new", seconds)


def _print_times(title, seconds):
    print(f"{title}: median {statistics.median(seconds):.3f} s, worst {max(seconds):.3f} s")


def _time_server(store, temporary_directory):
    shutil.rmtree(store.thumbnails_directory, ignore_errors=True)
    command = [NIGHTSIFT_EXECUTABLE, "review", "--store", store.root, "--port", "0"]
    env = os.environ | {"TMPDIR": str(temporary_directory)}  # for its clips
    start_s = time.perf_counter()
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=env) as server:
        try:
            url = re.search(r"http://\S+", server.stderr.readline())[0]
            httpx.get(url, timeout=60).raise_for_status()
            print(f"from the command to its first page: {time.perf_counter() - start_s:.1f} s")
            origin, token = url.split("?token=")
            with httpx.Client(base_url=origin, headers={"X-Token": token}, timeout=60) as client:
                _time_requests(client)
            print(f"the server holds {psutil.Process(server.pid).memory_info().rss / 1e6:.0f} MB")
        finally:
            server.kill()  # or it would publish the inventory, whose results have no cache files


def _time_requests(client):
    def time_request(method, path, **options):
        response, seconds = time_call(client.request, method, path, **options)
        response.raise_for_status()
        return seconds

    def report_pages(title, paths):
        _print_times(title, [time_request("GET", path) for path in paths])

    report_pages("a page", [f"/?first={offset}" for offset in range(0, 100_000, 10_000)])
    filters = "label=dog&verdict=unmarked&since=2026-01-10&until=2026-03-01"
    paths = [f"/?camera=cam{index}&{filters}" for index in range(_CAMERA_COUNT)]
    report_pages("a page with new filters", paths)
    html = client.get("/").raise_for_status().text
    end_by_event = dict(re.findall(r'class="card" id="(\w+)".*?data-end="([\d.]+)', html))
    events = list(end_by_event)
    for resource in ("curve.svg", "thumbnail.jpg", "clip.mp4"):
        report_pages(f"a new {resource}", [f"/events/{event}/{resource}" for event in events[:5]])
    body = {"verdict": "true", "shown": events}
    seconds = [
        time_request("PUT", f"/events/{event}/verdict", json=body | {"end_s": end_s})
        for event, end_s in end_by_event.items()
    ]
    _print_times("a mark", seconds)


def _fabricate_store(store, archive, source, event_count):
    rng = np.random.default_rng(0)
    with store.acquire_lock(on_wait=print):
        (store.root / "marks").mkdir()
        store.update_manifest(archive=str(archive))
        inventory = {
            record.video: record
            for day in range(event_count // _VIDEOS_PER_DAY)
            for record in _fabricate_day(store, archive, source, day, rng)
        }
        save_inventory(store, inventory)


def _fabricate_day(store, archive, source, day, rng):
    """Write one day's shards, marks and footage, and yield its records."""
    count = _VIDEOS_PER_DAY
    starts = _FIRST_START + day * 86400 + np.arange(count) // _CAMERA_COUNT * 864
    cameras = np.array([f"cam{index % _CAMERA_COUNT}" for index in range(count)])
    stems = [f"{datetime.fromtimestamp(start, UTC):%Y-%m-%d_%H-%M-%S}" for start in starts]
    videos = np.array([f"{camera}/{stem}.mp4" for camera, stem in zip(cameras, stems, strict=True)])
    content_hashes, date = np.array([*map(hash_json, videos)]), stems[0][:10]
    keys = {"video": videos, "camera": cameras, "content": content_hashes}
    peaks, first_rows = rng.uniform(0.5, 1, count), rng.integers(2, _ROWS_PER_VIDEO - 6, count)
    has_footage = peaks >= _MIN_SCORE_WITH_FOOTAGE
    columns = {"start_utc": (starts * 1e6).astype(int), "has_footage": has_footage}
    _write_shard(get_videos_table(store), date, keys | _MEDIA | columns)

    scores = rng.uniform(0, 0.3, (count, _ROWS_PER_VIDEO))
    scores[np.arange(count)[:, None], first_rows[:, None] + np.arange(4)] = peaks[:, None]
    rows = np.tile(np.arange(_ROWS_PER_VIDEO), count)
    columns = {name: values.repeat(_ROWS_PER_VIDEO) for name, values in keys.items()}
    columns |= _build_span_columns(rows, rows + 1) | _DETECTION | {"score": scores.ravel()}
    _write_shard(get_scores_table(store), date, columns)

    events = _build_span_columns(first_rows, first_rows + 4)
    for edge in ("start", "end"):
        events[f"{edge}_utc"] = ((starts + events[f"{edge}_s"]) * 1e6).astype(int)
    events |= {"event_id": content_hashes, "score": peaks, "box_video": videos}
    events |= {"label": rng.choice(["bicycle", "dog"], count), "continues_in": [[]] * count}
    _write_shard(get_events_table(store), date, keys | _DETECTION | events)

    stat, outputs = source.stat(), {"media": VideoMetadata(**_MEDIA), "results": _RESULTS}
    for index, (video, content_hash) in enumerate(zip(videos, content_hashes, strict=True)):
        if has_footage[index]:
            (archive / video).parent.mkdir(parents=True, exist_ok=True)
            os.link(source, archive / video)
        if index % 10 == 0:
            mark = {key: events[key][index] for key in ("start_s", "end_s")} | {"verdict": "true"}
            (store.root / f"marks/{content_hash}.json").write_text(json.dumps([mark]))
        yield VideoRecord(str(video), stat.st_size, stat.st_mtime_ns, 0, content_hash, **outputs)


def _build_span_columns(start_rows, end_rows):
    start_s, end_s = start_rows * _ROW_S, end_rows * _ROW_S
    start_frames = (start_s * FPS).astype(int)
    return {
        "start_s": start_s,
        "end_s": end_s,
        "start_frame": start_frames,
        "end_frame": (end_s * FPS).astype(int),
        "box_frame": start_frames + 10,
    }


def _write_shard(table, date, columns):
    """Write `columns` as one shard. A scalar is repeated in every row."""
    row_count = len(columns["video"])
    arrays = {
        name: [value] * row_count if isinstance(value, str | float | int) else value
        for name, value in columns.items()
    }
    shard = conform_to_schema(pa.table(arrays), table.schema)
    temporary_path = table.write_temporary_shard([shard], set())
    table.store.commit_file(temporary_path, table.get_shard_path(date))
