import pytest

from storage.cache.cache import Cache
from storage.errors import UsageError
from storage.store.layout import Store
from storage.store.manifest import CorruptManifestError


def test_failed_atomic_write_keeps_previous_file(tmp_path):
    store, path = Store(tmp_path), tmp_path / "file"
    path.write_text("old")
    with pytest.raises(RuntimeError), store.atomic_write(path) as temporary_path:
        temporary_path.write_text("partial")
        raise RuntimeError
    assert [file.read_text() for file in tmp_path.rglob("*") if file.is_file()] == ["old"]


@pytest.mark.parametrize("subdirectory", ["tables", "cache/pip/wheels"])
def test_open_rejects_unrelated_directory(tmp_path, subdirectory):
    (tmp_path / subdirectory).mkdir(parents=True)
    with pytest.raises(UsageError, match="not a nightsift store"):
        Store.open(tmp_path, must_exist=False)


def test_open_rejects_newer_format(tmp_path):
    Store(tmp_path).update_manifest(format=99)
    with pytest.raises(UsageError, match="upgrade nightsift"):
        Store.open(tmp_path, must_exist=True)


def test_open_detects_missing_manifest_from_any_cache(tmp_path):
    Cache(Store(tmp_path), "stage", {}, ".h5").write_recipe()
    with pytest.raises(CorruptManifestError):
        Store.open(tmp_path, must_exist=False)
