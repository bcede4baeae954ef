"""`nightsift rescore` of 100 hours with new phrases and with new rules, as whole commands.

One busy five-minute video is really processed. Every video in the large store has hard links to its
cache files, so they are read from the page cache.
"""

import tempfile
from datetime import datetime, timedelta
from pathlib import Path

from benchmarks.support.arguments import add_directories
from benchmarks.support.footage import FILE_MINUTES, build_busy_archive
from benchmarks.support.measurement import measure_nightsift
from nightsift import Project
from pipeline.graph.builder import get_media_cache
from pipeline.graph.job import JobResult
from pipeline.inventory.persistence import read_media, write_media
from storage.store.layout import Store

_CAMERA_COUNT = 4
_OVERRIDES = {
    "phrases": "text.anomalies=[flood,smoke,riot]",
    "rules": "rules.prompts=[van,cat,pram]",
}


def add_arguments(parser):
    """Add this benchmark's arguments to `parser`."""
    add_directories(parser)
    parser.add_argument("--hours", type=float, default=100)


def run_benchmark(arguments):
    """Print the time and memory of each rescore. The second keeps the override of the first."""
    directories = arguments.data_directory, arguments.work_directory
    source_archive = build_busy_archive(*directories, "480p", FILE_MINUTES)
    source_store = arguments.work_directory / "rescore-real"
    Project(source_store, source_archive, write_report=False).run()
    with tempfile.TemporaryDirectory(dir=arguments.work_directory) as directory:
        archive, store = Path(directory, "archive"), Path(directory, "store")
        _write_placeholder_videos(archive, arguments.hours)
        Project(store, archive, write_report=False, executor=_LinkingExecutor(source_store)).run()
        overrides = []
        for name, override in _OVERRIDES.items():
            overrides.append(override)
            rescore = measure_nightsift("rescore", "--store", store, overrides=overrides)
            print(
                f"new {name}: {rescore.seconds:.1f} s, {rescore.peak_mb:.0f} MB, "
                f"{arguments.hours * 3600 / rescore.seconds:,.0f}× real time\n"
                f"  by stage {rescore.document['seconds_by_stage']}",
                flush=True,
            )


class _LinkingExecutor:
    """Completes each job with hard links to the cache files of the only video in another store."""

    def __init__(self, source_store):
        [content_hash] = (path.stem for path in source_store.glob("cache/media/*/*.parquet"))
        self._media = read_media(get_media_cache(Store(source_store)), content_hash)
        paths = source_store.glob(f"cache/*/*/{content_hash}.*")
        self._paths_by_stage = {path.parent.parent.name: path for path in paths}

    def execute_jobs(self, jobs, options):
        """Yield a successful result for each job."""
        for job in jobs:
            write_media(get_media_cache(options.decode_settings.store), job.content, self._media)
            for step in job.steps:
                step.cache.write_recipe()
                step.cache.get_path(job.content).hardlink_to(self._paths_by_stage[step.stage.name])
            yield JobResult(job.content, self._media)


def _write_placeholder_videos(archive, hours):
    for index in range(round(hours * 60 / FILE_MINUTES)):
        start = datetime(2026, 3, 1) + timedelta(minutes=index // _CAMERA_COUNT * FILE_MINUTES)
        path = archive / f"camera{index % _CAMERA_COUNT}/{start:%Y-%m-%d_%H-%M-%S}.mp4"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(path.as_posix())
