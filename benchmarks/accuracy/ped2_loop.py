"""The review loop on Ped2: mark the first night's events from the ground truth, train, rescore.

Each weak-label draw gives a first night, its 14 training clips, and a second, the other 14. The
first night, anomalies included, is the camera's baseline, as it would be with no labels. An event
is marked true if the ground truth covers most of it. All figures are of the unmarked second night.
"""

import json
import shutil
from collections import Counter, defaultdict

import numpy as np

from benchmarks.support.arguments import add_directories, add_overrides
from benchmarks.support.experiment import Experiment
from benchmarks.support.ped2 import (
    SINGLE_CAMERA,
    read_anomaly_spans,
    read_draws,
    write_ground_truth,
)
from pipeline.labels.marks import MarkStore
from pipeline.tables.reader import TableReader

# Training needs false events too, so the threshold is lowered until both verdicts have enough.
_THRESHOLDS = (0.5, 0.2, 0.1, 0.05, 0.02, 0.01)
_MIN_MARKS_PER_VERDICT = 3


def add_arguments(parser):
    """Add this benchmark's arguments to `parser`."""
    add_directories(parser)
    add_overrides(parser)
    parser.add_argument("--draws", type=int, default=10)


def run_benchmark(arguments):
    """Print the second night's AUC before and after training."""
    ped2, store = arguments.data_directory / "ped2", arguments.work_directory / "ped2-loop"
    spans, draws = read_anomaly_spans(ped2), list(read_draws(ped2).items())
    aucs_by_name, mark_counts = defaultdict(list), []
    for draw, (first_night, second_night) in draws[: arguments.draws]:
        baseline = f"baseline.match={json.dumps(list(first_night))}"
        experiment = Experiment(ped2, store, [SINGLE_CAMERA, baseline, *arguments.overrides])
        for name in ("marks", "models"):
            shutil.rmtree(store / name, ignore_errors=True)
        experiment.open_project().run()
        truth_path = write_ground_truth(store / "truth.csv", spans, second_night)
        results = {"before: combined": experiment.evaluate_scorer(truth_path, "combined")}
        true_count, false_count = _mark_events(experiment, list(first_night), spans)
        print(f"draw {draw}: {true_count} true and {false_count} false marks", end="", flush=True)
        if not (true_count and false_count):
            print(", which cannot train a model")
            continue
        experiment.open_project().train("dual-consistency", name="marked")
        signals = "combined.signals=[scene,rules,text,marked]"
        experiment.open_project("run.scorers=[combined,marked]", signals).run()
        for name, scorer in (
            ("the model alone", "marked"),
            ("combined with the model", "combined"),
        ):
            results[f"after: {name}"] = experiment.evaluate_scorer(truth_path, scorer)
        mark_counts.append((true_count, false_count))
        for name, metrics in results.items():
            assert metrics["videos"]["evaluated"] == len(second_night)
            aucs_by_name[name].append(100 * metrics["auc"])
        print("; AUC", *(f"{aucs[-1]:.2f}" for aucs in aucs_by_name.values()), flush=True)
    mean_counts = np.mean(mark_counts, axis=0)
    print(f"{len(mark_counts)} draws, with a mean of {mean_counts} true and false marks")
    for name, aucs in aucs_by_name.items():
        print(f"{name}: AUC {np.mean(aucs):.2f} ± {np.std(aucs, ddof=1):.2f}")


def _mark_events(experiment, videos, anomaly_spans):
    """Mark the events in `videos`, and return the numbers of true and false marks."""
    reader = TableReader(experiment.resolve_context())
    marks, counts = MarkStore(reader.store), Counter()
    for threshold in _THRESHOLDS:
        experiment.open_project(f"events.threshold={threshold}", match=videos).rescore()
        for event in experiment.list_events("combined"):
            if event["video"] in videos and not event["verdict"]:
                start, end = anomaly_spans.get(event["video"], (0, 0))
                overlap = min(end, event["end_frame"]) - max(start, event["start_frame"])
                is_true = overlap > (event["end_frame"] - event["start_frame"]) / 2
                marks.set_verdict(event, reader.get_time_range, "true" if is_true else "false")
                counts[is_true] += 1
        if min(counts[True], counts[False]) >= _MIN_MARKS_PER_VERDICT:
            break
    return counts[True], counts[False]
