import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from stages.features.motion.background import _compute_median


@given(st.integers(1, 15), st.integers(0, 99))
def test_exchange_sort_median_matches_numpy(count, seed):
    frames = np.random.default_rng(seed).integers(0, 255, (count, 4, 5), np.uint8)
    assert np.array_equal(_compute_median(list(frames)), np.sort(frames, axis=0)[count // 2])
