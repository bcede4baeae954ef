"""Vector arithmetic that several stages share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def l2_normalize(vectors: NDArray[Any]) -> NDArray[Any]:
    """Return `vectors` scaled to unit length along the last axis. Zero vectors stay zero."""
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12))
