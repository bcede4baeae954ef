"""`dual-consistency` on Ped2's ten weak-label draws, with its ablations and a rule transfer.

Each draw's baseline is its normal training clips.
"""

import json
import shutil

import numpy as np

from benchmarks.support.arguments import add_directories, add_overrides, add_part_selection
from benchmarks.support.experiment import Experiment, write_csv
from benchmarks.support.measurement import time_call
from benchmarks.support.ped2 import (
    PED2_RULES,
    SINGLE_CAMERA,
    read_anomaly_spans,
    read_draws,
    write_ground_truth,
)

_WITHOUT_MOTION = "dual_consistency.sees_motion=false"  # the paper's inputs alone
_DEFAULT_SCORING = {"": []}
# Each variant's training overrides, and its scoring overrides by the suffix of the printed title.
_VARIANTS = {
    "default": ([], _DEFAULT_SCORING),
    "cdam": ([_WITHOUT_MOTION], _DEFAULT_SCORING),
    "concat": ([_WITHOUT_MOTION, "dual_consistency.fusion=concat"], _DEFAULT_SCORING),
    "snippet": (["dual_consistency.fusion=snippet"], _DEFAULT_SCORING),
    "transfer": (
        [_WITHOUT_MOTION, "rules.prompts=car"],
        {", car alone": ["rules.prompts=car"], ", the other rules added afterwards": []},
    ),
}


def add_arguments(parser):
    """Add this benchmark's arguments to `parser`."""
    add_directories(parser)
    add_part_selection(parser, _VARIANTS)
    add_overrides(parser)


def run_benchmark(arguments):
    """Print each variant's mean AUC over the draws, and its training time."""
    ped2, store = arguments.data_directory / "ped2", arguments.work_directory / "ped2-weak"
    experiment = Experiment(ped2, store, [SINGLE_CAMERA, PED2_RULES, *arguments.overrides])
    experiment.open_project("run.scorers=rules").run()
    shutil.rmtree(store / "models", ignore_errors=True)
    for variant in arguments.only:
        _report_variant(experiment, variant)


def _report_variant(experiment, variant):
    training_overrides, scorings = _VARIANTS[variant]
    spans = read_anomaly_spans(experiment.archive)
    aucs_by_suffix, training_times = {suffix: [] for suffix in scorings}, []
    for labels, test_videos in read_draws(experiment.archive).values():
        labels_path = write_csv(experiment.store / "labels.csv", ("video", "label"), labels.items())
        truth_path = write_ground_truth(experiment.store / "truth.csv", spans, test_videos)
        normal_videos = [video for video, label in labels.items() if label == "normal"]
        baseline = f"baseline.match={json.dumps(normal_videos)}"
        project = experiment.open_project(baseline, *training_overrides)
        summary, seconds = time_call(
            project.train, "dual-consistency", labels=labels_path, name=variant
        )
        training_times.append(seconds)
        scorer = f"{variant}@{summary.model_dump()['model']['version']}"
        for suffix, overrides in scorings.items():
            experiment.open_project(baseline, f"run.scorers={scorer}", *overrides).run()
            metrics = experiment.evaluate_scorer(truth_path, scorer)
            assert metrics["videos"]["evaluated"] == len(test_videos)
            position = metrics["baselines"]["position"]["auc"]
            aucs_by_suffix[suffix].append(
                [metrics["auc"], metrics["auc_anomalous_videos"], position]
            )
    for suffix, aucs in aucs_by_suffix.items():
        mean, deviation = 100 * np.mean(aucs, axis=0), 100 * np.std(aucs, axis=0, ddof=1)
        print(
            f"{variant}{suffix}: AUC {mean[0]:.2f} ± {deviation[0]:.2f}, on anomalous clips "
            f"{mean[1]:.2f} ± {deviation[1]:.2f}; position alone {mean[2]:.1f}; "
            f"training takes {np.median(training_times):.0f} s",
            flush=True,
        )
