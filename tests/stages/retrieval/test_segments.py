import numpy as np

from stages.retrieval.segments import find_match_segments


def test_noisy_plateau_is_one_segment():
    similarity = np.random.default_rng(0).normal(0.2, 0.005, 3000)
    similarity[500:1200] += 0.1
    similarity[2000:2003] += 0.07
    segments = find_match_segments(similarity, np.arange(3000) * 1.6)
    assert [(s.first_row, s.last_row) for s in (next(segments), next(segments))] == [
        (500, 1199),
        (2000, 2002),
    ]
