"""From a signal's values to the rate at which a camera's baseline reaches them.

The baseline is split into 5-second blocks. Their maxima are assumed to have an exponential tail.
It is fitted through two quantiles, which a few anomalies in the baseline barely affect:

    neg_log_rate(x) = (x − level) / scale = −ln(times per hour that x is reached)
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

BLOCK_DURATION_S = 5.0
_TAIL_FRACTION, _MIN_TAIL_BLOCKS = 0.02, 8
_NEG_LOG_RATE_PER_LOGIT = 4.0


@dataclass(frozen=True)
class ExponentialTail:
    """The upper tail of a signal's block maxima."""

    level: float  # reached once an hour
    scale: float

    def compute_neg_log_rate(self, values: NDArray[Any]) -> NDArray[Any]:
        """Return −ln of the number of times per hour that each value is reached."""
        return np.asarray((values - self.level) / self.scale)


def suppress_spikes(values: NDArray[Any]) -> NDArray[Any]:
    """Cap each value at its mean with both neighbors: a single high snippet is often noise."""
    padded = np.concatenate([values[:1], values, values[-1:]])
    return np.asarray(np.minimum(values, (padded[:-2] + values + padded[2:]) / 3))


def compute_block_maxima(start_s: NDArray[Any], values: NDArray[Any]) -> NDArray[Any]:
    """Return the maximum of `values` in each block of `BLOCK_DURATION_S`."""
    block_starts = np.flatnonzero(np.diff(start_s // BLOCK_DURATION_S, prepend=-1))
    return np.maximum.reduceat(values, block_starts) if len(values) else values


def fit_tail(
    maxima: NDArray[Any], hours: float, scale_bounds: tuple[float, float]
) -> ExponentialTail:
    """Return the tail of `maxima`. A static scene has no scale, and anomalies inflate it."""
    upper_fraction = min(max(_TAIL_FRACTION, _MIN_TAIL_BLOCKS / len(maxima)), 0.25)
    lower_fraction = min(5 * upper_fraction, 0.6)
    high, low = np.quantile(maxima, [1 - upper_fraction, 1 - lower_fraction])
    scale = float(np.clip((high - low) / math.log(lower_fraction / upper_fraction), *scale_bounds))
    level = float(high) + scale * math.log(upper_fraction * len(maxima) / hours)
    return ExponentialTail(level, scale)


def compute_calibrated_score(neg_log_rate: Any) -> Any:
    """Return a score in (0, 1) that is 0.5 at a rate of once an hour."""
    return 1 / (1 + np.exp(np.clip(-neg_log_rate / _NEG_LOG_RATE_PER_LOGIT, -700, 700)))


def compute_score_threshold(false_alarms_per_hour: float) -> float:
    """Return the calibrated score that the baseline reaches at the given rate."""
    return float(compute_calibrated_score(-math.log(false_alarms_per_hour)))
