"""The jobs that are sent to workers, and their results."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from pipeline.graph.builder import Step
from stages.core.types import VideoMetadata
from storage.archive.file import ArchiveFile

# Costs are in seconds of footage to decode, the unit of batch sizes and of progress.
_JOB_COST_S = 0.1
_TABLE_STAGE_COST_PER_S = 0.001
_BATCH_COST_BOUNDS_S = (120, 1800)
_MAX_BATCH_JOBS = 500


@dataclass(frozen=True)
class Job:
    """The steps to run on one content hash, which several files may share."""

    content: str
    steps: tuple[Step, ...]
    forced_keys: frozenset[str]  # keys of steps to run although their cache file is readable
    video_file: ArchiveFile | None  # set if it must be decoded
    duration_s: float

    @property
    def cost(self) -> float:
        """The estimated cost, in seconds of footage to decode."""
        return _JOB_COST_S + self.duration_s * (1 if self.video_file else _TABLE_STAGE_COST_PER_S)

    def merge(self, other: "Job") -> "Job":
        """Return a job with the steps of both jobs."""
        steps = tuple({step.key: step for step in (*self.steps, *other.steps)}.values())
        video_file = self.video_file or other.video_file
        return replace(
            self,
            steps=steps,
            forced_keys=self.forced_keys | other.forced_keys,
            video_file=video_file,
        )


@dataclass
class JobResult:
    """The outcome of one job."""

    content: str
    media: VideoMetadata | None = None
    transient_error: str | None = None
    is_incomplete: bool = False  # the file changed during decoding, so no output was kept
    corrupt_path: Path | None = None  # a required cache file that is unreadable
    seconds_by_stage: dict[str, float] = field(default_factory=dict)

    @property
    def is_successful(self) -> bool:
        """Whether all of the job's outputs were written."""
        has_failed = self.media is not None and self.media.status == "failed"
        return not (has_failed or self.transient_error or self.is_incomplete or self.corrupt_path)


def batch_jobs(jobs: Sequence[Job], workers: int, decoder_count: int = 1) -> list[list[Job]]:
    """Return batches large enough to share model calls, and small enough to balance the workers.

    A batch has at least `decoder_count` jobs, if there are that many for every worker.
    """
    min_size = min(decoder_count, len(jobs) // workers)
    min_cost, max_cost = _BATCH_COST_BOUNDS_S
    target_cost = min(max(sum(job.cost for job in jobs) / (4 * workers), min_cost), max_cost)
    batches: list[list[Job]] = []
    cost = 0.0
    for job in jobs:
        size = len(batches[-1]) if batches else _MAX_BATCH_JOBS
        if (cost >= target_cost and size >= min_size) or size == _MAX_BATCH_JOBS:
            batches.append([])
            cost = 0
        batches[-1].append(job)
        cost += job.cost
    return batches
