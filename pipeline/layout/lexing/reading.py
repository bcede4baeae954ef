"""Read one path lexically. The analysis is cached by shape, so most paths cost a few lookups."""

from functools import lru_cache
from typing import NamedTuple

from pipeline.layout.lexing.clock import Certainty, Clock
from pipeline.layout.lexing.clock_search import find_clocks
from pipeline.layout.lexing.shape import DIGITS_TO_ZERO, build_shape
from pipeline.layout.lexing.tokens import Tokens, find_tokens

_CACHE_SIZE = 16384


class Reading(NamedTuple):
    """The lexical analysis of one path. The archive's layout decides which parts are used."""

    clock: Clock | None
    seconds: int  # the clock's value in its first valid date order; 0 without a clock
    tokens: Tokens
    invalid_clocks: tuple[Clock, ...]  # better candidates that this path's digits contradict


class _Shape:
    """The clocks of a shape, and for each the tokens that it leaves."""

    def __init__(self, text: str) -> None:
        self._text = text
        self.clocks = find_clocks(text)
        self._tokens: dict[Clock | None, Tokens] = {}

    def get_tokens(self, clock: Clock | None) -> Tokens:
        if (tokens := self._tokens.get(clock)) is None:
            tokens = self._tokens[clock] = find_tokens(self._text, clock)
        return tokens


def read_path(path: str) -> Reading:
    """Return the best clock whose fields are valid in `path`, and the remaining tokens."""
    shape = _get_shape(path.encode("utf-8", "surrogatepass").translate(DIGITS_TO_ZERO))
    invalid_clocks: tuple[Clock, ...] = ()
    for clock in shape.clocks:
        for order in clock.orders:
            if (seconds := clock.read_seconds(path, order)) is not None:
                return Reading(clock, seconds, shape.get_tokens(clock), invalid_clocks)
        if clock.certainty is not Certainty.CERTAIN:
            invalid_clocks += (clock,)
    return Reading(None, 0, shape.get_tokens(None), invalid_clocks)


@lru_cache(maxsize=_CACHE_SIZE)
def _get_shape(zeroed_path: bytes) -> _Shape:
    return _analyze_shape(build_shape(zeroed_path.decode("utf-8", "surrogatepass")))


@lru_cache(maxsize=_CACHE_SIZE)
def _analyze_shape(text: str) -> _Shape:
    return _Shape(text)
