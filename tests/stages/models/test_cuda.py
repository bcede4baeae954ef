"""Tests that require a GPU. The other tests also use one if it is available."""

import numpy as np
import pytest
import torch

from stages.core.device import Hardware, run_with_oom_backoff
from stages.models.owlvit import OwlVit

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def test_owlvit_on_gpu_matches_cpu(tiny_owlvit):
    rgb = np.random.default_rng(0).integers(0, 256, (3, 32, 48, 3), np.uint8)
    cpu_cells, gpu_cells = (
        OwlVit(tiny_owlvit, 40, 12, hardware).predict_cells(rgb)
        for hardware in (Hardware("cpu", "float32"), Hardware("cuda"))
    )
    assert gpu_cells.embedding.is_cuda
    assert (cpu_cells.embedding * gpu_cells.embedding.cpu()).sum(-1).min() > 0.99
    assert (cpu_cells.box - gpu_cells.box.cpu()).abs().mean() < 0.01


def test_oom_backoff_splits_batch_that_exceeds_gpu_memory():
    total_bytes = torch.cuda.get_device_properties(0).total_memory

    def allocate(batch):
        torch.empty(1 if len(batch) <= 2 else 2 * total_bytes, dtype=torch.uint8, device="cuda")
        return [(item, len(batch)) for item in batch]

    assert run_with_oom_backoff(allocate, range(8)) == [(item, 2) for item in range(8)]
