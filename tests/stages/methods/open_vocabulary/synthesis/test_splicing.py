import numpy as np

from stages.methods.open_vocabulary.synthesis.splicing import splice_clip


def make_rows(count, value):
    return {"x": np.full(count, value), "time_s": np.zeros(count), "length_s": np.full(count, 2)}


def test_splice_labels_the_clip_and_recomputes_timestamps():
    spliced = splice_clip(make_rows(3, 0), make_rows(2, 1), 1, "flood")
    assert spliced.rows["x"].tolist() == spliced.label_mask.tolist() == [0, 1, 1, 0, 0]
    assert spliced.rows["time_s"].tolist() == [0, 2, 4, 6, 8]
