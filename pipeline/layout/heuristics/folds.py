"""Resolve start times in the hour that repeats when clocks go back, from the files around them.

A fold is 0 for the first occurrence of a wall time and 1 for the second, as in `datetime`.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from pipeline.common.clock import DAY_S
from pipeline.layout.heuristics.observation import Observation
from pipeline.layout.heuristics.series import COINCIDENCE_S
from pipeline.layout.parsing.local_time import build_fold_key, choose_instant
from pipeline.layout.parsing.parser import SourceParser

_NEIGHBORHOOD_S = 4 * 3600
_DELAY_TOLERANCE_S = 900


class _File(NamedTuple):
    earlier: float
    later: float
    observation: Observation


def infer_folds(
    observations: Iterable[Observation], new_paths: Collection[str], parser: SourceParser
) -> dict[str, int]:
    """Return the folds of the new paths that their modification time alone would get wrong."""
    by_camera: dict[str, list[_File]] = defaultdict(list)
    for observation in observations:
        camera, instants = parser.find_candidates(observation.path, observation.reading)
        if instants and not observation.entry:
            by_camera[camera].append(_File(*instants, observation))
    folds = {}
    for files in by_camera.values():
        by_day: dict[float, list[_File]] = defaultdict(list)
        for file in files:
            if file.earlier != file.later:
                by_day[round(file.earlier / DAY_S)].append(file)
        for repeated in by_day.values():
            origin = repeated[0].earlier
            nearby = [file for file in files if abs(file.earlier - origin) < _NEIGHBORHOOD_S]
            neighbors = [file for file in nearby if file.earlier == file.later]
            neighbors.sort(key=lambda file: file.earlier)
            counter_folds = _find_folds_by_counter(repeated, neighbors)
            for file in repeated:
                path, modified_s = file.observation.path, file.observation.modified_s
                fold = _find_fold(file, neighbors, counter_folds.get(path))
                default = int(choose_instant(file.earlier, file.later, modified_s) == file.later)
                if path in new_paths and fold not in (None, default):
                    folds[build_fold_key(path, modified_s)] = 1 - default
    return folds


def _find_fold(file: _File, neighbors: Sequence[_File], counter_fold: int | None) -> int | None:
    if file.earlier <= file.observation.modified_s < file.later - COINCIDENCE_S:
        return 0  # it existed before the second occurrence
    folds = (
        counter_fold,
        _find_fold_by_delay(file, neighbors),
        _find_fold_by_period(file, neighbors),
    )
    return next((fold for fold in folds if fold is not None), None)


def _find_fold_by_delay(file: _File, neighbors: Sequence[_File]) -> int | None:
    """Use the delay from start to modification, if it is the same for all neighbors."""
    delays = [other.observation.modified_s - other.earlier for other in neighbors]
    if len(delays) < 2 or max(delays) - min(delays) > _DELAY_TOLERANCE_S:
        return None
    if neighbors[-1].earlier - neighbors[0].earlier <= 2 * _DELAY_TOLERANCE_S:
        return None  # files that were copied together would pass too
    start = file.observation.modified_s - median(delays)
    return _find_unique_match([abs(start - instant) <= _DELAY_TOLERANCE_S for instant in file[:2]])


def _find_fold_by_period(file: _File, neighbors: Sequence[_File]) -> int | None:
    """Use the phase of a continuous recording whose period does not divide an hour."""
    gaps = [
        later.earlier - earlier.earlier
        for earlier, later in pairwise(neighbors)
        if not earlier.earlier < file.earlier < later.earlier
    ]
    if len(gaps) < 2 or max(gaps) - min(gaps) > COINCIDENCE_S or min(gaps) <= 4 * COINCIDENCE_S:
        return None
    period_s = sum(gaps) / len(gaps)
    origin = min((other.earlier for other in neighbors), key=lambda s: abs(s - file.earlier))
    phases = [(instant - origin) % period_s for instant in (file.earlier, file.later)]
    return _find_unique_match([min(phase, period_s - phase) <= COINCIDENCE_S for phase in phases])


def _find_folds_by_counter(repeated: Sequence[_File], neighbors: Sequence[_File]) -> dict[str, int]:
    """Use a number in the names in whose order the wall time goes back exactly once."""
    files = (*repeated, *neighbors)
    numbers = {file.observation.path: _find_numbers(file) for file in files}
    for index in range(min(map(len, numbers.values()))):
        by_number = {numbers[file.observation.path][index]: file for file in files}
        if len(by_number) < max(len(numbers), 4):
            continue
        ordered = [by_number[number] for number in sorted(by_number)]
        reversals = [
            later for earlier, later in pairwise(ordered) if later.earlier < earlier.earlier
        ]
        if len(reversals) == 1 and reversals[0] in repeated:
            first_index = ordered.index(reversals[0])
            return {
                other.observation.path: int(position >= first_index)
                for position, other in enumerate(ordered)
            }
    return {}


def _find_numbers(file: _File) -> list[int]:
    path, tokens = file.observation.path, file.observation.reading.tokens.candidates
    return [int(text) for token in tokens for text in re.findall("[0-9]+", path[token.value])]


def _find_unique_match(matches: list[bool]) -> int | None:
    return matches.index(True) if matches.count(True) == 1 else None
