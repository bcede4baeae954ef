"""Decide which tokens identify cameras.

Slots are tested from the first directory to the end of the file name. Paths with equal keys are
one camera so far. A slot that identifies cameras among them adds its value to their keys.
"""

import re
import string
import time
from collections import Counter, defaultdict
from collections.abc import Sequence

from pipeline.layout.heuristics.observation import Observation
from pipeline.layout.heuristics.series import Series
from pipeline.layout.lexing.tokens import MAC_LENGTH, Kind, Slot, Token, Zone
from pipeline.layout.parsing.state import MIN_ESTABLISHED_PATHS, Key

_Members = list[tuple[Observation, Token]]
_DIRECTORY_ZONES = (Zone.PARENT, Zone.DIRECTORY)
_NUMERIC_KINDS = (Kind.NUMBER, Kind.INDEX, Kind.ID, Kind.CODE)
_MAX_SINGLE_FILE_CAMERAS = 64
_SMALL_ARCHIVE_PATHS = 12
_MAX_SUFFIX_INDEX = 16  # larger numbers after the time are durations or sizes
_SESSION_S = 90 * 86400
_YEAR = re.compile(r"(?:19|20)\d\d")
_FLAG_BEFORE_DATE = re.compile(r"^[A-Z](?=\d{6})")
_DATE_FORMATS = ("%Y", "%Y%m", "%Y%m%d", "%Y%m%d%H", "%y%m", "%y%m%d", "%m%d", "%d%m%Y", "%m%d%Y")
_FIELD_FORMATS = ("%y", "%m", "%d", "%H", "%M", "%j", "%V")


def assign_keys(observations: Sequence[Observation]) -> None:
    """Set `key` and `key_tokens` of each observation. All must have a clock."""
    by_slot: dict[Slot, _Members] = defaultdict(list)
    for observation in observations:
        for token in observation.reading.tokens.candidates:
            by_slot[token.slot].append((observation, token))
    key_counts: dict[Key, int] = defaultdict(int, {(): len(observations)})
    id_counts = Counter({slot[:3]: len(by_slot[slot]) for slot in by_slot if slot.kind is Kind.ID})
    # car/ is a camera beside gate/, and a trigger beside person/.
    has_named_directories = any(
        token.value.start == 0
        for slot, members in by_slot.items()
        if slot.zone in _DIRECTORY_ZONES and slot.kind in (Kind.WORD, Kind.CHANNEL)
        for _, token in members
    )
    for slot in sorted(by_slot):
        if slot.kind is Kind.OBJECT and not has_named_directories:
            continue
        if _is_hash_variant(slot, by_slot[slot], id_counts[slot[:3]]):
            continue
        by_key: dict[Key, _Members] = defaultdict(list)
        for member in by_slot[slot]:
            by_key[member[0].key].append(member)
        accepted = [
            members
            for key, members in by_key.items()
            if _identifies_camera(slot, members, key_counts[key], len(observations))
        ]
        for observation, token in (member for members in accepted for member in members):
            key_counts[observation.key] -= 1
            observation.key += (observation.path[token.value],)
            observation.key_tokens.append(token)
            key_counts[observation.key] += 1


def _is_hash_variant(slot: Slot, members: _Members, id_count: int) -> bool:
    """Whether the tokens are the few hashes, such as 1234F or DF29, that resemble other kinds."""
    if slot.zone in _DIRECTORY_ZONES or id_count <= 2 * len(members):
        return False
    if any(obs.entry and slot in obs.entry.slots for obs, _ in members):
        return False
    values = {obs.path[token.value] for obs, token in members}
    is_rare = slot.kind is Kind.FLAG or len(members) < 2 * len(values)
    return is_rare and all(set(value) <= set(string.hexdigits) for value in values)


def _identifies_camera(slot: Slot, members: _Members, key_count: int, total_count: int) -> bool:
    """`key_count` paths have the members' key, of `total_count` in the archive."""
    first = members[0][0]
    entries = [obs.entry for obs, _ in members if obs.entry and slot in obs.entry.slots]
    if slot.kind is Kind.DECLARED or any(entry.is_established for entry in entries):
        return True
    series = Series((obs.reading.seconds, obs.path[token.value]) for obs, token in members)
    is_timed = all(obs.reading.clock and obs.reading.clock.has_time for obs, _ in members)
    is_directory = slot.zone in _DIRECTORY_ZONES
    if slot.kind in _NUMERIC_KINDS and _repeats_clock(slot, members, series):
        return False
    if _is_identifier(slot, series, is_first=not first.key):
        return False
    # The further words of a name, as in Front_Door, and gate_2 beside gate.
    extends_name = slot.kind is Kind.WORD or (
        slot.kind is Kind.INDEX and slot.zone is Zone.PREFIX and len(members) < key_count
    )
    if entries or (extends_name and _follows_key(slot, members)):
        return True
    if not first.key and _can_start_key(slot, members, series, is_timed, key_count):
        return True
    if series.value_count < 2:
        return False
    if slot.kind is Kind.CHANNEL:
        return True
    if is_timed and series.is_parallel and (series.is_recurring or slot.kind is not Kind.ID):
        return True
    has_one_parent = key_count == total_count
    if slot.zone is Zone.SUFFIX:
        if slot.kind is Kind.INDEX:
            is_small = all(int(value) <= _MAX_SUFFIX_INDEX for value in series.times)
            return is_timed and is_small and _follows_key(slot, members) and series.is_interleaved
        is_name = slot.kind in (Kind.WORD, Kind.CODE) and (has_one_parent or not first.key)
        is_always_present = slot.kind is Kind.WORD and len(members) == key_count
        is_concurrent = series.is_interleaved or (is_always_present and series.is_overlapping)
        return is_timed and is_name and is_concurrent
    if slot.kind is Kind.FLAG:
        return False
    if slot.kind in (Kind.WORD, Kind.INDEX) or slot.zone is Zone.PARENT:
        return (has_one_parent and len(members) == key_count) or series.is_overlapping
    if has_one_parent and is_directory and slot.kind is not Kind.ID:
        return is_timed
    is_persistent = slot.kind is not Kind.ID and series.longest_run >= MIN_ESTABLISHED_PATHS
    is_alternating = series.is_interleaved and not series.is_increasing
    return is_timed and (is_alternating or (has_one_parent and is_persistent))


def _repeats_clock(slot: Slot, members: _Members, series: Series) -> bool:
    """Whether the values are fields of the start time, as the names of hour directories are."""
    sample = members[:: len(members) // 50 + 1]
    if all(_is_nearby_epoch(obs.path[token.value], obs.reading.seconds) for obs, token in sample):
        return True
    # 01/2026-03-01_22-00-00.mp4 is camera 01, unless several values follow the day.
    may_be_camera = slot.zone is not Zone.SUFFIX and series.value_count < 3 and slot.level == 0
    is_below_date = any(_YEAR.search(obs.path, 0, token.value.start) for obs, token in sample)
    formats = _DATE_FORMATS + (() if may_be_camera and not is_below_date else _FIELD_FORMATS)
    values = [(obs.path[token.value], time.gmtime(obs.reading.seconds)) for obs, token in sample]
    return any(
        sum(
            _FLAG_BEFORE_DATE.sub("", value) == time.strftime(time_format, fields)
            for value, fields in values
        )
        > 0.8 * len(values)
        for time_format in formats
    )


def _is_nearby_epoch(text: str, seconds: int) -> bool:
    return text.isdecimal() and abs(int(text[:10]) - seconds) < _SESSION_S


def _is_identifier(slot: Slot, series: Series, *, is_first: bool) -> bool:
    """Whether the values number events or files."""
    if slot.kind is Kind.CHANNEL or (slot.zone is Zone.PARENT and is_first):
        return False
    if slot.zone is Zone.DIRECTORY and is_first and slot.kind is not Kind.ID:
        return series.value_count > _MAX_SINGLE_FILE_CAMERAS and series.is_counter
    if slot.zone is Zone.DIRECTORY and is_first:
        is_few = series.value_count <= _MAX_SINGLE_FILE_CAMERAS
        is_unordered = all(map(str.isdecimal, series.times)) and not series.is_increasing
        if series.is_parallel or (is_few and is_unordered):
            return False
    if slot.kind in _NUMERIC_KINDS:
        return series.is_counter and not (slot.zone is Zone.PARENT and series.is_overlapping)
    is_leading = slot.position == 0 and slot.zone is not Zone.SUFFIX
    is_many = not is_leading or series.value_count > _MAX_SINGLE_FILE_CAMERAS
    return is_many and series.is_counter and not series.is_recurring and not series.is_parallel


def _follows_key(slot: Slot, members: _Members) -> bool:
    """Whether the token before the slot, in the same name, is part of the key."""
    previous = (slot.level, slot.position - 1)
    return all(obs.key_tokens and obs.key_tokens[-1].slot[:2] == previous for obs, _ in members)


def _can_start_key(
    slot: Slot, members: _Members, series: Series, is_timed: bool, key_count: int
) -> bool:
    """Whether the slot names the camera where no earlier token does, even with one value."""
    if slot.zone is Zone.PARENT or slot.kind is Kind.CHANNEL:
        return True
    if slot.zone is Zone.DIRECTORY:
        is_outermost = all(token.value.start == 0 for _, token in members)
        is_persistent = series.is_recurring and (series.value_count == 1 or series.is_overlapping)
        return slot.kind is not Kind.ID or is_outermost or (is_timed and is_persistent)
    if slot.zone is Zone.PREFIX:
        return slot.kind in (Kind.WORD, Kind.CODE)
    is_plausible = series.is_recurring or key_count < _SMALL_ARCHIVE_PATHS
    is_mac_directory = all(
        len(obs.path[token.value]) == MAC_LENGTH and "/" in obs.path[token.value.stop :]
        for obs, token in members
    )
    is_device = slot.kind is Kind.CODE and (series.is_recurring or is_mac_directory)
    return is_timed and is_plausible and (slot.kind is Kind.WORD or is_device)
