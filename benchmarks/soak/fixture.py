"""The fixture for faults in whole commands: the second night of a store, with tiny models."""

import json
import os
import re
import shutil
import signal
import subprocess
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import fsspec
import psutil
from loss_checker import LossChecker
from processes import get_executable_path, make_python_path_env, wait_until
from street import make_runner_renderer, render_walkers, write_scene_video
from tiny_models import write_model, write_owlvit

from benchmarks.soak.monitor import StoreMonitor, assert_tables_equal, read_tables
from nightsift import Project

FIRST_NIGHT = [f"gate/2026-03-01_2{hour}-00-00.mp4" for hour in range(3)]
SECOND_NIGHT = [
    "gate/2026-03-01_23-00-00.mp4",  # its shards are replaced while the monitor reads them
    *(f"gate/2026-03-02_0{hour}-00-00.mp4" for hour in range(3)),
    *(f"yard/2026-03-02_0{hour}-00-00.mp4" for hour in range(5)),  # a camera that needs a fit
]
FAULTY_VIDEO = SECOND_NIGHT[2]
# Python prints this in a worker whose driver was killed before sending it its arguments.
_ORPHAN_TRACEBACK = re.compile(
    r"Traceback.*\n(?:  .*\n)*?  .*load\(from_parent\)\n(?: +\^+\n)?EOFError.*"
)
_LOCK_FILES = ("global.lock", "purge.lock", "lock")  # of Dask and of marks: empty, and reused
# A sitecustomize module. In a worker, it simulates a decoder that crashes or hangs.
_FAULTY_DECODER = """
import ctypes, os, sys, time
from storage.archive.file import ArchiveFile

original_open = ArchiveFile.open

def open_with_fault(self):
    dask = sys.modules.get("distributed")
    if dask and dask.Worker._instances and self.path.endswith(os.environ["SOAK_VIDEO"]):
        os.utime(__file__, (0, 0))
        ctypes.string_at(0) if os.environ["SOAK_FAULT"] == "crash" else time.sleep(3600)
    return original_open(self)

ArchiveFile.open = open_with_fault
"""


class SoakFixture:
    """An archive of two nights, the first night's store, and the tables expected after both."""

    def __init__(self, directory, scorer):
        self.directory = directory
        self.archive, self.config = directory / "archive", directory / "soak.toml"
        self._process_tag = uuid.uuid4().hex
        for name in ("temporary", "hook"):
            (directory / name).mkdir(parents=True)
        self._hook = directory / "hook/sitecustomize.py"
        self._hook.write_text(_FAULTY_DECODER)
        backbone = write_model(directory / "xclip", "xclip")
        detector = write_owlvit(directory / "owlvit")
        self.config.write_text(
            f"embeddings.backbone = {json.dumps(str(backbone))}\n"
            f"detector = {{ model = {json.dumps(str(detector))}, side = 40, kept_cells = 12 }}\n"
            'text = { anomalies = ["fire", "fighting"], normal = ["a street", "a yard"] }\n'
            'rules.prompts = ["bicycle", "car"]\n'
            "motion.height = 96\n"
            "events.threshold = 0.3\n"
            f'run.scorers = ["{scorer}"]\n'
        )
        self._write_videos(FIRST_NIGHT)
        self.run_in_process(self.archive, directory / "first-night")
        self._write_videos(SECOND_NIGHT)
        reference_store = self._copy_first_night(directory)
        self.run_in_process(self.archive, reference_store)
        self.expected_tables = read_tables(*fsspec.url_to_fs(str(reference_store)))
        self.write_count = len(list(reference_store.glob("cache/*/*/*")))
        self.write_count -= len(list(directory.glob("first-night/cache/*/*/*")))

    def run_in_process(self, archive, store):
        """Run without faults, and return the summary."""
        return Project(store, archive, config=self.config, write_report=False).run()

    @contextmanager
    def monitor_second_night(self, parent_directory=None):
        """Yield a new copy of the first night's store and its monitor, then check the result."""
        store = self._copy_first_night(parent_directory or self.directory)
        filesystem = fsspec.filesystem("file")
        with self.monitor_store(filesystem, store, store, self.expected_tables) as monitor:
            yield store, monitor

    @contextmanager
    def monitor_store(self, filesystem, store, scratch_directory, expected_tables):
        """Mark every event and yield a monitor. The block must end with a finished run."""
        checker = LossChecker(store)
        checker.check_losses()
        for event in checker.origin_by_event:
            checker.add_mark(event, "true")
        monitor = StoreMonitor(filesystem, store)
        try:
            yield monitor
        finally:
            monitor.stop()
        assert not monitor.errors, monitor.errors[:5]
        checker.check_losses()
        assert_tables_equal(read_tables(filesystem, store), expected_tables)
        self.assert_no_leaks(scratch_directory)

    @contextmanager
    def start_run(self, store, *arguments, fault=None):
        """Yield a `nightsift run` process. On exit from the block, all its processes have ended."""
        env = os.environ
        if fault:
            self._hook.touch()
            env = make_python_path_env(self._hook.parent, SOAK_FAULT=fault, SOAK_VIDEO=FAULTY_VIDEO)
        env = env | {"SOAK_TAG": self._process_tag, "TMPDIR": str(self.directory / "temporary")}
        run = CommandProcess(["run", "--store", store, "--json", *arguments], env)
        try:
            yield run
            run.wait()
        except BaseException:
            with suppress(ProcessLookupError):
                os.killpg(run.process.pid, signal.SIGKILL)
            raise
        was_killed = run.process.returncode == -signal.SIGKILL
        stderr = _ORPHAN_TRACEBACK.sub("", run.stderr) if was_killed else run.stderr
        assert "Traceback" not in stderr, run.stderr

    def complete_run(self, store, *arguments, expected_status=0, fault=None):
        """Run `nightsift run` to its end, check its exit status, and return its summary."""
        with self.start_run(store, *arguments, fault=fault) as run:
            pass
        status = run.process.returncode
        assert status == expected_status, (status, run.stderr, run.stdout)
        return json.loads(run.stdout)

    def has_triggered_fault(self):
        """Return whether a worker has reached the faulty decoder."""
        return self._hook.stat().st_mtime == 0

    def list_processes(self):
        """Return the live processes that this fixture's runs started."""
        return [
            process
            for process in psutil.process_iter(["environ"])
            if (process.info["environ"] or {}).get("SOAK_TAG") == self._process_tag
        ]

    def assert_no_leaks(self, scratch_directory):
        """Assert that no process and no temporary file remains."""
        wait_until(lambda: not self.list_processes(), timeout_s=30)
        paths = [
            *self.directory.glob("temporary/**/*"),
            *scratch_directory.glob("**/.unfinished/**/*"),
        ]
        leaked = [path for path in paths if path.is_file() and path.name not in _LOCK_FILES]
        assert not leaked, f"temporary files remain: {leaked}"

    def _copy_first_night(self, parent_directory):
        store = parent_directory / "store"
        shutil.rmtree(store, ignore_errors=True)
        return Path(shutil.copytree(self.directory / "first-night", store))

    def _write_videos(self, names):
        for name in names:
            index = [*FIRST_NIGHT, *SECOND_NIGHT].index(name)
            draw = (
                make_runner_renderer(25 * index + 5, 25 * index + 8)
                if index == 5
                else render_walkers
            )
            write_scene_video(self.archive / name, draw, seconds=25, first_s=25 * index, fps=5)


class CommandProcess:
    """A `nightsift` subprocess, in its own session."""

    def __init__(self, arguments, env):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        argv = [get_executable_path("nightsift"), *map(str, arguments)]
        self.process = subprocess.Popen(argv, env=env, text=True, start_new_session=True, **pipes)

    def has_ended(self):
        """Return whether the driver has exited."""
        return self.process.poll() is not None

    def wait(self):
        """Wait until all processes have closed their pipes, and set `stdout` and `stderr`."""
        self.stdout, self.stderr = self.process.communicate(timeout=600)

    def kill_driver(self):
        """Send SIGKILL to the driver. Return False if it had already exited."""
        self.process.kill()
        return self.process.wait() == -signal.SIGKILL

    def list_workers(self):
        """Return the driver's Dask worker processes."""
        workers = []
        with suppress(psutil.Error):
            for child in psutil.Process(self.process.pid).children():
                workers += [child] if "--multiprocessing-fork" in child.cmdline() else []
        return workers
