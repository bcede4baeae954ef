"""Search over 1,000 hours, and `open-vocabulary` on a 24-hour video, from synthetic embeddings.

The vectors are as similar as those of fixed cameras: a direction for each camera, a slow drift, and
noise. The search store has one uncompressed frame per snippet, which only makes its index faster to
build. Each figure comes from a new process, with the real text model.
"""

import argparse
import itertools
import resource
import shutil
import sys

import numpy as np
from scipy.signal import lfilter

from benchmarks.support.arguments import add_work_directory
from benchmarks.support.experiment import Experiment, write_csv
from benchmarks.support.measurement import measure_command, time_call
from pipeline.execution.query_encoder import build_embeddings_step, embed_phrases
from pipeline.inventory.persistence import save_inventory
from pipeline.inventory.record import VideoRecord
from pipeline.search.index import load_shard, plan_shards
from pipeline.tables.publisher import publish_tables
from pipeline.tables.reader import TableReader
from stages.core.math import l2_normalize
from stages.core.types import VideoMetadata
from stages.features.embeddings import quantize_mantissa
from stages.retrieval.quantization import iter_snippet_vectors
from stages.retrieval.segments import find_match_segments
from storage.cache.cache import ArrayWriter

_SNIPPET_S, _SNIPPET_FRAMES, _EMBEDDING_SIZE, _CAMERA_COUNT = 1.6, 40, 512, 10
_FIRST_START = 1772323200  # 2026-03-01 UTC
_WRITE_BATCH_SIZE = 1024
_TOP_K = 20
_QUERIES = ["a van on the footpath", "people fighting", "a dog", "smoke", "an open gate"]


def add_arguments(parser):
    """Add this benchmark's arguments to `parser`."""
    add_work_directory(parser)
    parser.add_argument("--only", choices=["search", "day"])
    parser.add_argument("--hours", type=int, default=1000)
    parser.add_argument("--minutes", type=int, default=10, help="of each file")
    parser.add_argument("--step", help=argparse.SUPPRESS)  # set in the subprocesses


def run_benchmark(arguments):
    """Fabricate each part's store unless it exists, and run each step in a subprocess."""
    search_durations = [60 * arguments.minutes] * (60 * arguments.hours // arguments.minutes)
    parts = {
        "search": (search_durations, 1, ["queries", "recall"]),
        "day": ([24 * 3600, 60, 60], 8, ["train", "score", "relabel"]),
    }
    for part in [arguments.only] if arguments.only else parts:
        durations, frames_per_snippet, steps = parts[part]
        directory = arguments.work_directory / f"scale-{part}-{len(durations)}x{durations[0]}"
        experiment = Experiment(directory / "archive", directory / "store")
        if arguments.step:
            print(_STEPS[arguments.step](experiment))
            return
        if not (experiment.store / "tables").exists():
            _fabricate_store(experiment, durations, frames_per_snippet)
        if part == "search" and not (experiment.store / "search").exists():
            steps = ["queries", *steps]  # the first one builds the index
        for step in steps:
            command = sys.executable, "-m", "benchmarks", "cache-scale", arguments.work_directory
            sizes = "--hours", arguments.hours, "--minutes", arguments.minutes
            run = measure_command(*command, *sizes, "--only", part, "--step", step)
            print(f"{part}: {run.stdout.strip()}", flush=True)


def _fabricate_store(experiment, durations, frames_per_snippet):
    """Write the store that `run` would leave, without footage."""
    experiment.archive.mkdir(parents=True, exist_ok=True)
    context, inventory = experiment.resolve_context(), {}
    store = context.store
    with store.acquire_lock(on_wait=print):
        store.update_manifest(archive=str(experiment.archive))
        cache = build_embeddings_step(store, context.settings).cache
        means = l2_normalize(np.random.default_rng(0).normal(size=(_CAMERA_COUNT, _EMBEDDING_SIZE)))
        for index, duration_s in enumerate(durations):
            position, camera_index = divmod(index, _CAMERA_COUNT)
            camera, content_hash = f"camera{camera_index}", f"{index:032x}"
            snippet_count, rng = int(duration_s / _SNIPPET_S), np.random.default_rng(index)
            writer = ArrayWriter(cache, content_hash, is_compressed=frames_per_snippet > 1)
            for start in range(0, snippet_count, _WRITE_BATCH_SIZE):
                rows = np.arange(start, min(start + _WRITE_BATCH_SIZE, snippet_count))
                writer.append(_generate_columns(rows, frames_per_snippet, means[camera_index], rng))
            writer.commit()
            video, end = f"{camera}/{index}.mp4", _FIRST_START + (position + 1) * duration_s
            media = VideoMetadata("ok", None, snippet_count * _SNIPPET_FRAMES, duration_s, 640, 480)
            inventory[video] = VideoRecord(
                video, 1, 1, end, content_hash, camera, has_footage=False, media=media
            )
        save_inventory(store, inventory)
        publish_tables(store, inventory, {})


def _generate_columns(rows, frames_per_snippet, camera_mean, rng):
    noise = rng.standard_normal((len(rows) * frames_per_snippet, _EMBEDDING_SIZE), np.float32)
    vectors = camera_mean + 0.003 * lfilter([1], [1, -0.97], noise, axis=0) + 0.004 * noise
    return {
        "start_frame": rows * _SNIPPET_FRAMES,
        "end_frame": (rows + 1) * _SNIPPET_FRAMES,
        "start_s": rows * _SNIPPET_S,
        "end_s": (rows + 1) * _SNIPPET_S,
        "frame_count": np.full(len(rows), frames_per_snippet, np.int16),
        "frame": quantize_mantissa(vectors),
    }


def _format_peak_memory():
    return f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB"


def _time_queries(experiment):
    project = experiment.open_project()
    result, first_s = time_call(project.search, "the first loads the text model", limit=_TOP_K)
    seconds = [time_call(project.search, query, limit=_TOP_K)[1] for query in _QUERIES]
    searched = result.model_dump()["searched"]
    return (
        f"{searched['hours']:,.0f} hours in {searched['videos']:,} files: the first query "
        f"{first_s:.1f} s, then {np.median(seconds):.2f} s (at most {max(seconds):.2f}); "
        f"{_format_peak_memory()}"
    )


def _measure_recall(experiment):
    """Compare the top snippets and the returned segments with those of the float32 vectors."""
    reader = TableReader(experiment.resolve_context())
    step = build_embeddings_step(reader.store, reader.settings)
    queries = embed_phrases(step, _QUERIES)
    exact, quantized, exact_peaks = [], [], [[] for _ in _QUERIES]
    for shard in plan_shards(reader.all_videos.values()):
        similarities, positions, timestamps = [], [], []
        for video in shard.videos:
            with step.cache.open_columns(video["content"]) as columns:
                similarities += [vectors @ queries.T for vectors in iter_snippet_vectors(columns)]
                starts = columns["start_s"][:]
            positions += [(video["video"], round(start + _SNIPPET_S / 2, 1)) for start in starts]
            timestamps.append(video["start_utc"].timestamp() + starts)
        exact.append(np.concatenate(similarities).T)
        embeddings = load_shard(step.cache, shard)
        quantized.append(np.stack([embeddings.compute_similarity(query) for query in queries]))
        for peaks, similarity in zip(exact_peaks, exact[-1], strict=True):
            segments = find_match_segments(similarity, np.concatenate(timestamps))
            peaks += [
                (segment.similarity, positions[segment.peak_row])
                for segment in itertools.islice(segments, _TOP_K)
            ]
    top_rows = (np.argpartition(-np.hstack(s), _TOP_K)[:, :_TOP_K] for s in (exact, quantized))
    snippet_recalls = [len(set(a) & set(b)) / _TOP_K for a, b in zip(*top_rows, strict=True)]
    segment_hits = []
    for query, peaks in zip(_QUERIES, exact_peaks, strict=True):
        hits = experiment.open_project().search(query, limit=_TOP_K).model_dump()["moments"]
        segment_hits += [
            any(hit["video"] == video and hit["start_s"] <= time_s <= hit["end_s"] for hit in hits)
            for _, (video, time_s) in sorted(peaks)[-_TOP_K:]
        ]
    return (
        f"of the exact top {_TOP_K}, {np.mean(snippet_recalls):.0%} of snippets and "
        f"{np.mean(segment_hits):.0%} of moments"
    )


def _train_model(experiment):
    shutil.rmtree(experiment.store / "models", ignore_errors=True)
    labels = [("camera1/1.mp4", "normal"), ("camera2/2.mp4", "fighting")]
    labels_path = write_csv(experiment.store / "labels.csv", ("video", "label"), labels)
    experiment.open_project().train("open-vocabulary", labels=labels_path, name="m")
    for stage in ("m", "events"):
        shutil.rmtree(experiment.store / "cache" / stage, ignore_errors=True)
    return "trained a model of the default size"


def _time_scoring(experiment, *overrides):
    def time_rescore(video):
        project = experiment.open_project("run.scorers=m", *overrides, match=[video])
        summary, seconds = time_call(project.rescore)
        assert summary.computed["m"] == 1
        return seconds

    warmup_s, day_s = time_rescore("camera1/1.mp4"), time_rescore("camera0/0.mp4")
    return (
        f"24 hours scored and published in {day_s:.1f} s, after {warmup_s:.1f} s to load the "
        f"models; {_format_peak_memory()}"
    )


def _time_relabeling(experiment):
    result = _time_scoring(experiment, "vocabulary.classes=[a van, a dog]")
    return f"with other class names, {result}"


_STEPS = {
    "queries": _time_queries,
    "recall": _measure_recall,
    "train": _train_model,
    "score": _time_scoring,
    "relabel": _time_relabeling,
}
