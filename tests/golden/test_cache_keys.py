"""A changed key invalidates that stage's cache in every store, and footage may be gone by then."""

import pytest
from cache_keys import compute_default_cache_keys

BASELINE_HASHES = ("a" * 32, "b" * 32)


def test_default_stages_keep_their_cache_keys(tmp_path):
    extra_stages = ["extra_cells", "crops", "frames"]
    assert compute_default_cache_keys(tmp_path, "combined", extra_stages, BASELINE_HASHES) == {
        "media": "7cb80f2784255017",
        "embeddings": "212419929e0de4fc",
        "cells": "65b3e5be5278aaf7",
        "extra_cells": "80e9d87462dcea61",
        "crops": "59d9c205b050fab9",
        "frames": "9ae8cc5999d33932",
        "motion": "99046f6b65e74145",
        "detections": "7eae5af705d3a4b1",
        "thresholds": "68831a1c6181b527",
        "usual_motion": "e17c2561d521dec9",
        "scene": "a9b1d79f9be9ea32",
        "rules": "54924fe2d8f52b02",
        "text": "05fdf7a515881a70",
        "calibration": "58d207f093e7a82c",
        "combined": "5b90df9dc53dc0bf",
        "events": "5cffd8283880ceaa",
    }


@pytest.mark.parametrize(
    ("scorer", "expected_key"),
    [("scene", "e286143c55b63d15"), ("rules", "33c53dd9c6d32e5f"), ("text", "a7b3645b7ee69cf3")],
)
def test_events_of_other_scorers_keep_their_cache_keys(tmp_path, scorer, expected_key):
    keys = compute_default_cache_keys(tmp_path, scorer, [], BASELINE_HASHES)
    assert keys["events"] == expected_key
