"""Common words in paths that describe a recording, and do not identify its camera."""

import re
from enum import Enum

MONTHS = (
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
)
CHANNEL_LABEL = r"(?:ip[-_ ]?)?(?:camera|cam|channel|chan|chn|ch|monitor)"


def _split_words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Why a recording was made.
_TRIGGERS = _split_words(
    """
    alarm alarms alert alerts continuous cont detect detected detection detections ding
    emergency event events intrusion linecrossing linedetection fielddetection crossing
    loitering manual md motion motiondetect motiondetection movement normal ondemand pir regular
    saved schedule scheduled sentry smart sound audio tamper tampering timed timelapse timer
    timing trigger triggered tripwire vmd
    """
)
# What a detector reported. These also begin cameras' names, as in car_park.
_OBJECTS = _split_words(
    """
    animal animals bicycle bird bus car cars cat dog face human motorcycle package people person
    pet truck vehicle vehicles
    """
)
_MEDIA = _split_words(
    """
    avi capture chunk clip clips dav dst export exports file footage h264 h265 hevc img mkv mov
    movie movies mp4 out output rec record recorded recording recordings records seg segment
    segments ts utc vid video videos x264 x265
    """
)
# Directories that group the files of any camera.
_CONTAINERS = _split_words(
    """
    archive archived archives backup backups baseline copy data dcim download downloads live
    media new old processed raw recent stored temp test testing tmp train training upload
    uploads val validation am pm monday tuesday wednesday thursday friday saturday sunday mon
    tue wed thu fri sat sun day night morning afternoon evening
    """
).union(MONTHS, (month[:3] for month in MONTHS))
# Generic only beside one of the above, as in smartDetectZone.
_QUALIFIERS = frozenset(("zone", "line", "on", "demand", "cross", "start", "end", "camera"))
COUNTER_LABEL = (
    "(?:alarm|aux|backup|batch|chunk|clip|day|disk|event|evt|file|hdd|id|part|seg|segment|seq|vol"
    "|volume|week)"
)
UNIT = "(?:p|s|ms|sec|min|fps|[km]b(?:ps)?)"
_NUMBERED = re.compile(
    rf"{COUNTER_LABEL}[-_ ]?\d+|\d+{UNIT}|\d+x\d+|[hx]\d{{3}}|mp\d", re.IGNORECASE
)
_WORD = re.compile(r"(?i:mp\d)|[A-Z]{2,}(?=[a-z]{4})(?![a-z]*[A-Z])|[A-Z]?[a-z]+|[A-Z]+|[^\W_]")
_RESOLUTION = r"[-_ ]?(?:quality|res|resolution|stream)"
# A marker ends a name, as in gate_sub. M and S count after a word for a recording, as in RecM.
STREAM_MARKER = re.compile(
    rf"(?<![^\W_])(?:(?i:(?P<main>main(?:[-_ ]?stream)?|hi(?:gh)?{_RESOLUTION}|h[dq]|^high$)"
    rf"|(?P<sub>(?:sub|extra)(?:[-_ ]?stream)?\d?|low?{_RESOLUTION}|sd|lq|^low$))(?![^\W_])"
    r"|(?i:rec|record|video|stream)(?:(?P<main_letter>M)|(?P<sub_letter>S))(?![a-z]))"
)


class WordClass(Enum):
    """The word list that a word is in. NAME is any other word, which may identify a camera."""

    NAME = "name"
    TRIGGER = "trigger"
    OBJECT = "object"
    MEDIA = "media"
    CONTAINER = "container"


_CLASSES = {
    **dict.fromkeys(_CONTAINERS, WordClass.CONTAINER),
    **dict.fromkeys(_MEDIA, WordClass.MEDIA),
    **dict.fromkeys(_OBJECTS, WordClass.OBJECT),
    **dict.fromkeys(_TRIGGERS, WordClass.TRIGGER),
}


def classify_text(text: str) -> WordClass:
    """Return NAME unless all of `text` is generic, else the class of its first generic word."""
    if word_class := _CLASSES.get(text.lower()):
        return word_class
    if _NUMBERED.fullmatch(text):
        return WordClass.MEDIA
    words = [word.lower() for word in _WORD.findall(text)]
    classes = [
        WordClass.MEDIA if _NUMBERED.fullmatch(word) else _CLASSES.get(word, WordClass.NAME)
        for word in words
        if word not in _QUALIFIERS
    ]
    return WordClass.NAME if not classes or WordClass.NAME in classes else classes[0]
