import numpy as np

from stages.methods.open_vocabulary.features import FrameFeatures

EMBEDDINGS = {
    "frame": np.random.default_rng(0).normal(size=(9, 5)),
    "frame_count": np.array([4, 4, 1]),
    "start_s": np.arange(3.0),
    "end_s": np.arange(3.0),
}


def test_features_do_not_depend_on_slice_start():
    features = FrameFeatures(EMBEDDINGS, np.eye(5))
    all_rows, last_row = features.read(slice(None)), features.read(slice(2, 3))
    assert all(np.allclose(all_rows[name][2:], last_row[name]) for name in all_rows)


def test_change_is_finite_for_single_frame_video():
    embeddings = EMBEDDINGS | {"frame": EMBEDDINGS["frame"][:1], "frame_count": np.array([1])}
    assert np.isfinite(FrameFeatures(embeddings, np.eye(5)).read(slice(0, 1))["change"]).all()
