"""Split the text of a shape that is outside its clock into classified tokens."""

import re
from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple

from pipeline.layout.lexing.clock import Clock
from pipeline.layout.lexing.vocabulary import CHANNEL_LABEL, STREAM_MARKER, WordClass, classify_text


class Zone(StrEnum):
    """A token's position relative to the date and time."""

    PARENT = "parent"  # a directory above a date directory
    DIRECTORY = "directory"  # any other directory
    PREFIX = "prefix"  # before the time in a name
    SUFFIX = "suffix"  # after it


class Kind(StrEnum):
    """A token's lexical class."""

    WORD = "word"  # gate, dock2, 192.168.1.64
    CHANNEL = "channel"  # ch01, Camera 2
    DECLARED = "declared"  # the value of camera=
    CODE = "code"  # N884A6, a MAC address
    NUMBER = "number"  # up to three digits
    INDEX = "index"  # one or two digits after a word: Gate_01
    ID = "id"  # longer numbers, hashes and UUIDs
    FLAG = "flag"  # one capital letter
    OBJECT = "object"  # a first directory such as car: a camera, or what was detected
    CONTAINER = "container"  # a generic directory: recordings


class Slot(NamedTuple):
    """A token's position, comparable between paths. Slots sort in the order they are tested."""

    level: int  # the number of earlier directories and names that have tokens
    position: int  # the number of earlier tokens at this level
    zone: Zone
    kind: Kind


class Token(NamedTuple):
    """A slot, and the slices of the path that fill it."""

    slot: Slot
    value: slice
    label: slice  # the value with its neighbors, as a camera name: Gate_01 for Gate


class Tokens(NamedTuple):
    """The result of tokenizing one shape."""

    candidates: tuple[Token, ...]  # those that may identify a camera
    container: slice | None  # the first directory, if it is generic
    is_substream: bool


_TIME_MASK = "\0"
_SHORT_DATE = r"\d\d?[-_.:]\d\d?[-_.:]\d\d"
# Other dates and times than the start: a range's end, or the directory of a day or an event.
_OTHER_TIME = re.compile(
    r"(?<![\d#])(?:(?:\d{4}[-_.]\d\d(?:[-_.]\d\d)?|\d\d?[-_.]\d\d?[-_.]\d{4}"
    r"|[A-Z][a-z]{2}[-_. ]\d\d[-_. ]\d{4})"
    rf"(?:[-_T, ]{{1,2}}(?:{_SHORT_DATE}|\d{{6}}|\d\d(?=/)))?"
    r"|\d{8}[-_T](?:\d{6}|\d\d(?=/))|\d{14}(?:\d{3})?|\d{8}(?=(?i:[ap]m)))"
    rf"(?!\d)(?:Z|[ _]?(?i:[ap]m)\b)?(?: ?(?:GMT|UTC)(?:[-+]\d+)?)?"
    rf"|(?<=\0)[-_~ ]{{1,3}}(?:{_SHORT_DATE}|\d{{6}})(?![\d#])(?:[ _]?(?i:[ap]m)\b)?"
    r"|(?<![^/])\d{4}/\d\d/\d\d(?=/)"
    r"|(?<![^/])\d\d[-_.]\d\d(?:[-_.]\d\d)?(?=/)"
)
_GAP = re.compile(r"[^/\0]+")
_KEY_VALUE = re.compile(r"([A-Za-z_]+)=")
_CAMERA_KEY = re.compile(rf"(?:{CHANNEL_LABEL}|device)(?:_?(?:id|name))?", re.IGNORECASE)
_TIME_KEYS = frozenset(("year", "month", "day", "hour", "minute", "date", "dt", "time", "week"))
_CHANNEL = re.compile(rf"{CHANNEL_LABEL}[-_ ]?\d{{1,4}}", re.IGNORECASE)
_ADDRESS = r"\d{1,3}(?:\.\d{1,3}){3}"
_TOKEN = re.compile(
    rf"\[[^\]]{{0,1}}\]|\[[^\]]*@[^\]]*\]"  # flags in brackets
    rf"|(?i:{_CHANNEL.pattern})(?![^\W_])|{_ADDRESS}(?!\d)|#+"
    r"|[^\W\d_]+ \d\d?(?![^\W_])|(?:[^\W_]|[\u0300-\u036f'])+"
)
_NUMBER_AND_FLAGS = re.compile(r"(\d*)([A-Z]{1,2}|(?<!\d)[a-z])")
MAC_LENGTH = 12
_SUFFIX_LABEL_KINDS = (Kind.WORD, Kind.CHANNEL, Kind.INDEX)
_PREFIX_LABEL_KINDS = (*_SUFFIX_LABEL_KINDS, Kind.CODE, Kind.NUMBER)


def find_tokens(shape: str, clock: Clock | None) -> Tokens:
    """Return the tokens of `shape`. Without a clock, only directories have tokens."""
    masked = shape
    for start, end in clock.spans if clock else ():
        text = re.sub(r"[^/]", _TIME_MASK, shape[start:end])
        masked = masked[:start] + text + masked[end:]
    masked = _OTHER_TIME.sub(lambda match: _TIME_MASK * len(match[0]), masked)
    name_start = masked.rfind("/") + 1
    last_date_directory = masked.rfind(_TIME_MASK, 0, name_start)
    candidates: list[Token] = []
    container, is_substream, level = None, False, 0
    for gap in _GAP.finditer(masked):
        start, end = gap.span()
        component_start = masked.rfind("/", 0, start) + 1
        is_directory = start == component_start and masked[end : end + 1] == "/"
        is_after_time = _TIME_MASK in masked[component_start:start]
        if marker := _find_stream_marker(gap[0], is_directory):
            is_substream |= bool(marker["sub"] or marker["sub_letter"])
            masked_marker = "," * len(marker[0])
            masked = (
                masked[: start + marker.start()] + masked_marker + masked[start + marker.end() :]
            )
        if is_directory:
            zone = Zone.PARENT if end < last_date_directory else Zone.DIRECTORY
            parts = list(_split_directory(masked, start, end, is_stream=bool(marker)))
            if start == 0 and classify_text(gap[0]) is WordClass.OBJECT:
                value = slice(start, end)
                candidates.append(Token(Slot(-1, 0, zone, Kind.OBJECT), value, value))
            if parts and parts[0][0] is Kind.CONTAINER:
                container = container or (None if candidates else parts[0][1])
                continue
        elif clock is None:
            continue
        else:
            is_prefix = not is_after_time and masked[end : end + 1] == _TIME_MASK
            zone = Zone.PREFIX if is_prefix else Zone.SUFFIX
            parts = _split_name(masked, start, end, zone)
        label_kinds = _PREFIX_LABEL_KINDS if zone is Zone.PREFIX else _SUFFIX_LABEL_KINDS
        named = [value for kind, value in parts if kind in label_kinds]
        for position, (kind, value) in enumerate(parts):
            label = value
            if value in named:
                label = slice(named[0].start, named[-1].stop)
            candidates.append(Token(Slot(level, position, zone, kind), value, label))
        level += bool(parts)
    return Tokens(tuple(candidates), container, is_substream)


def _find_stream_marker(text: str, is_directory: bool) -> re.Match[str] | None:
    """Return a marker that no word follows: main_gate is a camera, gate_main is a stream."""
    for match in STREAM_MARKER.finditer(text):
        words = re.findall(r"[^\W\d_]{2,}", text[match.end() :])
        if all(classify_text(word) is not WordClass.NAME for word in words):
            return match if is_directory or match[0].lower() not in ("high", "low") else None
    return None


def _split_directory(
    shape: str, start: int, end: int, *, is_stream: bool
) -> Iterator[tuple[Kind, slice]]:
    """Yield at most one token: a directory's name is not split into words."""
    if is_stream:
        end = start + len(shape[start:end].rstrip(",-_. "))
    if key := _KEY_VALUE.match(shape, start, end):
        start = key.end()
        if key[1].lower() in _TIME_KEYS:
            return
        if _CAMERA_KEY.fullmatch(key[1]):
            yield Kind.DECLARED, slice(start, end)
            return
    text = shape[start:end]
    word_class = classify_text(text)
    if text and word_class is WordClass.NAME:
        yield _classify_token(text), slice(start, end)
    elif word_class in (WordClass.CONTAINER, WordClass.MEDIA):
        yield Kind.CONTAINER, slice(start, end)


def _split_name(shape: str, start: int, end: int, zone: Zone) -> list[tuple[Kind, slice]]:
    matches = [match for match in _TOKEN.finditer(shape, start, end) if match[0][0] != "["]
    classes = [classify_text(match[0]) for match in matches]
    is_name = [
        word_class is WordClass.NAME and _classify_token(match[0]) is Kind.WORD
        for match, word_class in zip(matches, classes, strict=True)
    ]
    parts: list[tuple[Kind, slice]] = []
    for index, (match, word_class) in enumerate(zip(matches, classes, strict=True)):
        text, value = match[0], slice(*match.span())
        precedes_name = any(is_name[index + 1 : index + 2])
        follows_name = index > 0 and is_name[index - 1]
        if word_class is not WordClass.NAME:
            # car_park and barn_old are names; gate_car and motion_gate are not.
            if (word_class is WordClass.OBJECT and precedes_name and not follows_name) or (
                word_class is WordClass.CONTAINER and (precedes_name or follows_name)
            ):
                parts.append((Kind.WORD, value))
            continue
        if _KEY_VALUE.match(shape, match.start()):
            continue
        touches_time = shape[match.end() : match.end() + 1] == _TIME_MASK
        flags = _NUMBER_AND_FLAGS.fullmatch(text)
        if flags and (zone is Zone.SUFFIX or touches_time or text.islower()):
            parts += [
                (Kind.FLAG, slice(offset, offset + 1))
                for offset in range(value.stop - len(flags[2]), value.stop)
            ]
        elif text in ("0", "00") and follows_name:
            parts.append((Kind.INDEX, value))
        else:
            parts.append((_classify_token(text), value))
    return parts


def _classify_token(text: str) -> Kind:
    if text.isdigit():
        return Kind.NUMBER if len(text) <= 3 else Kind.ID
    if not text.strip("#"):
        return Kind.CODE if len(text) == MAC_LENGTH else Kind.ID
    if _CHANNEL.fullmatch(text):
        return Kind.CHANNEL
    if re.fullmatch(_ADDRESS, text):
        return Kind.WORD
    is_code = text.count("0") > 2 or "#" in text or re.search(r"0[^\W\d_]+0", text)
    return Kind.CODE if is_code else Kind.WORD
