"""The `text` scorer on public footage, with no training."""

from benchmarks.support.arguments import add_directories, add_overrides
from benchmarks.support.measurement import measure_nightsift

# The data set, its ground truth file, and text.anomalies (None: the default list).
_CASES = [
    ("fights", "labels.csv", '["fighting"]'),
    ("fights", "labels.csv", None),
    ("clips", "truth.csv", '["road accident"]'),
    ("clips", "truth.csv", None),
    ("ped2", "truth.csv", '["bicycle", "skateboard", "vehicle"]'),
    ("ped2", "truth.csv", None),
]


def add_arguments(parser):
    """Add this benchmark's arguments to `parser`."""
    add_directories(parser)
    add_overrides(parser)


def run_benchmark(arguments):
    """Print each case's AUC and AP, and the number of videos that have events."""
    for name, truth_name, anomalies in _CASES:
        archive, store = arguments.data_directory / name, arguments.work_directory / f"text-{name}"
        overrides = [f"archive.camera={name}", "run.scorers=text", *arguments.overrides]
        overrides += [f"text.anomalies={anomalies}"] if anomalies else []
        run = measure_nightsift("run", archive, "--store", store, overrides=overrides)
        options = "--store", store, "--truth", archive / truth_name, "--scorer=text"
        metrics = measure_nightsift("evaluate", *options).document
        events = measure_nightsift("events", "--store", store, "--limit", 0).document["events"]
        videos = {event["video"] for event in events}
        normal_count = sum(video.lower().startswith(("normal", "train")) for video in videos)
        baselines = ", ".join(f"{key} {b['auc']:.3f}" for key, b in metrics["baselines"].items())
        print(
            f"{name}, {anomalies or 'default list'}: {metrics['level']} AUC {metrics['auc']:.3f}, "
            f"AP {metrics['ap']:.3f} (baseline AUC: {baselines}); events in "
            f"{len(videos) - normal_count} anomalous and {normal_count} normal videos; "
            f"run {run.seconds:.0f} s, {run.document['videos']}",
            flush=True,
        )
