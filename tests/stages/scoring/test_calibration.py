import numpy as np
import pytest

from stages.scoring.calibration import compute_block_maxima, fit_tail


@pytest.mark.parametrize("anomaly_fraction", [0, 0.005])
@pytest.mark.parametrize("target_rate", [1, 10])
def test_false_alarm_rate_on_held_out_data_is_near_target(anomaly_fraction, target_rate):
    def sample_block_maxima(count, seed):
        start_s = np.arange(0, count * 3600, 1.0)
        return compute_block_maxima(
            start_s, np.random.default_rng(seed).gamma(3, size=len(start_s))
        )

    baseline = sample_block_maxima(2, seed=0)
    baseline[: round(anomaly_fraction * len(baseline))] = 1000
    neg_log_rates = fit_tail(baseline, 2, (0.01, 100)).compute_neg_log_rate(
        sample_block_maxima(200, seed=1)
    )
    assert target_rate / 3 < (neg_log_rates >= -np.log(target_rate)).sum() / 200 < target_rate * 2
