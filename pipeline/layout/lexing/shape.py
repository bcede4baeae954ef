"""Reduce a path to its shape: text of the same length that many paths share.

Digits become 0, hashes become #, and words without a meaning to the analysis become q.
"""

import re
from functools import lru_cache

from pipeline.layout.lexing.vocabulary import COUNTER_LABEL, MONTHS, UNIT, WordClass, classify_text

DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"0" * 9)

_SUFFIX = re.compile(r"\.(?:[A-Za-z][A-Za-z0-9]{1,4}|0(?:[A-Za-z][A-Za-z0]|00))$")
_HEX = "[0a-fA-F]"
# bed1, 0012F, 01Feb2026 and 1A220510 are not hashes.
_HASH = re.compile(
    rf"(?<![^\W_])(?:{_HEX}{{8}}(?:-{_HEX}{{4}}){{3}}-{_HEX}{{12}}"
    rf"|(?!(?:0++[A-F]?|[a-fA-F]{{1,7}}0{{0,2}}|0?[A-F]0{{6}})(?![^\W_])"
    r"|0*(?i:feb|dec)0|[a-fA-F]*0{14,17}[a-fA-F]*(?![^\W_]))"
    rf"{_HEX}{{4,}})(?![^\W_])"
)
_LETTER_RUN = re.compile(r"[A-Za-z][A-Za-z0]*[A-Za-z]")
# What the patterns for clocks, channels, streams and KEY=VALUE directories look for.
_SIGNIFICANT = re.compile(
    r"0000|^[A-Z]{2}$|00[HMhm]00|^[HMThmt](?:00[HMSZhms])+$"
    r"|(?i:^(?:[ap]m|at|ch|chn|[hl]q|[hs]d|hi|lo|id|ip|on"
    r"|mm|dd|hh|dt|utc|gmt)$|cam|chan|monitor|device|name|year|month|day|hour|min|sec|date|time"
    r"|main|sub|extra|stream|high|low|quality|res|rec|video|zone|line|demand|cross|start|end|"
    + "|".join(month[:3] for month in MONTHS)
    + ")"
)
_COUNTER_WORD = re.compile(f"{COUNTER_LABEL}|{UNIT}|mp", re.IGNORECASE)


def build_shape(zeroed_path: str) -> str:
    """Return the shape of a path whose ASCII digits are already 0, without its suffix."""
    stem = _SUFFIX.sub("", zeroed_path).replace("#", "+")
    if not stem.isascii():
        stem = re.sub(r"(?!0)[\d²³¹]", "q", stem)  # digits of other scripts
    stem = _HASH.sub(lambda match: "#" * len(match[0]), stem)
    return _LETTER_RUN.sub(lambda match: _mask_letters(match[0]), stem)


@lru_cache(maxsize=4096)
def _mask_letters(text: str) -> str:
    if _SIGNIFICANT.search(text) or _COUNTER_WORD.fullmatch(text):
        return text
    if not (text.islower() and "0" in text) and classify_text(text) is not WordClass.NAME:
        return text
    return "q0q0".ljust(len(text), "q") if text.count("0") > 1 else "q" * len(text)
