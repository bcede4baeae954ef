"""The camera of a path that has no date: its first directory that is not a date."""

import re

DEFAULT_CAMERA = "default"

_YEAR, _MONTH, _DAY = r"(?:19|20)\d\d", r"(?:0[1-9]|1[0-2])", r"(?:0[1-9]|[12]\d|3[01])"
_TIME = r"[-_./T ]?[0-2]\d(?:[-_.:]?\d\d){0,2}"
_FIRST_DIRECTORY = re.compile(
    rf"(?:(?:{_YEAR}(?:[-_./]?{_MONTH}(?:[-_./]?{_DAY}(?:{_TIME})?)?)?"
    rf"|\d\d?[-_.]\d\d?[-_.]{_YEAR})/)*+([^/]*)/"
)


def get_directory_camera(path: str) -> str:
    """Return the first directory of `path` that is not a date, else DEFAULT_CAMERA."""
    match = _FIRST_DIRECTORY.match(path)
    return match[1] if match else DEFAULT_CAMERA
