import numpy as np
import pytest
import torch

from stages.training.loop import fit_network
from stages.training.method import TrainSettings
from stages.training.network import TrainableNetwork

SETTINGS = TrainSettings(steps=20, learning_rate=1, weight_decay=0, warmup_steps=4, patience=5)


class ConstantGradientNetwork(TrainableNetwork):
    """Each AdamW step increases `weight` by the learning rate."""

    def __init__(self):
        super().__init__()
        self.weight, self.weight_history = torch.nn.Parameter(torch.zeros(())), []

    def compute_loss(self, batch):
        self.weight_history.append(self.weight.item())
        return -self.weight


class MemoryCheckpoint:
    data = None

    def read(self):
        return self.data

    def write(self, data):
        self.data = data


def run_loop(network, checkpoint, on_step=lambda step: None, **options):
    return fit_network(
        network, lambda rng: None, SETTINGS, checkpoint=checkpoint, on_step=on_step, **options
    )


def test_loop_warms_up_and_stops_early():
    network = ConstantGradientNetwork()

    def validate(averaged):
        return {"loss": averaged.weight.item()}

    result = run_loop(network, MemoryCheckpoint(), validate=validate, keep_best=True)
    assert np.diff(network.weight_history) == pytest.approx([0.25, 0.5, 0.75, 1, 1], abs=1e-4)
    assert result.step_count == 1


def test_resuming_during_warmup_gives_identical_weights(monkeypatch):
    monkeypatch.setattr("stages.training.loop._SAVE_EVERY_S", 0)
    checkpoint = MemoryCheckpoint()

    def interrupt_at_step_two(step):
        if step == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_loop(ConstantGradientNetwork(), checkpoint, interrupt_at_step_two)
    resumed = run_loop(ConstantGradientNetwork(), checkpoint)
    expected = run_loop(ConstantGradientNetwork(), MemoryCheckpoint())
    assert resumed.resumed_step == 2
    assert torch.equal(resumed.weights["weight"], expected.weights["weight"])
