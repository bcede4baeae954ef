"""The default embeddings against float32 ones of the same pixels, by day and by simulated night."""

import shutil
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.support.arguments import add_data_directory
from benchmarks.support.experiment import Experiment
from benchmarks.support.footage import add_noise_and_clock, decode_frames, encode_video
from storage.cache.cache import open_arrays
from storage.store.layout import Store

add_arguments = add_data_directory


def run_benchmark(arguments):
    """Print the lowest and the mean cosine similarity for each kind of footage."""
    clips, ped2, fights = (
        sorted(arguments.data_directory.glob(pattern))
        for pattern in ("clips/*.mp4", "ped2/*/*.mp4", "fights/**/*.mp4")
    )
    for name, paths in {"color": clips + fights[::9], "gray": ped2[::9], "night": clips}.items():
        with tempfile.TemporaryDirectory() as archive:
            for path in paths:
                if name == "night":
                    encode_video(
                        add_noise_and_clock(_darken_frames(path)), Path(archive, path.name)
                    )
                else:
                    shutil.copy(path, archive)
            actual, expected = (_compute_embeddings(Path(archive), p) for p in ("auto", "float32"))
        cosines = (actual * expected).sum(axis=1)
        print(
            f"{name}, {len(cosines)} vectors: worst {cosines.min():.4f}, mean {cosines.mean():.4f}"
        )


def _darken_frames(path):
    for frame in decode_frames([path]):
        planes = frame.to_ndarray(format="yuv420p")
        planes[: frame.height] = 16 + planes[: frame.height] // 6
        planes[frame.height :] = 128
        yield planes


def _compute_embeddings(archive, precision):
    """Return the stored frame and snippet embeddings of `archive`, L2-normalized."""
    overrides = "run.scorers=text", "sampling.reuse_idle=false", f"run.precision={precision}"
    arrays = []
    with tempfile.TemporaryDirectory() as store:
        Experiment(archive, Path(store), overrides).open_project().run()
        for path in sorted(Path(store).glob("cache/embeddings/*/*.h5")):
            with open_arrays(Store(Path(store)), path) as file:
                arrays += [file["frame"][:], file["snippet"][:]]
    vectors = np.concatenate(arrays, dtype=np.float32)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
