"""Compact `memory-prediction`, trained on Ped2's train/, with and without its memories."""

import tempfile
from pathlib import Path

from benchmarks.support.arguments import add_directories, add_overrides, add_part_selection
from benchmarks.support.experiment import Experiment
from benchmarks.support.measurement import measure_nightsift
from benchmarks.support.ped2 import SINGLE_CAMERA, report_background_modes

_VARIANTS = {"memories": [], "no-memories": ["memory_prediction.slots=0"]}


def add_arguments(parser):
    """Add this benchmark's arguments to `parser`."""
    add_directories(parser)
    add_part_selection(parser, _VARIANTS)
    add_overrides(parser)


def run_benchmark(arguments):
    """Print the cost of training and scoring each variant, and its metrics."""
    for name in arguments.only:
        store = Path(tempfile.mkdtemp(prefix=f"ped2-{name}-", dir=arguments.work_directory))
        overrides = [SINGLE_CAMERA, *_VARIANTS[name], *arguments.overrides]
        experiment = Experiment(arguments.data_directory / "ped2", store, overrides)
        experiment.open_project("run.scorers=scene", "motion.fps=1").run()  # creates the store
        options = "--match=train/*", "--name", name, "--store", store
        training = measure_nightsift("train", "memory-prediction", *options, overrides=overrides)
        scoring = measure_nightsift("run", "--scorer", name, "--store", store, overrides=overrides)
        print(
            f"{name}: trained in {training.seconds / 60:.1f} min and {training.peak_mb:.0f} MB, "
            f"validation {training.document['model']['validation']}; the whole `run` scores "
            f"{experiment.count_frames() / scoring.seconds:.0f} frames/s",
            flush=True,
        )
        report_background_modes(experiment, name)
