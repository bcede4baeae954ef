"""S3 archive storage classes, against a server that implements only ListObjectsV2."""

import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest
import s3fs

from storage.archive.listing import list_archive
from storage.fs.paths import resolve_path

RESTORING = "<IsRestoreInProgress>true</IsRestoreInProgress>"
RESTORED = (
    "<IsRestoreInProgress>false</IsRestoreInProgress>"
    "<RestoreExpiryDate>2036-01-01T00:00:00Z</RestoreExpiryDate>"
)
OBJECTS = [
    ("gate/deep.mp4", "DEEP_ARCHIVE", ""),
    ("gate/glacier.mp4", "GLACIER", ""),
    ("gate/instant.mp4", "GLACIER_IR", ""),
    ("gate/notes.txt", "GLACIER", ""),
    ("gate/restored.mp4", "GLACIER", RESTORED),
    ("gate/restoring.mp4", "GLACIER", RESTORING),
    ("gate/standard.mp4", "STANDARD", ""),
    ("images/1.jpg", "GLACIER", ""),
    ("images/2.jpg", "STANDARD", ""),
    ("images/3.jpg", "STANDARD", ""),
    ("porch/1.m4s", "STANDARD", ""),
    ("porch/init.mp4", "GLACIER", ""),
]
PAGE_SIZE = 4


class ListObjectsHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        start = int(parse_qs(urlsplit(self.path).query).get("continuation-token", [0])[0])
        end = start + PAGE_SIZE
        includes_status = self.headers["x-amz-optional-object-attributes"] == "RestoreStatus"
        body = f"<ListBucketResult><IsTruncated>{str(end < len(OBJECTS)).lower()}</IsTruncated>"
        if end < len(OBJECTS):
            body += f"<NextContinuationToken>{end}</NextContinuationToken>"
        for key, storage_class, status in OBJECTS[start:end]:
            body += f"<Contents><Key>archive/{key}</Key><Size>9</Size>"
            if status and includes_status:
                body += f"<RestoreStatus>{status}</RestoreStatus>"
            body += f"<StorageClass>{storage_class}</StorageClass></Contents>"
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"{body}</ListBucketResult>".encode())


@pytest.fixture
def archive_url(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), ListObjectsHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "test")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "test")
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        monkeypatch.setenv("AWS_CONFIG_FILE", os.devnull)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        s3fs.S3FileSystem.clear_instance_cache()
        yield "s3://storage-classes/archive"
        s3fs.S3FileSystem.clear_instance_cache()
        server.shutdown()


@pytest.mark.slow
def test_archived_objects_are_listed_separately_unless_restored(archive_url, tmp_path):
    listing = list_archive(resolve_path(archive_url), 25, tmp_path, tmp_path)
    assert set(listing.files) == {"gate/instant.mp4", "gate/restored.mp4", "gate/standard.mp4"}
    assert listing.unrestored_paths == {
        "gate/deep.mp4",
        "gate/glacier.mp4",
        "gate/restoring.mp4",
        "images",
        "porch/1.m4s",
    }
    assert listing.ignored_count == 2
