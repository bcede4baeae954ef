import numpy as np
import pytest

from benchmarks.support.footage import FPS, add_noise_and_clock, encode_video
from pipeline.planning.graph_selection import GraphFactory
from storage.cache.deduplication import DeduplicatedArray, RowDeduplicator


@pytest.fixture
def project(project):
    """One static video, in which a square moves from 12.8 to 14.4 s."""

    def iter_frames():
        for frame_index in range(32 * FPS):
            planes = np.full((360, 426), 110, np.uint8)
            if 320 <= frame_index < 360:
                planes[100:140, 5 * (frame_index - 310) :][:, :40] = 220
            yield planes

    encode_video(add_noise_and_clock(iter_frames()), project.archive / "a.mp4")
    return project


def read_cached_arrays(project, stage, *overrides):
    """Return the cached arrays of `stage`, and the size of their file."""
    [video] = project.table("videos")
    cache = GraphFactory(project.get_context(*overrides)).template.add_stage(stage).cache
    with cache.open_columns(video["content"]) as columns:
        size = cache.get_path(video["content"]).stat().st_size
        return {name: values[:] for name, values in columns.items()}, size


@pytest.mark.slow
def test_reused_snippets_keep_every_row_and_are_flagged(project):
    project.run("sampling.reuse_idle=false")
    assert not any(row["reused"] for row in project.table("scores"))
    project.run()
    rows = project.table("scores")
    for scorer in ("combined", "rules", "text"):
        computed = [r["start_s"] for r in rows if r["scorer"] == scorer and not r["reused"]]
        assert computed == pytest.approx([0, 1.6, 3.2, 12.8, 14.4, 16])
    for stage in ("embeddings", "cells", "motion"):
        with_reuse, size_with_reuse = read_cached_arrays(project, stage)
        expected, size_without_reuse = read_cached_arrays(
            project, stage, "sampling.reuse_idle=false"
        )
        assert {n: v.shape for n, v in with_reuse.items()} == {
            n: v.shape for n, v in expected.items()
        }
        for name in ("start_frame", "end_s", "frame_index", "frame_time_s"):
            assert np.array_equal(with_reuse[name], expected[name])
        assert size_with_reuse <= size_without_reuse + 20_000
    assert np.array_equal(with_reuse["frame_share"], expected["frame_share"])
    frames = read_cached_arrays(project, "embeddings")[0]["frame"].reshape(20, 8, -1)
    assert (frames[3:8] == frames[2]).all()
    assert (frames[11:] == frames[10]).all()
    assert not (frames[8] == frames[2]).all()


@pytest.mark.parametrize("seed", range(5))
def test_deduplicated_rows_read_back_unchanged(seed):
    random, deduplicator = np.random.default_rng(seed), RowDeduplicator()
    parts = [random.random((random.integers(1, 4), 9)) for _ in range(6)]
    appended = [part for part in parts for _ in range(random.integers(2, 4))]
    unique_rows = np.concatenate([deduplicator.deduplicate_rows(part) for part in appended])
    assert np.array_equal(unique_rows, np.concatenate(parts))
    expected, array = (
        np.concatenate(appended),
        DeduplicatedArray(unique_rows, deduplicator.get_row_indices()),
    )
    assert len(array) == len(expected)
    for index in (slice(None), slice(3, 9), slice(4, 4), 5, -1, np.array([0, 2, 11]), (2, 3)):
        assert np.array_equal(array[index], expected[index])
