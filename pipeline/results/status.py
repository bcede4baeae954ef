"""The result of `status`."""

from datetime import datetime
from typing import Any

from pipeline.results.base import FileTotals, Result


class VideoStatusCounts(Result):
    """The selected videos by status. `without_footage` overlaps the statuses."""

    total: int
    ok: int
    partial: int
    failed: int
    without_footage: int


class CameraStatus(Result):
    """A camera's selected footage, and its alarm rate on the latest day and before it."""

    videos: int
    hours: float
    latest_utc: datetime
    events: int
    alarms_per_hour: float | None
    alarms_per_hour_before: float | None
    has_drifted: bool
    baseline: dict[str, Any] | None  # a BaselineState, as the latest run stored it


class CacheUsage(FileTotals):
    """The cache files of one stage."""

    recipes: int
    is_estimate: bool  # `bytes` is extrapolated from a sample


class MarkCounts(Result):
    """The store's marks, regardless of the selection."""

    total: int
    without_footage: int
    orphaned: int  # on no video of the store


class StoreStatus(Result):
    """What a store holds."""

    store: str
    archives: dict[str, str]  # locations, by source
    videos: VideoStatusCounts
    events: int
    cameras: dict[str, CameraStatus]
    caches: dict[str, CacheUsage]  # by stage
    implausible_starts: int
    marks: MarkCounts
    runs: list[dict[str, Any]]  # the latest rows of the runs table
    problems: list[dict[str, Any]]  # the video, status and error of the latest ones
