import numpy as np
import pytest

from pipeline.operations.read_features import load_features
from storage.errors import NightsiftError, UsageError


def test_every_cached_stage_has_arrays_and_spans(project):
    project.add("gate/a.mp4", frames=48)
    project.run()
    for stage in ("embeddings", "cells", "motion", "detections", "text"):
        arrays = load_features(project.get_context(), stage, "a")
        assert all(isinstance(array, np.ndarray) for array in arrays.values())
        assert (arrays["start_s"][0], arrays["end_s"][-1]) == pytest.approx((0, 4.8))
    scores = [row["score"] for row in project.table("scores", scorer="text")]
    assert arrays["score"].tolist() == pytest.approx(scores)


@pytest.mark.parametrize(
    ("stage", "video", "message"),
    [
        ("embedings", "gate/a.mp4", "Did you mean 'embeddings'"),
        ("events", "gate/a.mp4", "is not one of"),
        ("embeddings", "gate/b.mp4", "has no video 'gate/b.mp4'"),
        ("embeddings", "a.mp4", "give its full path"),
        ("motion", "gate/a.mp4", "no cached output of the stage 'motion'"),
    ],
)
def test_invalid_stage_or_video_is_rejected(text_project, stage, video, message):
    text_project.add("gate/a.mp4", "yard/a.mp4")
    text_project.run()
    with pytest.raises(UsageError, match=message):
        load_features(text_project.get_context(), stage, video)


def test_corrupt_file_is_reported(text_project):
    text_project.add("gate/a.mp4")
    text_project.run()
    [path] = text_project.files("cache/embeddings/*/*.h5")
    path.write_bytes(b"truncated")
    with pytest.raises(NightsiftError, match="`nightsift verify` rebuilds it"):
        load_features(text_project.get_context(), "embeddings", "gate/a.mp4")
