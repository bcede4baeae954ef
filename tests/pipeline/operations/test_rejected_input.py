"""Input that `import` and `train` must not accept."""

import shutil

import numpy as np
import pytest

from pipeline.common.progress import Progress
from pipeline.operations.import_features import FeatureTiming, import_features
from pipeline.operations.train import TrainingOptions
from storage.errors import UsageError


def test_import_skips_forgotten_features(text_project):
    def import_archive():
        return import_features(
            text_project.get_context(),
            text_project.archive,
            None,
            FeatureTiming(30, 16),
            Progress(),
        )

    for index, name in enumerate("ab"):
        np.save(text_project.archive / f"{name}.npy", np.full((8, 16), index + 1, np.float32))
    import_archive()
    text_project.forget(match=["a"])
    shutil.copy(text_project.archive / "a.npy", text_project.archive / "copy.npy")
    assert import_archive().total == len(text_project.files("cache/embeddings/*/*.h5")) == 1


def test_labels_url_with_credentials_is_rejected(text_project):
    with pytest.raises(UsageError, match="no password"):
        TrainingOptions("dual-consistency", "s3://me:hush@bucket/labels.csv").validate_request(
            text_project.get_context()
        )
