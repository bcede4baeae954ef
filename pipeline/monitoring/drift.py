"""Whether a camera's alarm rate on its latest day differs from its rate before."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.common.clock import find_latest_day_start, is_plausible_timestamp

_MIN_RATE_RATIO = 3
_MIN_STANDARD_DEVIATIONS = 3
_ALARM_INTERVAL_S = 600  # so that a camera with one endless event counts as drifted


def count_alarms(duration_s: NDArray[Any]) -> NDArray[Any]:
    """Return the alarm count of each event: one, and one more for each full interval."""
    return np.asarray(1 + duration_s // _ALARM_INTERVAL_S)


def compute_alarm_drift(
    start: NDArray[Any], duration_s: NDArray[Any], alarm_counts: NDArray[Any]
) -> dict[str, Any]:
    """Return the drift fields of CameraStatus. Each argument has one value per video."""
    is_plausible = np.array(list(map(is_plausible_timestamp, start.tolist())), bool)
    is_recent = start > find_latest_day_start(start[duration_s > 0].tolist())
    masks = is_plausible & ~is_recent, is_plausible & is_recent
    counts = [float(alarm_counts[mask].sum()) for mask in masks]
    hours = [float(duration_s[mask].sum()) / 3600 for mask in masks]
    earlier_rate, recent_rate = (n / h if h else None for n, h in zip(counts, hours, strict=True))
    has_drifted = False
    if earlier_rate is not None and recent_rate is not None:
        # At a constant rate, the recent count is binomial with the recent fraction of the hours.
        fraction, total_count = hours[1] / sum(hours), sum(counts)
        tolerance = _MIN_STANDARD_DEVIATIONS * math.sqrt(total_count * fraction * (1 - fraction))
        is_significant = abs(counts[1] - total_count * fraction) > tolerance + 1
        low_rate, high_rate = sorted((earlier_rate, recent_rate))
        has_drifted = is_significant and high_rate >= _MIN_RATE_RATIO * low_rate
    return {
        "alarms_per_hour": recent_rate,
        "alarms_per_hour_before": earlier_rate,
        "has_drifted": has_drifted,
    }
