"""`nightsift run` against the baseline scripts, as whole commands with their startup."""

import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.support.arguments import add_directories, add_part_selection
from benchmarks.support.footage import SIZES, build_busy_archive, build_idle_archive
from benchmarks.support.measurement import measure_command, measure_nightsift
from flows.runtime import ALLOCATOR_ENVIRONMENT
from stages.core.weights import resolve_weights
from stages.features.detection.detector import DetectorSettings
from stages.features.embeddings import EmbeddingSettings


class _Workload(NamedTuple):
    build_archive: Callable[..., Path]
    duration_factor: int  # times --minutes
    baseline_variants: Sequence[str]
    overrides: Sequence[str] = ()


_WORKLOADS = {
    "busy": _Workload(build_busy_archive, 1, ["both"]),
    "idle": _Workload(build_idle_archive, 2, ["both"]),
    "empty": _Workload(partial(build_idle_archive, busy_fraction=0), 2, []),
    "embeddings": _Workload(
        build_busy_archive,
        1,
        ["best", "float32"],
        ["run.scorers=text", "sampling.reuse_idle=false"],
    ),
}


def add_arguments(parser):
    """Add this benchmark's arguments to `parser`."""
    add_directories(parser)
    add_part_selection(parser, _WORKLOADS)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--minutes", type=float, default=30, help="busy; twice as many idle")
    parser.add_argument(
        "--script-files",
        type=int,
        help="run the scripts on this many files, and extrapolate their time to all files",
    )
    parser.add_argument("--without-prefect", action="store_true", help="time Project.run()")
    parser.add_argument("--backbone", default=EmbeddingSettings().backbone)
    parser.add_argument("--detector", default=DetectorSettings().model)


def run_benchmark(arguments):
    """Print the time, memory and storage of each workload, and the scripts' times."""
    directories = arguments.data_directory, arguments.work_directory
    with tempfile.TemporaryDirectory() as temporary_directory:
        # Downloads the models, and loads them and the libraries into the page cache.
        warmup_archive = build_busy_archive(*directories, "480p", 1 / 6)
        _measure_run(arguments, warmup_archive, Path(temporary_directory, "warmup"), [])
        for size in arguments.sizes:
            for name in arguments.only:
                _report_workload(arguments, name, size, Path(temporary_directory))


def _report_workload(arguments, name, size, output_directory):
    workload, store = _WORKLOADS[name], output_directory / f"{name}-{size}"
    minutes = arguments.minutes * workload.duration_factor
    directories = arguments.data_directory, arguments.work_directory
    archive = workload.build_archive(*directories, size, minutes)
    run = _measure_run(arguments, archive, store, workload.overrides)
    hourly_mb = {part: round(mb * 60 / minutes, 1) for part, mb in _get_sizes_mb(store).items()}
    print(
        f"{name} {size}, {minutes:g} min: nightsift {run.seconds:.1f} s, {run.peak_mb:.0f} MB\n"
        f"  by stage {run.document['seconds_by_stage']}\n  MB an hour {hourly_mb}",
        flush=True,
    )
    for variant in workload.baseline_variants if arguments.script_files != 0 else ():
        seconds = _time_baseline(arguments, variant, archive, output_directory / variant)
        print(f"  {variant}: {seconds:.1f} s, {seconds / run.seconds:.2f}×", flush=True)


def _measure_run(arguments, archive, store, overrides):
    models = [f"embeddings.backbone={arguments.backbone}", f"detector.model={arguments.detector}"]
    if not arguments.without_prefect:
        return measure_nightsift("run", archive, "--store", store, overrides=[*models, *overrides])
    python = "env", *map("=".join, ALLOCATOR_ENVIRONMENT.items()), sys.executable
    module = "benchmarks.speed.in_process_run"
    return measure_command(*python, "-m", module, archive, store, *models, *overrides)


def _time_baseline(arguments, variant, archive, output_directory):
    videos = sorted(archive.glob("*.mp4"))
    timed_videos = videos[: arguments.script_files]
    model_paths = [
        resolve_weights(name, {}).resolve_path()
        for name in (arguments.backbone, arguments.detector)
    ]
    script_path = Path(__file__).with_name("baseline_scripts.py")
    script = measure_command(
        sys.executable, script_path, variant, *model_paths, output_directory, *timed_videos
    )
    return script.seconds + float(script.stdout) * (len(videos) / len(timed_videos) - 1)


def _get_sizes_mb(store):
    parts = [*store.glob("cache/*"), *(path for path in store.iterdir() if path.name != "cache")]
    sizes = {
        part.name: sum(path.stat().st_size for path in (part, *part.rglob("*")) if path.is_file())
        for part in parts
    }
    large_parts = {name: size / 1e6 for name, size in sizes.items() if size > 1e5}
    return {"all": sum(sizes.values()) / 1e6} | large_parts
