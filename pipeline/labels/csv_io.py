"""Read and write CSV files with a `video` column, in the dialects of spreadsheets."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from storage.errors import UsageError

_MAX_HEADER_ROW = 20


def read_csv_rows(
    path: Path, text: str, expected_columns: str
) -> tuple[list[str], Iterator[tuple[int, dict[str, str]]]]:
    """Return the normalized header of `text`, and each later row's number and cells by column.

    The header is the first row that has a `video` column under any supported separator.
    """
    for separator in ",;\t|":
        reader = csv.reader(
            io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True
        )
        try:
            rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
        except csv.Error as error:
            raise UsageError(f"{path}, row {reader.line_num}: {error}") from error
        rows = [(row_number, row) for row_number, row in rows if any(row) and not _is_comment(row)]
        for index, (_, row) in enumerate(rows[:_MAX_HEADER_ROW]):
            header = [re.sub(r"[\s_-]+", "_", cell.lower()) for cell in row]
            if "video" in header and sum(map(bool, header)) > 1:
                return header, _iter_row_cells(path, header, row, rows[index + 1 :])
    raise UsageError(f"{path} has no header row: it needs {expected_columns}")


def _is_comment(row: list[str]) -> bool:
    return row[0].startswith("# ") and not any(row[1:])


def _iter_row_cells(
    path: Path, header: list[str], raw_header: list[str], rows: list[tuple[int, list[str]]]
) -> Iterator[tuple[int, dict[str, str]]]:
    for name in header:
        if name and header.count(name) > 1:
            raise UsageError(f"{path} has two columns named '{name}'")
    for row_number, row in rows:
        if any(row[len(header) :]):
            raise UsageError(
                f"{path}, row {row_number}: more cells than the header has; quote commas"
            )
        if row != raw_header:  # concatenated files repeat the header
            yield row_number, dict(zip(header, row + [""] * len(header), strict=False))


def escape_csv_path(video: str) -> str:
    """Return `video`, prefixed with ./ if a spreadsheet could evaluate it as a formula."""
    return video if video[0].isalnum() else f"./{video}"


def escape_csv_formula(text: str) -> str:
    """Return `text`, prefixed with an apostrophe if a spreadsheet could evaluate it."""
    return f"'{text}" if re.match(r"[\s=+\-@]", unicodedata.normalize("NFKC", text)) else text


def parse_number(text: str, *, is_integer: bool) -> float:
    """Parse a non-negative number with a decimal point or comma. Raise ValueError if invalid."""
    if re.fullmatch(r"[1-9]\d{0,2}[,.]\d{3}" if is_integer else r"[1-9]\d{0,2},\d{3}", text):
        raise ValueError(f"'{text}' may be thousands or a decimal: write it without the separator")
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        number = math.nan
    if not 0 <= number < 1e12 or (is_integer and not number.is_integer()):
        raise ValueError(f"'{text}' is not a {'frame number' if is_integer else 'number'}")
    return number
