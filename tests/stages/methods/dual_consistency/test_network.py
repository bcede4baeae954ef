import numpy as np
import pytest
import torch

from stages.methods.dual_consistency.network import (
    DualConsistencyNetwork,
    compute_center_loss,
    compute_top_k_loss,
)
from stages.methods.dual_consistency.settings import DualConsistencySettings
from stages.training.network import SnippetWindow, WindowBatch

CPU = torch.device("cpu")
SHAPES = {"snippet": [6], "targets": [3, 5], "log_z": [3]}


def make_window(snippet_count, is_anomalous=False, label_mask=None):
    rng = np.random.default_rng(snippet_count)
    rows = {name: rng.normal(size=(snippet_count, *shape)) for name, shape in SHAPES.items()}
    return SnippetWindow(rows, np.array(label_mask or [True] * snippet_count, bool), is_anomalous)


def test_losses_match_their_formulas():
    windows = [make_window(6, True, [0, 1, 1, 1, 1, 1]), make_window(3)]
    batch = WindowBatch.from_windows(windows, CPU)
    scores = torch.tensor([[0.99, 0.9, 0.1, 0.8, 0.2, 0.3], [0.2, 0.4, 0.3, 0.99, 0.99, 0.99]])
    top_k_loss = compute_top_k_loss(batch, scores.logit(), 0.25).item()
    center_loss = compute_center_loss(batch, scores.logit()).item()
    expected_top_k_loss = (-(np.log(0.9) + np.log(0.8)) / 2 - np.log(1 - 0.4)) / 2
    assert top_k_loss == pytest.approx(expected_top_k_loss, rel=1e-5)
    assert center_loss == pytest.approx(np.var([0.2, 0.4, 0.3]), rel=1e-5)


@pytest.mark.parametrize("fusion", ["cdam", "concat", "snippet"])
def test_logits_ignore_padding_and_all_parameters_get_gradients(fusion):
    torch.manual_seed(0)
    settings = DualConsistencySettings(fusion=fusion, width=16)
    network = DualConsistencyNetwork(settings, SHAPES).eval()
    batch = WindowBatch.from_windows([make_window(4), make_window(9, True)], CPU)
    unpadded_logits = network(WindowBatch.from_windows([make_window(4)], CPU))[0]
    assert torch.allclose(network(batch)[0, :4], unpadded_logits, atol=1e-5)
    network.compute_loss(batch).backward()
    assert all(weight.grad.abs().max() > 0 for weight in network.parameters())
    if fusion == "cdam":
        query_rows = slice(0, 16)  # without the zero key, these would get no gradient
        assert network.cdam.to_snippet.in_proj_weight.grad[query_rows].abs().max() > 1e-6
