"""`scene` and `combined` on Ped2, fitted on train/ only; then the defaults on clips/."""

import json
import tempfile
from pathlib import Path

import av
import numpy as np

from benchmarks.support.arguments import add_directories, add_part_selection
from benchmarks.support.experiment import Experiment, format_percentages
from benchmarks.support.footage import decode_frames
from benchmarks.support.measurement import measure_nightsift
from benchmarks.support.ped2 import PED2_RULES, TRAIN_BASELINE

_FOLD_COUNT = 4
_RANKING_METRICS = "auc", "ap", "rbdc", "tbdc"
_EVENT_METRICS = "anomalous_frames_covered", "normal_frames_covered", "event_recall"
# The transform of each copy's grayscale frames, and its frame rate.
_COPIES = {
    "mirrored": (lambda frame: frame[:, ::-1], 10),
    "doubled in size": (lambda frame: frame.repeat(2, axis=0).repeat(2, axis=1), 10),
    "at twice the frame rate": (lambda frame: frame, 20),
}


def add_arguments(parser):
    """Add this benchmark's arguments to `parser`."""
    add_directories(parser)
    add_part_selection(parser, _PARTS)


def run_benchmark(arguments):
    """Print the metrics of the selected parts."""
    for part in arguments.only:
        _PARTS[part](arguments.data_directory, arguments.work_directory)


def _report_scene(data_directory, work_directory):
    ped2 = data_directory / "ped2"
    with tempfile.TemporaryDirectory() as store:
        options = "--store", store, "--scorer", "scene"
        run = measure_nightsift("run", ped2, *options, overrides=TRAIN_BASELINE)
        truth = "--truth", ped2 / "truth.csv", "--masks", ped2 / "masks.npz"
        metrics = measure_nightsift("evaluate", *options, *truth, overrides=TRAIN_BASELINE).document
        cache_bytes = sum(path.stat().st_size for path in Path(store).glob("cache/motion/*/*"))
    footage_s = run.document["decoded_s"]
    print(
        f"scene: {format_percentages(metrics, *_RANKING_METRICS)}; the whole command takes "
        f"{run.seconds:.1f} s, {footage_s / run.seconds:.1f}× real time; "
        f"the cache is {cache_bytes / footage_s * 3600 / 1e6:.0f} MB an hour"
    )


def _report_copies(data_directory, work_directory):
    ped2 = data_directory / "ped2"
    for name, (transform, fps) in _COPIES.items():
        archive = work_directory / f"ped2 {name}"
        for source in ped2.glob("*/*.mp4"):
            if not (path := archive / source.relative_to(ped2)).exists():
                _write_transformed_copy(source, path, transform, fps)
        with tempfile.TemporaryDirectory() as store:
            experiment = Experiment(archive, Path(store), TRAIN_BASELINE)
            experiment.open_project("run.scorers=scene").run()
            metrics = experiment.evaluate_scorer(ped2 / "truth.csv", "scene")
        print(f"scene, {name}: {format_percentages(metrics, 'auc')}")


def _report_combined(data_directory, work_directory):
    ped2 = data_directory / "ped2"
    experiment = Experiment(ped2, work_directory / "ped2-scene", TRAIN_BASELINE)
    normal_videos = sorted(f"train/{path.name}" for path in ped2.glob("train/*.mp4"))
    for name, overrides in (("default rules", []), ("bicycle, car, skateboard", [PED2_RULES])):
        experiment.open_project(*overrides).run()
        metrics = experiment.evaluate_scorer(ped2 / "truth.csv", "combined", ped2 / "masks.npz")
        print(
            f"combined, {name}: {format_percentages(metrics, *_RANKING_METRICS, *_EVENT_METRICS)}"
        )
        for scorer in ("rules", "text"):
            metrics = experiment.evaluate_scorer(ped2 / "truth.csv", scorer)
            print(f"  {scorer} alone: {format_percentages(metrics, 'auc')}")
        event_counts = []
        for fold in range(_FOLD_COUNT):
            held_out = normal_videos[fold::_FOLD_COUNT]
            baseline = json.dumps([video for video in normal_videos if video not in held_out])
            experiment.open_project(*overrides, f"baseline.match={baseline}").run()
            events = experiment.list_events("combined")
            event_counts.append(sum(event["video"] in held_out for event in events))
        print(f"  events in each fold's 4 held-out normal clips: {event_counts}")


def _report_clips(data_directory, work_directory):
    """Six clips of six cameras, some of them moving: far from what `scene` is designed for."""
    experiment = Experiment(data_directory / "clips", work_directory / "clips-scene")
    experiment.open_project().run()
    for scorer in ("combined", "scene", "rules", "text"):
        metrics = experiment.evaluate_scorer(experiment.archive / "truth.csv", scorer)
        position_auc = 100 * metrics["baselines"]["position"]["auc"]
        auc = format_percentages(metrics, "auc")
        print(f"clips, {scorer}: {auc} (position alone {position_auc:.1f})")
    for event in experiment.list_events("combined"):
        print("  {video} {start_s:.1f} to {end_s:.1f} s: {signal}, {label}".format(**event))


def _write_transformed_copy(source, path, transform, fps):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as output:
        stream = output.add_stream("libx264", fps, {"crf": "14", "preset": "ultrafast"})
        for frame in decode_frames([source]):
            grayscale = np.ascontiguousarray(transform(frame.to_ndarray(format="gray")))
            if not stream.codec_context.is_open:
                stream.height, stream.width = grayscale.shape
            output.mux(stream.encode(av.VideoFrame.from_ndarray(grayscale, "gray")))
        output.mux(stream.encode())


_PARTS = {
    "scene": _report_scene,
    "copies": _report_copies,
    "combined": _report_combined,
    "clips": _report_clips,
}
