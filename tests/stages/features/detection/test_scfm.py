import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stages.features.detection.scfm import select_targets


@given(
    st.lists(st.integers(1, 6), min_size=1), st.integers(1, 4), st.integers(1, 5), st.integers(0)
)
def test_select_targets_returns_best_rule_of_best_frames(counts, rules, target_count, seed):
    random = np.random.default_rng(seed)
    confidence, thresholds = random.random((sum(counts), rules)), random.uniform(0.1, 1, rules)
    offsets = np.cumsum([0, *counts])
    for snippet, (rows, rule_indices, z) in enumerate(
        zip(*select_targets(confidence, thresholds, offsets, target_count), strict=True)
    ):
        snippet_z = (confidence / thresholds)[offsets[snippet] : offsets[snippet + 1]]
        assert z == pytest.approx(np.resize(np.sort(snippet_z.max(axis=1))[::-1], target_count))
        assert z == pytest.approx(confidence[rows, rule_indices] / thresholds[rule_indices])
