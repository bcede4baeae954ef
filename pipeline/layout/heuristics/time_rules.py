"""Decide, for each camera and clock format, whether its digits are a time and in which order."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

from pipeline.common.clock import DAY_S
from pipeline.layout.heuristics.date_order import (
    are_equivalent,
    build_ambiguity_error,
    narrow_orders,
    read_in_valid_orders,
)
from pipeline.layout.heuristics.observation import Observation
from pipeline.layout.lexing.clock import Certainty, Clock, parse_offset
from pipeline.layout.parsing.state import TimeRule

TimeRules = dict[str, dict[str, TimeRule]]  # by camera, then by the clock's signature
_MAX_INVALID_FRACTION = 0.1
_MIN_CONFIRMING_PATHS = 6


def infer_time_rules(
    by_camera: Mapping[str, Sequence[Observation]],
    stored: TimeRules,
    date_order: str,
    *,
    strict: bool,
) -> TimeRules:
    """Return `stored`, updated. With `strict`, an ambiguous date order raises UsageError."""
    rules = {camera: dict(camera_rules) for camera, camera_rules in stored.items()}
    by_signature: dict[str, dict[str, list[Observation]]] = defaultdict(lambda: defaultdict(list))
    invalid_counts = Counter[tuple[str, str]]()
    for camera, observations in by_camera.items():
        for observation in observations:
            clock, _, _, invalid_clocks = observation.reading
            if clock and clock.has_time:
                by_signature[clock.signature][camera].append(observation)
            else:
                for invalid in invalid_clocks:
                    invalid_counts[camera, invalid.signature] += 1
    for signature, groups in by_signature.items():
        unordered = []
        for camera, members in groups.items():
            clock = members[0].reading.clock
            assert clock is not None
            previous = stored.get(camera, {}).get(signature)
            rule = rules.setdefault(camera, {})[signature] = replace(previous or TimeRule())
            rule.is_time = _is_time(clock, members, invalid_counts[camera, signature], previous)
            rule.has_offset = rule.has_offset and _has_offset(members)
            if (
                rule.is_time
                and len(clock.orders) > 1
                and not _choose_order(rule, members, date_order)
            ):
                unordered.append(camera)
        for camera in unordered:
            _choose_shared_order(rules, signature, camera, groups, strict=strict)
    return rules


def _is_time(
    clock: Clock, members: Sequence[Observation], invalid_count: int, previous: TimeRule | None
) -> bool:
    if clock.certainty is Certainty.CERTAIN:
        return True
    if invalid_count > _MAX_INVALID_FRACTION * len(members):
        return False
    if all(map(_names_directory_and_file, members)):
        return False
    times = sorted({obs.reading.seconds for obs in members})
    steps = [later - earlier for earlier, later in pairwise(times)]
    unit_s = 60 if clock.hour and not clock.second.stop else 1
    is_consecutive = 2 * steps.count(unit_s) > len(steps)
    if unit_s == 1 and is_consecutive:
        return False  # no recorder writes a file every second
    if clock.epoch:
        future_count = sum(
            0 < obs.modified_s < obs.reading.seconds - 365 * DAY_S for obs in members
        )
        return 2 * future_count <= len(members)
    # A serial number restarts near zero, and so never leaves the first hour of a day.
    is_first_hour = all(seconds % DAY_S < 3600 for seconds in times)
    is_serial = is_consecutive and is_first_hour and members[0].path[clock.time_span].isdigit()
    if clock.certainty is Certainty.LIKELY or (previous and previous.is_time):
        return not (is_serial and times[0] % DAY_S <= 60)
    hour_count = len({seconds // 3600 for seconds in times})
    is_spread = len(times) >= _MIN_CONFIRMING_PATHS and hour_count > 1 and not is_first_hour
    return is_spread or _follows_modification_times(members)


def _names_directory_and_file(observation: Observation) -> bool:
    """Whether the digits occur twice, as an event number does in 123456/123456-video.mp4."""
    clock, path = observation.reading.clock, observation.path
    text = path[clock.time_span] if clock else ""
    directory, _, name = path.rpartition("/")
    return text.isdigit() and directory.rpartition("/")[2] == text and text in name


def _follows_modification_times(members: Sequence[Observation]) -> bool:
    """Whether files that start well apart were each modified equally long after their start."""
    ages = [obs.modified_s - obs.reading.seconds for obs in members]
    times = [obs.reading.seconds for obs in members]
    return abs(ages[0]) < DAY_S and 4 * (max(ages) - min(ages)) < max(times) - min(times) - 60


def _has_offset(members: Sequence[Observation]) -> bool:
    """Whether what follows a minus sign is a UTC offset in every path, and not a counter."""
    texts = {
        obs.path[obs.reading.clock.offset]
        for obs in members
        if obs.reading.clock and obs.reading.clock.offset
    }
    return all(parse_offset(text) is not None for text in texts if text.startswith("-"))


def _choose_order(rule: TimeRule, members: Sequence[Observation], date_order: str) -> bool:
    """Set `rule.order` from one camera's paths. Return False if they do not decide it."""
    readings = read_in_valid_orders(members)
    if rule.is_order_proven and rule.order in readings:
        return True
    rule.is_order_proven = len(readings) == 1
    if date_order in readings:
        rule.order = date_order
    elif rule.order not in readings:
        readings = narrow_orders(readings, members)
        rule.order = next(iter(readings)) if len(readings) == 1 else ""
    return bool(rule.order)


def _choose_shared_order(
    rules: TimeRules,
    signature: str,
    camera: str,
    groups: Mapping[str, Sequence[Observation]],
    *,
    strict: bool,
) -> None:
    """Set the order of `camera` from the other cameras with its format, or from convention."""
    members = groups[camera]
    readings = narrow_orders(read_in_valid_orders(members), members)
    all_observations = [observation for group in groups.values() for observation in group]
    clock = members[0].reading.clock
    preferences = (
        {others[signature].order for others in rules.values() if signature in others} - {""},
        set(narrow_orders(read_in_valid_orders(all_observations), all_observations)),
        {"mdy"} if clock and clock.meridiem else set(),
    )
    for orders in preferences:
        if len(orders) == 1 and orders <= readings.keys():
            rules[camera][signature].order = orders.pop()
            return
    if strict and not are_equivalent(readings):
        raise build_ambiguity_error(readings, members)
