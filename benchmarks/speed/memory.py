"""Peak memory of `nightsift run` on one short video and on one long video."""

import tempfile
from pathlib import Path

from benchmarks.support.arguments import add_directories
from benchmarks.support.footage import build_busy_archive
from benchmarks.support.measurement import measure_nightsift


def add_arguments(parser):
    """Add this benchmark's arguments to `parser`."""
    add_directories(parser)
    parser.add_argument("--scorer", default="combined")
    parser.add_argument(
        "--minutes", nargs=2, type=float, default=[10, 120], metavar=("SHORT", "LONG")
    )


def run_benchmark(arguments):
    """Print both peaks and their ratio."""
    directories, peaks_mb = (arguments.data_directory, arguments.work_directory), []
    for minutes in arguments.minutes:
        archive = build_busy_archive(*directories, "480p", minutes, file_minutes=minutes)
        with tempfile.TemporaryDirectory(dir=arguments.work_directory) as directory:
            store = Path(directory, "store")
            run = measure_nightsift("run", archive, "--store", store, "--scorer", arguments.scorer)
        peaks_mb.append(run.peak_mb)
        print(f"{minutes:g} min: peak {run.peak_mb:.0f} MB, {run.seconds:.0f} s", flush=True)
    print(f"ratio of the peaks: {peaks_mb[1] / peaks_mb[0]:.3f}")
