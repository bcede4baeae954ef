import numpy as np

from stages.core.math import l2_normalize
from stages.retrieval.quantization import QuantizedEmbeddings


def test_quantization_preserves_small_differences_of_static_scene():
    random = np.random.default_rng(0)
    vectors = random.normal(size=64) + 0.02 * random.normal(size=(300, 64))
    vectors, times = l2_normalize(vectors).astype("f4"), np.arange(300.0)
    stored = {"frame": vectors, "frame_count": np.ones(300, int), "start_s": times, "end_s": times}
    query = l2_normalize(random.normal(size=64)).astype("f4")
    expected = vectors @ query
    actual = QuantizedEmbeddings.from_embeddings(stored).compute_similarity(query)
    assert np.abs(actual - expected).max() < expected.std() / 30
