"""`memory-prediction` at the paper's size on Ped2. Needs a GPU, but neither Prefect nor Dask."""

import tempfile
from pathlib import Path

import torch

from benchmarks.support.arguments import add_data_directory
from benchmarks.support.experiment import Experiment
from benchmarks.support.measurement import time_call
from benchmarks.support.ped2 import SINGLE_CAMERA, report_background_modes


def add_arguments(parser):
    """Add this benchmark's arguments to `parser`."""
    add_data_directory(parser)
    parser.add_argument("--steps", type=int, default=60_000)


def run_benchmark(arguments):
    """Print the cost of training and scoring, and the model's metrics."""
    overrides = [SINGLE_CAMERA, "run.device=cuda", "memory_prediction.preset=paper"]
    with tempfile.TemporaryDirectory() as store:
        experiment = Experiment(arguments.data_directory / "ped2", Path(store), overrides)
        experiment.open_project("run.scorers=scene", "motion.fps=1", "run.extract=frames").run()
        project = experiment.open_project(f"train.steps={arguments.steps}", match=["train/*"])
        summary, training_s = time_call(project.train, "memory-prediction", name="paper")
        _, scoring_s = time_call(experiment.open_project("run.scorers=paper").run)
        print(
            f"{torch.cuda.get_device_name()}: {arguments.steps} steps in {training_s:.0f} s and "
            f"{torch.cuda.max_memory_allocated() / 1e9:.1f} GB, validation "
            f"{summary.model_dump()['model']['validation']}; "
            f"scores {experiment.count_frames() / scoring_s:.0f} frames/s"
        )
        report_background_modes(experiment, "paper")
