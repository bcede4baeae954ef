"""An archive and a store that take faults and commands, with a loss check after each command.

Each action takes `choose`, which returns one item of a list: Hypothesis or a seeded generator
supplies it. A fault returns False if nothing in the current state can take it.
"""

import copy
import shutil
from functools import partial

from loss_checker import LossCheckContext, LossChecker
from project_fixture import create_runtime
from simulated_archive import SimulatedArchive, list_formats
from store_damage import CORRUPTION_METHODS, FILE_PATTERNS, CorruptionInjector

from pipeline.common.progress import Progress
from pipeline.config.context import CommandOptions, resolve_context
from pipeline.config.selection import Selection
from pipeline.operations.forget import forget_videos
from pipeline.operations.gc import collect_garbage
from pipeline.operations.run_lifecycle import FlowRun, record_early_failure
from pipeline.operations.update import RunOptions, rescore_videos, run_archives
from pipeline.operations.verify import resolve_verify_context, verify_store
from storage.errors import NightsiftError

_INITIAL_NAMES = ["gate/a.ts", "gate/b.ts", "gate/c.mp4", "yard/a.ts", "yard/b.mp4"]
_NAMES = [*_INITIAL_NAMES, "gate/d.ts", "gate/e.mp4", "yard/c.ts", "yard/d.mp4", "door/a.ts"]
# At a threshold of 0, every video that has scores has an event.
_SETTINGS = """
run = { scorers = ["scene"], silent_after_h = 0 }
motion.height = 64
events.threshold = 0.0
"""


class FaultScenario:
    """It starts after one run, with two fitted cameras and a mark on every video."""

    def __init__(self, directory, store_location=None):
        self.directory, self.config = directory, directory / "nightsift.toml"
        self.archive = SimulatedArchive(directory / "archive")
        self.checker = LossChecker(
            store_location or directory / "store", self.archive.recording_by_content
        )
        self.history = []
        self._corruptions = CorruptionInjector()
        self._expired_paths = set()  # features that `gc --older-than` deleted
        self._forgotten_recordings = set()
        self._manifest_has_archive = True
        # What the user asked for. After a command that fails, a later one may publish it.
        self._requested_threshold, self._recordings_to_forget = 0.0, set()
        for name in _INITIAL_NAMES:
            self.archive.write_recording(name, list_formats(name)[0])
        self.config.write_text(_SETTINGS)
        self.run()
        assert len(self.checker.origin_by_event) == len(_INITIAL_NAMES)
        for event in self.checker.origin_by_event:
            self.checker.add_mark(event, "true")
        self.run()
        self.history.clear()

    def save_snapshot(self, snapshot_directory):
        """Return a function that restores the files, and returns a copy of this scenario."""
        shutil.copytree(self.directory, snapshot_directory)
        saved = copy.deepcopy(self)

        def restore_snapshot():
            shutil.rmtree(saved.directory)
            shutil.copytree(snapshot_directory, saved.directory)
            return copy.deepcopy(saved)

        return restore_snapshot

    # Changes to the archive

    def add_video(self, choose):
        names = [name for name in _NAMES if name not in self.archive.file_by_name]
        return bool(names) and self._record(choose(names), choose([100, 50]), choose)

    def overwrite_video(self, choose):
        names = self._list_names()
        return bool(names) and self._record(choose(names), 100, choose)

    def overwrite_video_partially(self, choose):
        names = self._list_names()
        return bool(names) and self._record(choose(names), choose([50, 2]), choose)

    def grow_video(self, choose):
        names = self._list_names(lambda file: file.written_percent < 100)
        return bool(names) and self._change_archive("grow_file", choose(names), 100)

    def remux_video(self, choose):
        names = self._list_names(lambda file: file.written_percent == 100)
        return bool(names) and self._change_archive("remux_file", choose(names))

    def touch_video(self, choose):
        names = self._list_names()
        return bool(names) and self._change_archive("touch_file", choose(names))

    def rename_video(self, choose):
        """The new name may be another camera's, or replace another file."""
        if not (names := self._list_names()):
            return False
        name = choose(names)
        new_names = [other for other in _NAMES if other != name and other[-3:] == name[-3:]]
        return self._change_archive("rename_file", name, choose(new_names))

    def rotate_names(self, choose):
        """Two names are swapped, or three rotated."""
        suffix = choose([".ts", ".mp4"])
        names = [name for name in self._list_names() if name.endswith(suffix)]
        if len(names) < 2:
            return False
        first_index = choose(list(range(len(names) - 1)))
        return self._change_archive("rotate_names", names[first_index:][: choose([2, 3])])

    def delete_video(self, choose):
        names = self._list_names()
        return bool(names) and self._change_archive("delete_file", choose(names))

    def unmount_archive(self, choose):
        return self.archive.is_mounted and self._change_archive("unmount", choose([True, False]))

    def remount_archive(self, choose=None):
        return not self.archive.is_mounted and self._change_archive("remount")

    # Changes to the store

    def corrupt_store(self, choose, kind):
        """Corrupt one file of `kind`, or every one."""
        root = self.checker.root
        paths = [p for p in sorted(root.glob(FILE_PATTERNS[kind])) if p not in self._corruptions]
        if not paths:
            return False
        method = choose(CORRUPTION_METHODS)
        if choose([False, False, True]):
            self.history.append(f"{method} {FILE_PATTERNS[kind]}")
        else:
            paths = [choose(paths)]
            self.history.append(f"{method} {paths[0].relative_to(root)}")
        for path in paths:
            self._corruptions.corrupt_file(path, method)
        return True

    def mark_event(self, choose):
        events = [
            event
            for event in sorted(self.checker.origin_by_event)
            if any(row["content"] == event.content for row in self.checker.video_rows)
            and not self._has_lost_marks(event.content)
        ]
        if events:
            event, verdict = choose(events), choose(["true", "false"])
            self.history.append(f"mark {self.checker.origin_by_event[event].video} {verdict}")
            self.checker.add_mark(event, verdict)
            self._corruptions.discard_rewritten()

    # Commands. Each returns whether it finished.

    def run(self, choose=None):
        options = RunOptions(str(self.archive.path))
        must_finish = self._has_footage() and not self._has_lost_manifest()
        has_finished = self._execute(
            "run",
            lambda: self._call_flow("run", partial(run_archives, options=options)),
            must_finish,
            threshold=0.0,
        )
        if has_finished:
            self._manifest_has_archive = True
            self._check_archive_is_published()
        return has_finished

    def rescore(self, choose):
        threshold = choose([0.0, 0.3, 0.9])
        overrides = f"events.threshold={threshold}", f"scene.margin={choose([1.5, 1.0])}"
        return self._execute(
            f"rescore {' '.join(overrides)}",
            lambda: self._call_flow("rescore", rescore_videos, *overrides),
            threshold=threshold,
        )

    def verify(self, choose=None):
        self._manifest_has_archive &= not self._has_lost_manifest()
        return self._execute(
            "verify",
            lambda: verify_store(resolve_verify_context(self._get_options()), create_runtime()),
            must_finish=True,
        )

    def collect_garbage(self, choose):
        days = choose([0, 1])
        features = set(self.checker.root.glob(FILE_PATTERNS["features"]))
        has_finished = self._execute(
            f"gc --delete --older-than {days}",
            lambda: collect_garbage(
                self._get_context(), Progress(), deletes=True, older_than_days=days
            ),
            must_finish=self._has_footage()
            and self._manifest_has_archive
            and not any(self._corruptions),
        )
        expects_footage = any(row["has_footage"] for row in self.checker.video_rows)
        if days and expects_footage and not self.archive.is_mounted:
            assert not has_finished, "gc --older-than did not refuse an unmounted archive"
        deleted = {path for path in features if not path.exists()}
        hashes_with_footage = set(self.archive.content_by_name.values())
        if days and self.archive.is_mounted:
            self._expired_paths |= {
                path for path in deleted if path.stem not in hashes_with_footage
            }
        referenced_hashes = {
            row["content"]
            for row in self.checker.video_rows
            if self.checker.get_recording(row["content"]) not in self._recordings_to_forget
        }
        lost = [path for path in deleted - self._expired_paths if path.stem in referenced_hashes]
        assert not lost, f"gc deleted features that are in use: {lost}"
        return has_finished

    def forget_video(self, choose):
        """The request covers each recording that has the name, in the store or in the archive."""
        rows = self.checker.video_rows
        files = [(row["video"].partition("~")[0], row["content"]) for row in rows]
        if not files:
            return False
        name = choose(sorted(dict(files)))
        content_hashes = [content for path, content in files if path == name]
        content_hashes.append(self.archive.content_by_name.get(name))
        recordings = set(map(self.checker.get_recording, content_hashes))
        self._forgotten_recordings |= recordings
        self._recordings_to_forget |= recordings
        return self._execute(
            f"forget --match {name}",
            lambda: forget_videos(self._get_context(match=[name]), Progress(), writes=True),
            must_finish=False,
        )

    def recover_store(self):
        """Remount, `verify` and `run`, so that every remaining fault is checked."""
        self.remount_archive()
        if any(self._corruptions):
            self.verify()
        self.run()

    def _list_names(self, predicate=bool):
        return sorted(name for name, file in self.archive.file_by_name.items() if predicate(file))

    def _record(self, name, written_percent, choose):
        return self._change_archive(
            "write_recording", name, choose(list_formats(name)), written_percent
        )

    def _change_archive(self, method, *arguments):
        self.history.append(" ".join(map(str, [method, *arguments])))
        getattr(self.archive, method)(*arguments)
        return True

    def _get_options(self, *overrides, **selection):
        store, config = str(self.checker.root), str(self.config)
        return CommandOptions(store, config, overrides, Selection(**selection))

    def _get_context(self, *overrides, must_exist=True, **selection):
        return resolve_context(self._get_options(*overrides, **selection), must_exist=must_exist)

    def _call_flow(self, name, operation, *overrides):
        flow = FlowRun(name, writes_report=False)
        with record_early_failure(str(self.checker.root), flow):
            context = self._get_context(*overrides, must_exist=name != "run")
            return operation(context, create_runtime(), flow)

    def _has_footage(self):
        return self.archive.is_mounted and bool(self.archive.file_by_name)

    def _has_lost_manifest(self):
        return sum(path.match(FILE_PATTERNS["manifest"]) for path in self._corruptions) == 2

    def _has_lost_marks(self, content):
        return all(path in self._corruptions for path in self.checker.get_mark_paths(content))

    def _execute(self, label, command, must_finish=None, threshold=None):
        """A command may refuse with NightsiftError unless `must_finish`. It may never lose data."""
        self.history.append(label)
        if must_finish is None:
            must_finish = not any(self._corruptions)
        try:
            self.call_command(command)
            has_finished = True
        except NightsiftError as error:
            self.history.append(f"  refused: {error}")
            assert not must_finish, f"{label} failed: {error}"
            has_finished = False
        if threshold is not None:
            self._requested_threshold = max(
                threshold, 0 if has_finished else self._requested_threshold
            )
        self._check_losses(label if has_finished else None)
        if has_finished and label.startswith(("run", "forget")):
            self._recordings_to_forget.clear()
        return has_finished

    def call_command(self, command):
        """A hook for faults that happen during a command."""
        command()

    def _check_losses(self, finished_command):
        destroyed_paths = set(self._corruptions) | self._expired_paths
        self._corruptions.discard_rewritten()
        for path in [
            path for path in self._corruptions if self._must_restore(finished_command, path)
        ]:
            self._corruptions.discard(path)
        footage = self.archive.content_by_name.values() if self.archive.is_mounted else ()
        self.checker.check_losses(
            LossCheckContext(
                threshold=self._requested_threshold,
                has_finished_run=finished_command == "run",
                forgotten_recordings=self._recordings_to_forget,
                destroyed_paths=destroyed_paths,
                unrepaired_paths=set(self._corruptions),
                hashes_with_footage=set(footage),
            )
        )

    def _must_restore(self, finished_command, path):
        """`run` reads the footer of each shard, and only `verify` reads every page."""
        directory_name = path.relative_to(self.checker.root).parts[0]
        if directory_name == "cache":
            return False
        if directory_name == "marks":
            return finished_command in ("run", "verify") and not self._has_lost_marks(path.stem)
        is_hidden = (
            path.parent.parent.name == "tables" and self._corruptions.get_method(path) == "corrupt"
        )
        return finished_command == "verify" or (finished_command == "run" and not is_hidden)

    def _check_archive_is_published(self):
        published = {(row["video"], row["content"]) for row in self.checker.video_rows}
        missing = [
            name
            for name, content in self.archive.content_by_name.items()
            if (name, content) not in published
            and self.checker.get_recording(content) not in self._forgotten_recordings
        ]
        assert not missing or any(p.parent.name == "videos" for p in self._corruptions), (
            f"run did not publish {missing}"
        )
