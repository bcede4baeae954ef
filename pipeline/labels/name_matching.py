"""Resolve the video names in users' files to those of the store."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection

from storage.archive.listing import VIDEO_SUFFIXES


class VideoNameMatcher:
    """Finds a video by its path, its trailing components or an absolute path, ignoring case."""

    def __init__(self, videos: Collection[str]) -> None:
        self._videos = videos
        self._by_path: dict[str, list[str]] = defaultdict(list)
        self._by_tail: dict[str, list[str]] = defaultdict(list)
        for video in videos:
            path = _normalize_name(video)
            self._by_path[path].append(video)
            for tail in _list_tails(path):
                for key in {tail, strip_video_suffix(tail)}:
                    self._by_tail[key].append(video)

    def find_video(self, name: str) -> str | None:
        """Return the video that `name` refers to, or None. Raise ValueError if it is ambiguous."""
        if name in self._videos:
            return name
        name = name.replace("\\", "/").removeprefix("./")
        path = _normalize_name(name)
        matches = self._by_path.get(path) or self._by_tail.get(path)
        if not matches and re.match(r"/|[A-Za-z]:/", name):
            matches = next(filter(None, map(self._by_path.get, _list_tails(path))), None)
        if not matches:  # the names of imported features have no suffix
            candidates = self._by_tail.get(strip_video_suffix(path), ())
            matches = [video for video in candidates if strip_video_suffix(video) == video]
        if len(matches) > 1:
            raise ValueError(f"'{name}' could be {matches[0]} or {matches[1]}: give its full path")
        return matches[0] if matches else None


def _normalize_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _list_tails(path: str) -> list[str]:
    """Return `path` without its first 0, 1, 2, ... components."""
    parts = path.split("/")
    return ["/".join(parts[index:]) for index in range(len(parts))]


def strip_video_suffix(name: str) -> str:
    """Return `name` without its suffix, if that is the suffix of a video format."""
    stem, dot, suffix = name.rpartition(".")
    return stem if dot + suffix.lower() in VIDEO_SUFFIXES else name
