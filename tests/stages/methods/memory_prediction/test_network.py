import numpy as np
import pytest
import torch

from pipeline.config.loader import apply_overrides
from stages.methods.memory_prediction.network import MemoryModule, MemoryPredictionNetwork
from stages.methods.memory_prediction.settings import MemoryPredictionSettings


def test_memory_returns_a_sparse_mean_of_its_items():
    memory = MemoryModule(3, 3)
    memory.items.data = torch.eye(3)
    output, entropy = memory(torch.tensor([[2.0, 2.0, 0.0]]))
    assert output[0].tolist() == pytest.approx([0.5, 0.5, 0])
    assert entropy.item() == pytest.approx(np.log(2))


def test_all_weights_get_gradients_and_the_critic_only_from_its_loss():
    torch.manual_seed(0)
    network = MemoryPredictionNetwork(
        MemoryPredictionSettings(channels=4), [1, 32, 32], torch.float32
    )
    windows = torch.rand(2, 5, 1, 32, 32)
    network.compute_loss(windows).backward()
    assert all(weight.grad.abs().max() > 0 for weight in network.parameters())
    real, fake = network.critic(windows[:, -1]), network.critic(network(windows)[0].detach())
    critic_loss = ((real - 1) ** 2).mean() / 2 + (fake**2).mean() / 2
    weight = network.critic[0].weight
    assert torch.allclose(weight.grad, torch.autograd.grad(critic_loss, weight)[0], atol=1e-6)


def test_paper_preset_builds_the_full_size_network():
    settings = apply_overrides({}, ["memory_prediction.preset=paper", "frames.colour=false"])
    assert (settings.frames.width, settings.frames.fps, settings.frames.colour) == (256, 0, False)
    network = MemoryPredictionNetwork(settings.memory_prediction, [1, 32, 32], torch.float32)
    shapes = [tuple(memory.items.shape) for memory in network.predictor.memories[1:]]
    assert shapes == [(2000, 128), (2000, 256), (2000, 512)]
    assert network(torch.rand(1, 5, 1, 32, 32))[0].shape == (1, 1, 32, 32)
