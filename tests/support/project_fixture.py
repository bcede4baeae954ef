"""An archive and a store, driven in this process or through the installed command."""

import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pyarrow.parquet as pq
from videos import write_video

from pipeline.api import Project
from pipeline.common.progress import Progress
from pipeline.computation.state import Runtime
from pipeline.config.context import CommandOptions, resolve_context
from pipeline.config.selection import Selection
from pipeline.execution.executor import InProcessExecutor
from pipeline.labels.marks import MarkStore
from pipeline.operations.forget import forget_videos
from pipeline.operations.gc import collect_garbage
from pipeline.operations.train import TrainingOptions
from pipeline.operations.verify import resolve_verify_context, verify_store
from pipeline.tables.reader import TableReader
from storage.fs.paths import is_remote, resolve_path

NIGHTSIFT_EXECUTABLE = str(Path(sys.executable).with_name("nightsift"))


def create_runtime(progress=None, executor=None, **options):
    return Runtime(executor or InProcessExecutor(), progress or Progress(), **options)


def run_cli_subprocess(*arguments, **options):
    command = [NIGHTSIFT_EXECUTABLE, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)


class ProjectFixture:
    """An archive, a settings file and a store in `directory`. Results are returned as dicts.

    `scorers` defaults to the product's default, which needs the tiny model `detector`.
    The models have random weights, so events.threshold is 0: every scored video has an event.
    """

    def __init__(self, directory, backbone, scorers=None, detector=None):
        if not (scorers or detector):
            raise TypeError('pass detector=tiny_owlvit for the default scorer, or scorers=["text"]')
        self.archive, self.store = directory / "archive", directory / "store"
        self.archive.mkdir(parents=True)
        self.config = directory / "nightsift.toml"
        self.config.write_text(
            f"embeddings.backbone = {json.dumps(str(backbone))}\n"
            'text.anomalies = ["fire", "fighting"]\n'
            'text.normal = ["a street", "a yard"]\n'
            "events.threshold = 0.0\n"
        )
        if scorers:
            self.append_settings(f"run.scorers = {json.dumps(scorers)}")
        if detector:
            self.append_settings(
                f"detector = {{ model = {json.dumps(str(detector))}, side = 40, kept_cells = 12 }}",
                'rules.prompts = ["bicycle", "car"]',
                "motion.height = 64",
            )
        self._seeds = iter(range(10_000))

    def append_settings(self, *lines):
        """Append TOML `lines` to the settings file."""
        self.config.write_text(self.config.read_text() + "".join(f"{line}\n" for line in lines))

    def add(self, *names, **options):
        """Write a distinct video for each of `names`, and return the last path."""
        for name in names:
            path = write_video(self.archive / name, seed=next(self._seeds), **options)
        return path

    def get_options(self, *overrides, **selection):
        return CommandOptions(str(self.store), str(self.config), overrides, Selection(**selection))

    def get_context(self, *overrides, **selection):
        return resolve_context(self.get_options(*overrides, **selection), must_exist=False)

    def open_project(self, *overrides, execute_jobs=None, **options):
        """Return a `Project` with these `options`. `execute_jobs` stands in for the executor."""
        defaults = {"archive": self.archive, "write_report": False}
        if execute_jobs:
            defaults["executor"] = SimpleNamespace(execute_jobs=execute_jobs)
        return Project(self.store, config=self.config, overrides=overrides, **defaults | options)

    def run(self, *overrides, retry_failed=False, **options):
        return self.open_project(*overrides, **options).run(retry_failed=retry_failed).model_dump()

    def run_on(self, archive, *overrides):
        return self.run(*overrides, archive=archive)

    def rescore(self, *overrides, **selection):
        return self.open_project(*overrides, **selection).rescore().model_dump()

    def regenerate(self, stage, **selection):
        return self.open_project(**selection).regenerate(stage).model_dump()

    def train(self, labels, *overrides, progress=None, method="dual-consistency", **options):
        path = self.config.with_name("labels.csv")
        path.write_text(labels)
        options = TrainingOptions(
            method, str(path) if labels else None, **({"name": "m"} | options)
        )
        return self.open_project(*overrides, progress=progress).train(options).model_dump()

    def train_scene(self, *overrides, **selection):
        return self.open_project(*overrides, **selection).train("scene").model_dump()

    def verify(self, **options):
        context = resolve_verify_context(self.get_options())
        return verify_store(context, create_runtime(), **options).model_dump()

    def gc(self, deletes=True, older_than_days=0, **selection):
        context = self.get_context(**selection)
        return collect_garbage(
            context, Progress(), deletes=deletes, older_than_days=older_than_days
        ).model_dump()

    def forget(self, writes=True, **selection):
        return forget_videos(self.get_context(**selection), Progress(), writes=writes).model_dump()

    def mark_event(self, video):
        """Mark the video's only event true, and return it."""
        [event] = self.table("events", video)
        reader = TableReader(self.get_context())
        MarkStore(reader.store).set_verdict(event, reader.get_time_range, "true")
        return event

    def configure(self, old, new):
        self.config.write_text(self.config.read_text().replace(old, new))

    def plan(self, *overrides):
        return self.open_project(*overrides).plan().model_dump()

    def command(self, *options):
        return ["run", self.archive, "--store", self.store, "--config", self.config, *options]

    def table(self, name, video=None, scorer=None):
        """Return the sorted rows of a published table: all, or those of `video` and `scorer`."""
        directory = resolve_path(self.store) / "tables" / name
        path, filesystem = (
            (directory.path, directory.fs) if is_remote(directory) else (directory, None)
        )
        rows = pq.read_table(path, filesystem=filesystem).to_pylist()
        rows = [row for row in rows if video in (None, row["video"])]
        rows = [row for row in rows if scorer in (None, row.get("scorer"))]
        return sorted(
            rows, key=lambda r: (r["video"], r.get("scorer"), r.get("start_frame"), r.get("frame"))
        )

    def tables(self):
        return {name: self.table(name) for name in ("videos", "scores", "events")}

    def files(self, pattern):
        """Return the inode and modification time of each matching path; a rewrite changes them."""
        paths = self.store.glob(pattern)
        return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in paths}
