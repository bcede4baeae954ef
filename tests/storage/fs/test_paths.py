"""A listing that fails is an error, and never an empty directory."""

import errno

import pytest
from fsspec.implementations.memory import MemoryFileSystem
from s3fs import S3FileSystem

from pipeline.labels.marks import MarkStore
from storage.cache.cache import list_cache_directories
from storage.fs.paths import list_files, resolve_path
from storage.models import ModelRepository
from storage.store.layout import Store


def raise_unavailable(*arguments, **options):
    raise OSError(errno.EBUSY, "Service Unavailable")


@pytest.fixture
def store(s3):
    store = Store.open(f"{s3.url}/store", must_exist=False)
    with store.acquire_lock(pytest.fail):
        ModelRepository(store).add_model("m", b"first", {})
    return store


@pytest.mark.slow
@pytest.mark.parametrize(
    "read",
    [
        list_cache_directories,
        MarkStore,
        lambda store: ModelRepository(store).list_names(),
        lambda store: ModelRepository(store).add_model("m", b"second", {}),
    ],
)
def test_failed_bucket_listing_raises(store, monkeypatch, read):
    monkeypatch.setattr(S3FileSystem, "_iterdir", raise_unavailable)
    with pytest.raises(OSError, match="Service Unavailable"):
        read(store)


@pytest.mark.slow
def test_add_model_does_not_overwrite_version_missing_from_listing(store, monkeypatch):
    monkeypatch.setattr("storage.models.list_directories", lambda directory: [])
    with pytest.raises(FileExistsError):
        ModelRepository(store).add_model("m", b"second", {})
    assert ModelRepository(store).find_model("m@1").weights_path.read_bytes() == b"first"


def test_failed_file_server_listing_raises(monkeypatch):
    monkeypatch.setattr(MemoryFileSystem, "ls", raise_unavailable)
    with pytest.raises(OSError, match="Service Unavailable"):
        list_files(resolve_path("memory://archive"))
