"""Content hashes and cache keys."""

import hashlib
import json
import sys
from base64 import b64encode
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

_PART_SIZES_MIB = (5, 8, 16, 50)  # the multipart upload sizes of common clients


def hash_file(path: Path) -> str:
    """Return the content hash of the file at `path`."""
    with path.open("rb") as file:
        return hash_stream(file)


def hash_stream(file: BinaryIO, byte_limit: int = sys.maxsize) -> str:
    """Return the hash of the file's remaining bytes, or of the first `byte_limit` of them."""
    digest = hashlib.sha256()
    while block := file.read(min(1 << 20, byte_limit)):
        digest.update(block)
        byte_limit -= len(block)
    return digest.hexdigest()[:32]


def compute_bucket_checksums(file: BinaryIO) -> list[str]:
    """Return each checksum that S3 or Google Cloud Storage may report for `file`."""
    md5 = partial(hashlib.md5, usedforsecurity=False)
    file_digest = md5()
    digests_by_part_size: dict[int, list[Any]] = {part_mib: [] for part_mib in _PART_SIZES_MIB}
    for block_index, block in enumerate(iter(partial(file.read, 1 << 20), b"")):
        file_digest.update(block)
        for part_mib, digests in digests_by_part_size.items():
            if block_index % part_mib == 0:
                digests.append(md5())
            digests[-1].update(block)
    multipart_etags = [
        f"{md5(b''.join(digest.digest() for digest in digests)).hexdigest()}-{len(digests)}"
        for digests in digests_by_part_size.values()
    ]
    return [file_digest.hexdigest(), b64encode(file_digest.digest()).decode(), *multipart_etags]


def hash_bytes(data: bytes) -> str:
    """Return the content hash of `data`."""
    return hashlib.sha256(data).hexdigest()[:32]


def hash_json(value: object) -> str:
    """Return a hash of the JSON form of `value` that is independent of key order."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
