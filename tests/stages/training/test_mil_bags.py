from contextlib import contextmanager

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stages.training.method import TrainingExample
from stages.training.mil_bags import create_bag_reader, make_bags, select_validation_videos


@st.composite
def draw_example(draw):
    snippet_count = draw(st.integers(1, 50_000))
    start = draw(st.integers(0, snippet_count - 1))
    end = draw(st.integers(start + 1, snippet_count))
    video = str(draw(st.integers(0, 9)))
    return TrainingExample(video, snippet_count, start, end, draw(st.booleans()))


@pytest.mark.slow
@given(st.lists(draw_example(), min_size=1, max_size=6), st.integers(1, 100))
def test_bags_are_bounded_and_cover_labeled_snippets(examples, window_size):
    for example, bags in zip(examples, make_bags(examples, window_size), strict=True):
        assert 1 <= len(bags) <= 32
        labeled_count = min(window_size, example.end_snippet - example.start_snippet)
        for bag in bags:
            assert len(bag.rows) <= window_size
            assert bag.rows.min() >= 0 and bag.rows.max() < example.snippet_count
            assert bag.label_mask.sum() == labeled_count


@given(st.lists(draw_example(), max_size=20), st.floats(0, 0.5), st.integers(0, 99))
def test_validation_split_has_both_classes_on_both_sides(examples, fraction, seed):
    if validation_videos := select_validation_videos(examples, fraction, seed):
        sides_and_classes = {
            (example.video in validation_videos, example.is_anomalous) for example in examples
        }
        assert len(sides_and_classes) == 4


def test_bag_reader_evicts_least_recently_used_bag(monkeypatch):
    monkeypatch.setattr("stages.training.mil_bags._BAG_CACHE_BYTES", 2000)  # two bags
    opened_videos = []

    class RowIndexReader:
        def read(self, snippets):
            return {"row": np.arange(snippets.start, snippets.stop)}

    @contextmanager
    def open_features(video):
        opened_videos.append(video)
        yield RowIndexReader()

    read_bag = create_bag_reader(open_features)
    [bags] = make_bags([TrainingExample("a", 10**6, 0, 10**6, True)], 100)
    for index in (0, 0, 1, 2, 0):
        assert np.array_equal(read_bag(bags[index])["row"], bags[index].rows)
    assert len(opened_videos) == 4
