import pytest
import torch

from stages.core.device import run_with_oom_backoff


def test_oom_backoff_halves_batch_until_it_fits():
    batch_sizes = []

    def double_items(batch, max_size=2):
        if len(batch) > max_size:
            raise torch.OutOfMemoryError
        batch_sizes.append(len(batch))
        return [2 * item for item in batch]

    assert run_with_oom_backoff(double_items, range(7)) == [0, 2, 4, 6, 8, 10, 12]
    assert batch_sizes == [1, 2, 2, 2]
    with pytest.raises(torch.OutOfMemoryError):
        run_with_oom_backoff(lambda batch: double_items(batch, max_size=0), range(7))
