"""The directions from normal phrases to each anomaly's phrases, after PRISM.

With Σ the covariance of all the phrases' embeddings, and μ their means by class,

    axis_c = unit((Σ + 0.01 I)^−½ (μ_c − μ_normal))          (classes, d)
    logit_c = (x · axis_c − midpoint) / spread

Whitening attenuates the directions in which all phrases vary.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stages.core.math import l2_normalize

TEMPERATURE = 0.2  # of the softmax that pools the class logits
_RIDGE = 0.01
# With X-CLIP, normal surveillance footage seldom projects past the midpoint.
_MIDPOINT, _SPREAD = 0.18, 0.04


def compute_whitened_axes(anomalies: Sequence[NDArray[Any]], normal: NDArray[Any]) -> NDArray[Any]:
    """Return (classes, d) axes from the (phrases, d) unit vectors of each class and of `normal`."""
    covariance = np.cov(np.concatenate([*anomalies, normal]).T)
    variances, directions = np.linalg.eigh(covariance + _RIDGE * np.eye(len(covariance)))
    whitening = directions / np.sqrt(variances) @ directions.T
    shifts = np.stack([phrases.mean(axis=0) for phrases in anomalies]) - normal.mean(axis=0)
    return l2_normalize(shifts @ whitening)


def compute_axis_logits(axes: Any, vectors: Any) -> Any:
    """Return (…, classes) logits. The arguments are arrays or tensors."""
    return (vectors @ axes.T - _MIDPOINT) / _SPREAD
