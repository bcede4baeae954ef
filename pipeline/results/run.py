"""The results of `run`, `rescore`, `regenerate`, `train` and `plan`."""

from typing import Any, Literal

from pipeline.results.base import OMITTED, FileTotals, Result

BaselineStateName = Literal["too little footage", "provisional", "settled", "chosen", "stand-in"]
_MAX_NAMED_CAMERAS = 10


class VideoCounts(Result):
    """`total` is the sum of the others."""

    total: int
    processed: int
    cached: int
    failed: int


class VideoFailure(Result):
    """A video that failed, and the cause."""

    video: str
    error: str


class BaselineState(Result):
    """A camera's latest baseline."""

    state: BaselineStateName
    videos: int
    minutes: float
    since_utc: str | None


class RunSummary(Result):
    """What a flow did. The integer fields count videos, unless their comment says otherwise."""

    videos: VideoCounts
    computed: dict[str, int]  # files, by stage
    decoded: int
    decoded_s: float
    failed_now: int
    failed_earlier: int
    failures: list[VideoFailure]  # the first of `failed_now`
    partial: int
    outdated: int
    postponed: int
    forgotten: int
    silent_cameras: dict[str, str]  # the time of the last moving frame, by camera
    without_footage: int
    still_being_written: int
    ignored: int  # files that are not videos
    archived: int
    substreams: int
    implausible_starts: int
    unseen_cameras: list[str]  # those with settings and no videos
    baselines: dict[str, BaselineState]
    events: int  # rows of the events table
    tables: str
    seconds_by_stage: dict[str, float]
    run_id: str = ""
    seconds: float = 0
    log: str = ""
    expired: FileTotals | None = OMITTED  # what retention deleted
    report: str | None = OMITTED
    report_error: str | None = OMITTED

    def list_alerts(self) -> list[str]:
        """Return the reasons why this run needs attention, although it finished."""
        alerts = [f"videos failed: {self.failed_now:,}"] if self.failed_now else []
        if self.report_error:
            alerts.append(f"no report was written: {self.report_error}")
        if cameras := list(self.silent_cameras):
            omitted_count = len(cameras) - _MAX_NAMED_CAMERAS
            suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
            alerts.append(f"cameras gone silent: {', '.join(cameras[:_MAX_NAMED_CAMERAS])}{suffix}")
        return alerts


class ExcludedCounts(Result):
    """Labeled videos that training did not use."""

    marked_test: int
    without_features: int


class ConfirmedThreshold(Result):
    """A rule's SCFM threshold, from the detections that were marked true."""

    camera: str
    rule: str
    detections: int
    threshold: float


class TrainingSummary(RunSummary):
    """`model` and `left_out` are set for a trained model, and `confirmed` for `scfm`."""

    model: dict[str, Any] | None = OMITTED
    left_out: ExcludedCounts | None = OMITTED
    confirmed: list[ConfirmedThreshold] | None = OMITTED


class CameraPlan(Result):
    """A camera's selected videos."""

    videos: int
    stale: int
    hours: float
    time_sources: dict[str, int]


class PlanCounts(Result):
    """`outdated` videos need footage that is gone."""

    total: int
    stale: int
    fresh: int
    outdated: int
    failed: int


class StaleStage(Result):
    """The videos for which a stage would run for one reason."""

    stage: str
    reason: str
    videos: int
    examples: list[str]


class DryRun(Result):
    """What a run would do."""

    cameras: dict[str, CameraPlan]
    videos: PlanCounts
    stale: list[StaleStage]
    decode: int
    decode_s: float
    estimated_s: int
    layouts: dict[str, Any]
    archived: int
    substreams: int
    ignored: int
