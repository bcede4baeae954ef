"""The base class of results."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field

# The default of a field that is left out of JSON while it is None.
OMITTED: Any = Field(default=None, exclude_if=lambda value: value is None)


class Result(BaseModel):
    """An immutable result. `model_dump()` gives the document that `--json` prints."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class FileTotals(Result):
    """A number of files, and their size."""

    files: int
    bytes: int
