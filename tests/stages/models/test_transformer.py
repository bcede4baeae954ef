"""Loading transformers models."""

from transformers.utils import logging

from stages.models.transformer import load_pretrained


def test_loading_prints_no_progress_bar_and_leaves_no_hook(tiny_clip, capsys, monkeypatch):
    monkeypatch.setattr(logging, "_tqdm_active", True)
    capsys.readouterr()
    load_pretrained(tiny_clip)
    assert capsys.readouterr().err == ""
    assert logging.set_tqdm_hook(None) is None
