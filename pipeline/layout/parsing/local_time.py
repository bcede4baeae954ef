"""Convert wall times to UTC, also in the hour that repeats when clocks go back."""

import re
from datetime import datetime, timedelta, tzinfo
from functools import lru_cache

_EPOCH = datetime(1970, 1, 1)
_TRANSITION_STEP_S = 900  # UTC offsets change only at quarter hours
_MAX_RECORDING_S = 3600
_WRITE_DELAY_S = 1
_EPOCH_IN_NAME = re.compile(r"(?<!\d)(\d{10})(?:\d{3})?(?!\d)(?=[^/]*$)")


def find_instants(wall_s: float, zone: tzinfo) -> tuple[float, float]:
    """Return the earlier and the later instant of a wall time. They differ in a repeated hour."""
    earlier_offset, later_offset = _get_offsets(wall_s // _TRANSITION_STEP_S, zone)
    return wall_s - earlier_offset, wall_s - later_offset


def choose_instant(earlier: float, later: float, modified_s: float) -> float:
    """Return `later` if the file was finished within an hour after it, else `earlier`."""
    return later if later < modified_s - _WRITE_DELAY_S < later + _MAX_RECORDING_S else earlier


def find_instant_in_name(earlier: float, later: float, path: str) -> float | None:
    """Return the instant that an epoch in the file name, at its start or end, belongs to."""
    for match in _EPOCH_IN_NAME.finditer(path):
        for instant in (later, earlier):
            if -_WRITE_DELAY_S <= int(match[1]) - instant < _MAX_RECORDING_S:
                return instant
    return None


def build_fold_key(path: str, modified_s: float) -> str:
    """Return the key of a stored fold. Both occurrences of a time can have the same path."""
    return f"{modified_s:.0f} {path}"


def get_fold_path(fold_key: str) -> str:
    """Return the path in a key from `build_fold_key`."""
    return fold_key.partition(" ")[2]


def to_wall_seconds(wall_time: datetime) -> float:
    """Return the seconds from 1970-01-01 to a naive datetime."""
    return (wall_time - _EPOCH).total_seconds()


@lru_cache(maxsize=65536)
def _get_offsets(step: float, zone: tzinfo) -> tuple[float, float]:
    wall_time = _EPOCH + timedelta(seconds=step * _TRANSITION_STEP_S)
    earlier, later = (
        (zone.utcoffset(wall_time.replace(fold=fold)) or timedelta()).total_seconds()
        for fold in (0, 1)
    )
    return earlier, min(earlier, later)  # a skipped hour is read with the offset before it
