from hypothesis import given
from hypothesis import strategies as st

from stages.core.types import sample_uniform_indices


@given(st.integers(1, 200), st.integers(1, 200))
def test_uniform_indices_use_every_frame_before_repeating(available, count):
    indices = sample_uniform_indices(available, count)
    assert len(indices) == count
    assert len(set(indices)) == min(available, count)
    assert list(indices) == sorted(indices)
    assert indices[0] >= 0 and indices[-1] < available
