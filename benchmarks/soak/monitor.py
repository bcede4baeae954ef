"""Reads a store while commands write it, and compares its tables with a reference."""

import io
import threading
import time

import pyarrow.parquet as pq

_KEY_COLUMNS = {
    "videos": ("video",),
    "scores": ("video", "scorer", "start_frame"),
    "detections": ("video", "frame", "rule", "x0", "y0", "x1", "y1"),
    "events": ("event_id",),
    "coverage": ("camera", "date"),
    "runs": ("run_id",),
}
_TOLERANCE = 0.01


class StoreMonitor:
    """Polls `tables/` as a concurrent reader would, and counts writes to tables and caches."""

    def __init__(self, filesystem, root):
        self._filesystem, self._root = filesystem, str(root)
        self.errors = []
        self.write_count = 0
        self._modified_times = self._list_modified_times()
        self._stop_event = threading.Event()
        self._threads = [
            threading.Thread(target=self._poll, args=[function], daemon=True)
            for function in (self._count_writes, self._read_keys)
        ]
        for thread in self._threads:
            thread.start()

    def stop(self):
        """Stop polling, and count the last writes."""
        self._stop_event.set()
        for thread in self._threads:
            thread.join()
        self._count_writes()

    def wait_for_writes(self, run, count):
        """Return after `count` more writes, or when `run` ends."""
        target_count = self.write_count + count
        while self.write_count < target_count and not run.has_ended():
            time.sleep(0.005)

    def _poll(self, function):
        while not self._stop_event.is_set():
            start_s = time.process_time()
            try:
                function()
            except Exception as error:
                self.errors.append(f"a concurrent read raised {error!r}")
            self._stop_event.wait(max(0.02, 2 * (time.process_time() - start_s)))

    def _list_modified_times(self):
        return {
            path: info.get("mtime") or info["LastModified"]
            for name in ("cache", "tables")
            for path, info in self._filesystem.find(f"{self._root}/{name}", detail=True).items()
        }

    def _count_writes(self):
        for path, modified_time in self._list_modified_times().items():
            if self._modified_times.get(path) != modified_time:
                self.write_count += 1
                # `media` is written before a video's features, so a retry may rewrite it.
                is_result = "/cache/" in path and "/media/" not in path and ".json" not in path
                if is_result and path in self._modified_times:
                    self.errors.append(f"{path} was computed again")
                self._modified_times[path] = modified_time

    def _read_keys(self):
        read_tables(self._filesystem, self._root, keys_only=True)


def read_tables(filesystem, root, keys_only=False):
    """Return {table: {row key: row}}. A duplicate key raises AssertionError."""
    tables = {}
    for name, key_columns in _KEY_COLUMNS.items():
        rows = []
        for path in filesystem.find(f"{root}/tables/{name}"):
            shard = pq.ParquetFile(io.BytesIO(filesystem.cat_file(path)))
            rows += shard.read(key_columns if keys_only else None).to_pylist()
        tables[name] = {repr([row[column] for column in key_columns]): row for row in rows}
        assert len(tables[name]) == len(rows), f"{name} has a duplicate row"
    return tables


def assert_tables_equal(actual, expected):
    """Compare all but `verdict` and `stamp`: they depend on marks, and the reference has none."""
    for name in _KEY_COLUMNS.keys() - {"runs", "detections"}:
        assert expected[name] and expected[name].keys() == actual[name].keys(), f"{name} differs"
        for key, expected_row in expected[name].items():
            for column in expected_row.keys() - {"verdict", "stamp"}:
                values = actual[name][key][column], expected_row[column]
                assert _are_close(*values), (name, key, column, *values)
    assert expected["detections"].keys() == actual["detections"].keys(), "detections differ"


def _are_close(actual, expected):
    if isinstance(actual, float) and isinstance(expected, float):
        return abs(actual - expected) <= _TOLERANCE or repr(actual) == repr(expected)
    return repr(actual) == repr(expected)
