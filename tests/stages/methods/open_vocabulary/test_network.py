import numpy as np
import torch

from stages.methods.open_vocabulary.network import apply_temporal_adapter, compute_top_k_weights
from stages.training.network import SnippetWindow, WindowBatch


def test_banded_adapter_matches_full_softmax_and_ignores_padding():
    x, time_s = torch.randn(1, 200, 4), torch.arange(200.0)[None]
    expected = (-(time_s[0, :150, None] - time_s[0, :150]).abs() / 5).softmax(dim=1) @ x[0, :150]
    actual = apply_temporal_adapter(x, time_s, (time_s < 150).float(), 5)[0, :150]
    assert torch.allclose(actual, expected, atol=1e-4)


def test_top_k_selects_a_sixteenth_of_anomalous_and_all_normal_snippets():
    windows = [
        SnippetWindow({}, np.ones(snippet_count, bool), is_anomalous)
        for snippet_count, is_anomalous in ((40, True), (3, True), (4, False))
    ]
    batch = WindowBatch.from_windows(windows, torch.device("cpu"))
    weights = compute_top_k_weights(batch, torch.arange(40.0).expand(3, -1))
    assert [row.nonzero()[:, 0].tolist() for row in weights] == [[38, 39], [2], [0, 1, 2, 3]]
    assert weights.sum(dim=1).tolist() == [1, 1, 1]
