"""Which cache files exist, as far as one command knows."""

import sys
from collections import defaultdict
from pathlib import Path

from pipeline.graph.builder import Step
from storage.cache.cache import Cache


class CacheIndex:
    """Lists each cache directory once, then follows the files that jobs write or find corrupt."""

    def __init__(self) -> None:
        self.corrupt_paths: set[Path] = set()
        self._stems: dict[Path, set[str]] = {}  # by directory
        self._computed: dict[str, set[str]] = defaultdict(set)  # stems, by key
        self._checked: dict[str, set[str]] = defaultdict(set)

    def get_stems(self, cache: Cache) -> set[str]:
        """Return the stems of the files of `cache` that are not known to be corrupt."""
        if (stems := self._stems.get(cache.directory)) is None:
            corrupt = {path.stem for path in self.corrupt_paths if path.parent == cache.directory}
            stems = set(map(sys.intern, cache.list_content_hashes() - corrupt))
            self._stems[cache.directory] = stems
        return stems

    def has_output(self, step: Step, content_hash: str = "") -> bool:
        """Return whether the step's file for that video, or its camera's file, exists."""
        return step.get_file_stem(content_hash) in self.get_stems(step.cache)

    def was_computed(self, step: Step, content_hash: str = "") -> bool:
        """Return whether this command wrote that file."""
        return step.get_file_stem(content_hash) in self._computed[step.key]

    def check_output(self, step: Step, content_hash: str = "") -> bool:
        """Open an existing file once, and return whether it is readable."""
        stem = step.get_file_stem(content_hash)
        if stem not in self._checked[step.key]:
            if not step.cache.is_readable(stem):
                self.mark_corrupt(step.cache.get_path(stem))
                return False
            self._checked[step.key].add(stem)
        return True

    def mark_computed(self, step: Step, content_hash: str = "") -> None:
        """Record that the file was written."""
        stem = step.get_file_stem(content_hash)
        self.get_stems(step.cache).add(stem)
        self._computed[step.key].add(stem)
        if self.corrupt_paths:
            self.corrupt_paths.discard(step.cache.get_path(stem))

    def mark_corrupt(self, path: Path) -> None:
        """Treat `path` as missing until it is computed again."""
        self._stems.get(path.parent, set()).discard(path.stem)
        self.corrupt_paths.add(path)
