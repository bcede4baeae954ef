import shutil

import pytest
from s3_server import S3Server


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    if not shutil.which("weed"):
        pytest.skip("needs SeaweedFS: put its `weed` on PATH")
    with S3Server(tmp_path_factory.mktemp("s3")) as server:
        yield server, server.create_bucket()


@pytest.fixture
def s3(s3_server, monkeypatch, tmp_path):
    """Return the server, whose `url` is a prefix that is unique to this test."""
    server, bucket = s3_server
    for name, value in server.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "machine"))
    server.url = f"{bucket}/{tmp_path.name}"
    server.downloads.clear()
    return server
