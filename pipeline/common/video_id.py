"""The suffixes that make a video's name unique when its path is not."""

import re
from collections.abc import Container
from datetime import UTC, datetime
from itertools import count

_SUPERSEDED_SUFFIX = re.compile(r"~\d{8}T\d{6}Z$")
_SUFFIXES = re.compile(r"(@[\w-]+)?(~\d{8}T\d{6}Z)?$")


def qualify_path(path: str, source: str) -> str:
    """Return PATH@SOURCE, the name of a video whose path also exists in another source."""
    return f"{path}@{source}"


def make_superseded_name(video: str, start: float, existing_names: Container[str]) -> str:
    """Return NAME~TIME for a recording whose file was overwritten, not in `existing_names`."""
    timestamps = (datetime.fromtimestamp(start + offset_s, UTC) for offset_s in count())
    names = (f"{video}~{timestamp:%Y%m%dT%H%M%SZ}" for timestamp in timestamps)
    return next(name for name in names if name not in existing_names)


def strip_superseded_suffix(video: str) -> str:
    """Return `video` without ~TIME."""
    return _SUPERSEDED_SUFFIX.sub("", video) if "~" in video else video


def strip_name_suffixes(video: str) -> str:
    """Return `video` without @SOURCE and ~TIME."""
    return _SUFFIXES.sub("", video)
