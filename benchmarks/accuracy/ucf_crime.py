"""`dual-consistency` on UCF-Crime's published I3D features, as whole commands, for three seeds."""

import shutil
import sys

import numpy as np

from benchmarks.support.arguments import add_directories, add_overrides
from benchmarks.support.measurement import measure_command, measure_nightsift

_SEED_COUNT = 3


def add_arguments(parser):
    """Add this benchmark's arguments to `parser`."""
    add_directories(parser)
    add_overrides(parser)


def run_benchmark(arguments):
    """Print each seed's metrics and training cost, and the mean AUC."""
    data_set = arguments.data_directory / "ucf-crime-i3d"
    features, store = arguments.work_directory / "ucf", arguments.work_directory / "ucf-store"
    videos_path = data_set / "videos.csv"  # its `split` column excludes test videos from training
    truth_path = data_set / "Temporal_Anomaly_Annotation.txt"

    def run_command(*options):
        return measure_nightsift(*options, "--store", store, overrides=arguments.overrides)

    if not features.exists():
        measure_command(sys.executable, data_set / "unpack.py", features)
    shutil.rmtree(store, ignore_errors=True)
    print(f"import: {run_command('import', features, '--videos', videos_path).seconds:.1f} s")
    aucs = []
    for seed in range(_SEED_COUNT):
        name = f"seed{seed}"
        options = "--labels", videos_path, "--name", name, f"--set=train.seed={seed}"
        training = run_command("train", "dual-consistency", *options)
        run_command("rescore", "--scorer", name)
        metrics = run_command("evaluate", "--truth", truth_path, "--scorer", name).document
        aucs.append(100 * metrics["auc"])
        print(
            f"seed {seed}: AUC {aucs[-1]:.2f}, AP {100 * metrics['ap']:.2f}, on anomalous videos "
            f"{100 * metrics['auc_anomalous_videos']:.2f}, position alone "
            f"{100 * metrics['baselines']['position']['auc']:.1f}; {metrics['videos']}; trained in "
            f"{training.seconds:.0f} s and {training.peak_mb:.0f} MB; "
            f"validation {training.document['model']['validation']}",
            flush=True,
        )
    print(f"mean AUC {np.mean(aucs):.2f} ± {np.std(aucs, ddof=1):.2f}")
