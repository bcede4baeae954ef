import numpy as np

from stages.core.regions import apply_median_filter


def test_median_filter_removes_spikes_at_both_ends():
    values = np.zeros(100)
    values[:5] = values[-5:] = values[20:25] = values[50:60] = 1
    assert list(np.flatnonzero(apply_median_filter(values, np.arange(100) / 10, 1.5))) == list(
        range(50, 60)
    )
