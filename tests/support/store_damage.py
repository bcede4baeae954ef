"""Corrupts a store's files, and tracks which of them are still corrupt."""

# Kind -> its glob in the store.
FILE_PATTERNS = {
    "manifest": "nightsift-store*.json",
    "inventory": "inventory*.parquet",
    "events shard": "tables/events/*.parquet",
    "videos shard": "tables/videos/*.parquet",
    "other shard": "tables/[!ev]*/*.parquet",
    "features": "cache/*/*/*.h5",
    "cached table": "cache/*/*/*.parquet",
    "recipe": "cache/*/*/recipe.json",
    "marks": "marks/**/*.json",
}
CORRUPTION_METHODS = ["truncate", "corrupt", "delete"]
_CORRUPT_BYTE_COUNT = 64


def _read_if_exists(path):
    return path.read_bytes() if path.exists() else None


class CorruptionInjector:
    """`path in injector` holds from `corrupt_file` until the file is rewritten."""

    def __init__(self):
        self._method_and_data_by_path = {}

    def __contains__(self, path):
        return path in self._method_and_data_by_path

    def __iter__(self):
        return iter(self._method_and_data_by_path)

    def corrupt_file(self, path, method):
        data = path.read_bytes()
        if method == "delete":
            path.unlink()
        elif method == "truncate":
            path.write_bytes(data[: len(data) // 2])
        else:
            offset = len(data) // 8  # in a Parquet file, before the footer
            end = offset + _CORRUPT_BYTE_COUNT
            path.write_bytes(data[:offset] + b"\xff" * _CORRUPT_BYTE_COUNT + data[end:])
        self._method_and_data_by_path[path] = method, _read_if_exists(path)

    def get_method(self, path):
        return self._method_and_data_by_path[path][0]

    def discard(self, path):
        del self._method_and_data_by_path[path]

    def discard_rewritten(self):
        for path, (_, corrupt_data) in list(self._method_and_data_by_path.items()):
            if _read_if_exists(path) not in (None, corrupt_data):
                self.discard(path)
