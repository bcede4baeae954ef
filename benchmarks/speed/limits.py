"""Each default stage on one core, against its limit: bare decoding or bare matrix products."""

import itertools

import av
import torch

from benchmarks.support.arguments import add_directories
from benchmarks.support.footage import FILE_MINUTES, FPS, SIZES, build_busy_archive
from benchmarks.support.measurement import time_call
from stages.core.device import Hardware
from stages.core.stage import StageContext
from stages.core.weights import resolve_weights
from stages.features.detection.cells import CELLS
from stages.features.embeddings import EMBEDDINGS
from stages.features.motion.stage import MOTION
from stages.video.reader import VideoReader
from stages.video.sampling import SamplingSettings
from stages.video.threads import limit_opencv_threads

_SNIPPET_COUNT, _FOOTAGE_S, _BATCH_SIZE = 20, 32, 4
_MOTION_LOOKAHEAD_S = 12
_MACS_PER_TOKEN = 12 * 12 * 768 * 768  # the 12 layers of ViT-B
_TOKENS_PER_SNIPPET = {"embeddings": 8 * 51, "cells": 221}

add_arguments = add_directories


def run_benchmark(arguments):
    """Print the seconds that decoding and each stage take for a second of footage."""
    limit_opencv_threads()
    directories = arguments.data_directory, arguments.work_directory
    models = {stage.name: _load_model(stage) for stage in (EMBEDDINGS, CELLS, MOTION)}
    views = [model.view for model in models.values()]
    for size in SIZES:
        path = build_busy_archive(*directories, size, FILE_MINUTES) / "000.mp4"
        _, bare_s = time_call(_count_decoded_frames, path)
        snippets, reader_s = time_call(_read_snippets, path, views)
        reader_cost = reader_s / (_FOOTAGE_S + _MOTION_LOOKAHEAD_S)
        print(f"{size}: {reader_cost:.3f} s a second, bare {bare_s / _FOOTAGE_S:.3f}")
    left, right = (torch.ones(shape, dtype=torch.int8) for shape in ((1600, 768), (768, 3072)))
    macs_per_s = 1600 * 768 * 3072 / min(time_call(torch._int_mm, left, right)[1] for _ in range(9))
    batches = [snippets[i : i + _BATCH_SIZE] for i in range(0, _SNIPPET_COUNT, _BATCH_SIZE)]
    for name, model in models.items():
        model(batches[0], [])
        stage_s = sum(time_call(model, batch, [])[1] for batch in batches)
        bare_s = _TOKENS_PER_SNIPPET.get(name, 0) * _SNIPPET_COUNT * _MACS_PER_TOKEN / macs_per_s
        print(
            f"{name}: {stage_s / _FOOTAGE_S:.3f} s a second, "
            f"its int8 products {bare_s / _FOOTAGE_S:.3f}"
        )


def _load_model(stage):
    settings, key = stage.settings(), stage.weights_setting
    weights = {stage.name: resolve_weights(getattr(settings, key), {})} if key else {}
    return stage.load(settings, StageContext(Hardware("cpu"), weights))


def _count_decoded_frames(path):
    with av.open(path) as container:
        container.streams.video[0].thread_count = 1
        return sum(1 for _ in itertools.islice(container.decode(video=0), _FOOTAGE_S * FPS))


def _read_snippets(path, views):
    with path.open("rb") as file:
        snippets = VideoReader(file).iter_snippets(SamplingSettings(), views)
        return list(itertools.islice(snippets, _SNIPPET_COUNT))
