"""Ped2's annotations, and the evaluations that several benchmarks run on it."""

from benchmarks.support.experiment import format_percentages, read_csv, write_csv
from stages.methods.memory_prediction.settings import BACKGROUND_MODES

SINGLE_CAMERA = "archive.camera=ped2"
TRAIN_BASELINE = (SINGLE_CAMERA, "baseline.match=train/*")
PED2_RULES = "rules.prompts=[bicycle,car,skateboard]"


def read_draws(ped2_directory):
    """Return {draw: (training labels by video, test videos)} for the weak-label draws."""
    draws = {}
    for row in read_csv(ped2_directory / "weak-splits.csv"):
        training_labels, test_videos = draws.setdefault(row["draw"], ({}, []))
        if row["split"] == "train":
            training_labels[row["video"]] = row["label"]
        elif row["split"] == "test":
            test_videos.append(row["video"])
    return dict(sorted(draws.items()))


def read_anomaly_spans(ped2_directory):
    """Return {video: (start frame, end frame)} for the anomalous videos."""
    return {
        row["video"]: (int(row["start_frame"]), int(row["end_frame"]))
        for row in read_csv(ped2_directory / "truth.csv")
        if row["start_frame"]
    }


def write_ground_truth(path, anomaly_spans, videos):
    """Write the ground truth of `videos` alone, and return `path`."""
    rows = [(video, *anomaly_spans.get(video, ("", ""))) for video in videos]
    return write_csv(path, ("video", "start_frame", "end_frame"), rows)


def report_background_modes(experiment, scorer):
    """Print the metrics of a `memory-prediction` model under each prediction.background."""
    truth_path, masks_path = experiment.archive / "truth.csv", experiment.archive / "masks.npz"
    for mode in BACKGROUND_MODES:
        experiment.open_project(f"run.scorers={scorer}", f"prediction.background={mode}").run()
        metrics = experiment.evaluate_scorer(truth_path, scorer, masks_path)
        rescaled = metrics["rescaled_per_video"]
        print(
            f"  background {mode}: {format_percentages(metrics, 'auc', 'rbdc', 'tbdc')}; rescaled "
            f"per video: {format_percentages(rescaled, 'auc')}, Δs {rescaled['delta_s']:.3f}",
            flush=True,
        )
