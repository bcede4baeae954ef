import json

import h5py
import numpy as np

from storage.cache.cache import ArrayWriter, Cache
from storage.store.layout import Store


def test_array_writer_commits_atomically_with_provenance(tmp_path):
    cache = Cache(Store(tmp_path), "stage", {"stage.size": 3}, ".h5")
    values = np.random.default_rng(0).random((3000, 256))
    writer = ArrayWriter(cache, "abc")
    for block in np.split(values, 300):
        writer.append({"x": block})
    assert cache.list_content_hashes() == set()
    writer.commit()
    assert cache.list_content_hashes() == {"abc"}
    with h5py.File(cache.get_path("abc")) as file:
        assert np.array_equal(file["x"], values)
        provenance = json.loads(file.attrs["nightsift"])
    assert (provenance["format"], provenance["recipe"]) == (3, {"stage.size": 3})
    assert "torch" in provenance["libraries"]
