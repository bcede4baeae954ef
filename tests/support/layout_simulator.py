"""Run layout inference night after night as a store does: through JSON, with records."""

import json
from dataclasses import replace
from datetime import UTC, datetime

from pipeline.config.loader import apply_overrides
from pipeline.inventory.record import VideoRecord
from pipeline.layout import infer_layouts
from pipeline.layout.directory_rule import get_directory_camera


def parse_utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()


COPY_TIME = parse_utc("2027-01-08T12:00")  # long after every recording in the tests


class LayoutSimulator:
    def __init__(self, *overrides, old_paths=()):
        """`old_paths` are recorded with the directory rule, and without a stored layout."""
        self.settings = apply_overrides({}, overrides)
        self.manifest = None
        self.records = {
            path: VideoRecord(path, 1, 1, COPY_TIME, camera=get_directory_camera(path))
            for path in old_paths
        }

    def run_inference(self, paths, protected=()):
        """List `paths` (a list, or modification times by path). Return their cameras."""
        listed = paths if isinstance(paths, dict) else dict.fromkeys(paths, COPY_TIME)
        self.layouts = infer_layouts(
            self.manifest, {"default": listed}, self.records.values(), self.settings, protected
        )
        self.manifest = json.loads(json.dumps(self.layouts.to_manifest()))
        for path, modified in listed.items():
            self.records.setdefault(path, VideoRecord(path, 1, 1, modified))
        for path, record in self.records.items():
            camera, start = self.layouts.parse(path, record.first_modified)
            self.records[path] = replace(record, camera=camera, named_start=start)
        return [self.records[path].camera for path in listed]

    def get_start_times(self, paths):
        starts = (self.records[path].named_start for path in paths)
        return [start and datetime.fromtimestamp(start, UTC).strftime("%F %T") for start in starts]
