"""Printing results. Names and labels are printed as text, never as markup."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from pipeline.common.formatting import escape_unprintable as escape_unprintable
from pipeline.common.formatting import format_count as format_count
from pipeline.common.formatting import format_duration as format_duration

CommandResult = dict[str, Any]  # the document that --json prints

MAX_LISTED_ITEMS = 10


def print_line(line: str) -> None:
    """Print `line` with its control characters escaped."""
    print(escape_unprintable(line))


def show_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table, or nothing if `rows` is empty."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*(Text(escape_unprintable(cell)) for cell in row))
    if table.row_count:
        console = Console()
        console.width = console.width if console.is_terminal else 1000
        console.print(table)


def format_timestamp(timestamp: datetime) -> str:
    """Return the date and time, to the second."""
    return f"{timestamp:%Y-%m-%d %H:%M:%S}"


def format_metric(value: float | None) -> str:
    """Return `value` with three decimals, or "undefined" for None."""
    return "undefined" if value is None else f"{value:.3f}"
