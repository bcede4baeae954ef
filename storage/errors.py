"""Errors whose message is meant for the user."""

import difflib
import errno
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path


class NightsiftError(Exception):
    """The command could not finish."""


class UsageError(NightsiftError):
    """The arguments, settings or labels are invalid."""


@contextmanager
def translate_read_errors(
    error_type: Callable[[Path], Exception], extra_causes: tuple[type[Exception], ...], path: Path
) -> Iterator[None]:
    """Raise `error_type(path)` for an error that shows that `path` is missing or corrupt."""
    causes: tuple[type[Exception], ...] = (OSError, KeyError, ValueError, *extra_causes)
    try:
        yield
    except causes as error:
        # Any other errno comes from permissions, a mount or a server, and not from the file.
        if getattr(error, "errno", None) not in (None, 0, errno.ENOENT):
            raise
        raise error_type(path) from error


def format_suggestion(word: str, candidates: Iterable[str], min_similarity: float = 0.6) -> str:
    """Return a hint that names the closest candidate, or "" if none reaches `min_similarity`."""
    by_casefold = {candidate.casefold(): candidate for candidate in candidates}
    matches = difflib.get_close_matches(word.casefold(), by_casefold, n=1, cutoff=min_similarity)
    return f" Did you mean '{by_casefold[matches[0]]}'?" if matches else ""


def format_error(error: BaseException) -> str:
    """Return the message of `error` on one line, without the credentials or query of any URL."""
    text = " ".join(str(error).split()) or type(error).__name__
    return re.sub(r"(://[^\s?]*)\?[^\s'\"]+", r"\1", re.sub(r"(://?)[^\s/]*@", r"\1", text))
