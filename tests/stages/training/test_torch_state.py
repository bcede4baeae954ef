import pytest
import torch

from stages.core.device import Hardware
from stages.training.torch_state import preserve_torch_state, seed_generators


@pytest.fixture
def caller_thread_count():
    original_count = torch.get_num_threads()
    torch.set_num_threads(3)
    yield 3
    torch.set_num_threads(original_count)


def test_thread_count_and_rng_state_are_restored_after_interrupt(caller_thread_count):
    expected_rng_state = torch.get_rng_state()
    with pytest.raises(KeyboardInterrupt), preserve_torch_state(Hardware("cpu")):
        torch.set_num_threads(2)
        seed_generators(1, torch.device("cpu"))
        torch.rand(1)
        raise KeyboardInterrupt
    assert torch.get_num_threads() == caller_thread_count
    assert torch.equal(torch.get_rng_state(), expected_rng_state)
