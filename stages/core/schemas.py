"""The schema of scores, and conversions of their scale."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

SPAN_FIELDS = [
    ("start_frame", pa.int64()),
    ("end_frame", pa.int64()),
    ("start_s", pa.float64()),
    ("end_s", pa.float64()),
]
BOX_COLUMNS = ("x0", "y0", "x1", "y1")
BOX_FIELDS = [(name, pa.float32()) for name in BOX_COLUMNS]
# The columns besides the span. A scorer that does not localize omits the box.
# A box of NaN means the whole frame.
PREDICTION_FIELDS = [
    ("score", pa.float64()),
    ("signal", pa.string()),
    ("label", pa.string()),
    ("probability", pa.float32()),  # of the label, where a scorer chooses among classes
    *BOX_FIELDS,
    ("box_frame", pa.int64()),
]
SCORES_SCHEMA = pa.schema([*SPAN_FIELDS, *PREDICTION_FIELDS, ("reused", pa.bool_())])


def compute_odds(scores: NDArray[Any]) -> NDArray[Any]:
    """Return p / (1 − p), which is finite at 1."""
    return np.asarray(scores / np.maximum(1 - scores, 1e-16))


def compute_logit(scores: NDArray[Any]) -> NDArray[Any]:
    """Return ln(p / (1 − p)), which is finite at 0 and 1."""
    return np.asarray(np.log(np.maximum(compute_odds(scores), 1e-16)))
