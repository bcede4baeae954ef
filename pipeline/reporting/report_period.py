"""The dates that latest.html covers, and the state that it was written from.

reports/tables.json
"""

import json
from collections import defaultdict
from dataclasses import asdict, dataclass, field

import pyarrow as pa

from pipeline.tables.reader import ShardVersions
from storage.fs.paths import read_file
from storage.hashing import hash_json
from storage.store.layout import Store

STATE_FILE = "tables.json"


@dataclass(frozen=True)
class ReportState:
    """The inputs of latest.html when it was last written."""

    shards: ShardVersions = field(default_factory=dict)
    dates: list[str] = field(default_factory=list)  # UTC, sorted
    video_digests: dict[str, str] | None = None  # by date; None in the file of an earlier version
    context_digest: str = ""  # of what the page shows besides the tables

    @classmethod
    def read(cls, store: Store) -> "ReportState":
        """Return the stored state; an empty one if the file is missing or corrupt."""
        try:
            saved = json.loads(read_file(store.reports_directory / STATE_FILE))
            digests = saved.get("video_digests"), saved.get("context_digest", "")
            return cls(dict(saved["shards"]), list(saved["dates"]), *digests)
        except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
            return cls()

    def to_json(self) -> str:
        """Return the contents of STATE_FILE."""
        return json.dumps(asdict(self))

    def advance(
        self, shards: ShardVersions, videos: pa.Table, context_digest: str
    ) -> "ReportState":
        """Select the dates with new scores, videos or failures; if none, keep the current ones."""

        def list_rewritten_dates(table: str) -> set[str]:
            earlier = self.shards.get(table, {})
            return {date for date, version in shards[table].items() if version != earlier.get(date)}

        digests = _digest_videos(videos)
        if self.video_digests is None:
            changed = list_rewritten_dates("videos") | (digests.keys() - shards["videos"].keys())
        else:
            changed = {date for date in digests if digests[date] != self.video_digests.get(date)}
        dates = (changed | list_rewritten_dates("scores")) & digests.keys()
        dates = dates or (digests.keys() & self.dates) or set(sorted(digests)[-1:])
        return ReportState(shards, sorted(dates), digests, context_digest)


def _digest_videos(videos: pa.Table) -> dict[str, str]:
    """Return a digest by date. It omits `has_footage`: recorders delete old files every night."""
    rows = defaultdict(list)
    columns = (videos[name].to_pylist() for name in ("shard", "video", "content", "status"))
    for date, *row in zip(*columns, strict=True):
        rows[date].append(row)
    return {date: hash_json(sorted(date_rows)) for date, date_rows in rows.items()}
