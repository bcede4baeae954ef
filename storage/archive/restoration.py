"""Which S3 objects of an archive storage class have a readable, restored copy."""

from pathlib import Path
from typing import Any

from storage.fs.paths import translate_remote_errors


def list_restored_keys(root: Path) -> set[str]:
    """Return the restored objects below `root`, as `bucket/key`.

    A restored object keeps its storage class, and s3fs does not request the restore status.
    """
    restored_keys: set[str] = set()
    with translate_remote_errors(root) as remote:
        filesystem: Any = remote.fs
        bucket, _, prefix = f"{remote.path.rstrip('/')}/".partition("/")
        request = {
            "Bucket": bucket,
            "Prefix": prefix,
            "OptionalObjectAttributes": ["RestoreStatus"],
        }
        while True:
            page = filesystem.call_s3("list_objects_v2", **request)
            restored_keys.update(
                f"{bucket}/{item['Key']}"
                for item in page.get("Contents", ())
                if "RestoreExpiryDate" in item.get("RestoreStatus", ())
            )
            if not page.get("IsTruncated"):
                return restored_keys
            request["ContinuationToken"] = page["NextContinuationToken"]
