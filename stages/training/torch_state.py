"""Torch's process-wide state, which training changes and must restore for its caller."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from stages.core.device import Hardware


@contextmanager
def preserve_torch_state(hardware: Hardware) -> Iterator[None]:
    """On exit, restore the thread count and the RNG state of the CPU and of `hardware`'s GPU."""
    thread_count = torch.get_num_threads()
    try:
        device = hardware.get_torch_device()
        with torch.random.fork_rng([device] if device.type == "cuda" else [], device_type="cuda"):
            yield
    finally:
        torch.set_num_threads(thread_count)


def seed_generators(seed: int, device: torch.device) -> None:
    """Seed the RNGs of the CPU and `device`. `torch.manual_seed` would seed every GPU's."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)
