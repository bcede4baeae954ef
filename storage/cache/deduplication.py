"""Store consecutive identical blocks of rows, which idle footage produces, only once.

A deduplicated array NAME has an index array NAME.rows, which maps each row to its stored row.
"""

from array import array
from typing import Any

import numpy as np
from numpy.typing import NDArray

ROW_INDEX_SUFFIX = ".rows"
_MIN_ROW_BYTES = 64


class RowDeduplicator:
    """Detects repeated blocks among the rows that are appended to one array."""

    def __init__(self) -> None:
        self._row_indices = array("i")
        self._previous_rows: NDArray[Any] | None = None
        self._stored_count = 0

    def deduplicate_rows(self, values: NDArray[Any]) -> NDArray[Any]:
        """Return the rows to store: `values`, or none if it equals the previous block."""
        if not len(values) or values[0].nbytes < _MIN_ROW_BYTES:
            return values
        is_repeat = self._previous_rows is not None and np.array_equal(values, self._previous_rows)
        if not is_repeat:
            self._previous_rows, self._stored_count = values, self._stored_count + len(values)
        self._row_indices.extend(range(self._stored_count - len(values), self._stored_count))
        return values[:0] if is_repeat else values

    def get_row_indices(self) -> NDArray[np.int32] | None:
        """Return the stored index of each appended row, or None if no row was dropped."""
        has_duplicates = len(self._row_indices) > self._stored_count
        return np.array(self._row_indices, np.int32) if has_duplicates else None


class DeduplicatedArray:
    """A read-only view of a deduplicated array with all its rows restored."""

    def __init__(self, stored_rows: Any, row_indices: NDArray[np.int32]) -> None:
        self._stored_rows, self._row_indices = stored_rows, row_indices

    def __len__(self) -> int:
        return len(self._row_indices)

    def __getitem__(self, index: Any) -> NDArray[Any]:
        rows, *other_axes = index if isinstance(index, tuple) else (index,)
        row_indices = self._row_indices[rows]
        unique_indices, inverse = np.unique(row_indices, return_inverse=True)
        start = unique_indices[0] if len(unique_indices) else 0
        is_contiguous = not len(unique_indices) or unique_indices[-1] - start < len(unique_indices)
        selection = slice(start, start + len(unique_indices)) if is_contiguous else unique_indices
        values = self._stored_rows[selection]
        return np.asarray(values[inverse.reshape(row_indices.shape), *other_axes])
