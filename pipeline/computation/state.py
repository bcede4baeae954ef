"""The values that pass between the phases that compute and publish."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace

from pipeline.common.deadline import NO_DEADLINE, Deadline
from pipeline.common.progress import Progress
from pipeline.common.timing import Stopwatch
from pipeline.config.context import RunContext
from pipeline.execution.decode_pass import DecodePassSettings
from pipeline.execution.executor import ExecutionOptions, Executor
from pipeline.graph.builder import Graph
from pipeline.inventory.record import VideoRecord
from pipeline.inventory.snapshot import InventorySnapshot
from pipeline.planning.baseline_periods import BaselinePeriods
from pipeline.planning.cache_index import CacheIndex
from pipeline.planning.replacements import FileReplacement
from stages.video.sampling import SamplingSettings


@dataclass(frozen=True)
class Runtime:
    """The services of one command."""

    executor: Executor
    progress: Progress
    deadline: Deadline = NO_DEADLINE
    stopwatch: Stopwatch = field(default_factory=Stopwatch)
    cache_index: CacheIndex = field(default_factory=CacheIndex)

    def get_execution_options(
        self, context: RunContext, sampling: SamplingSettings
    ) -> ExecutionOptions:
        """Return the options for jobs whose steps were bound under `sampling`."""
        run = context.settings.run
        decode_settings = DecodePassSettings(context.store, sampling, run.batch_frames)
        return ExecutionOptions(decode_settings, run, self.progress, self.deadline)


@dataclass(frozen=True)
class ComputeState:
    """The videos that a command works on, and what it has done to them so far."""

    snapshot: InventorySnapshot
    videos: Sequence[str]
    baselines: BaselinePeriods
    graphs: Mapping[str, Graph] = field(default_factory=dict)  # by video
    replacements: Sequence[FileReplacement] = ()
    precision_groups: Mapping[str, str] = field(default_factory=dict)  # by content hash
    failed_earlier: Set[str] = frozenset()  # videos that failed in an earlier run, and not since
    computed_stages: Mapping[str, set[str]] = field(default_factory=dict)  # by content hash
    fit_counts: Counter[str] = field(default_factory=Counter)  # by stage
    decoded_s: Mapping[str, float] = field(default_factory=dict)  # by content hash
    abandoned_hashes: Set[str] = frozenset()  # videos that this command does not try again
    is_out_of_time: bool = False

    @property
    def records(self) -> list[VideoRecord]:
        """The current records of `videos`."""
        return self.get_records(self.videos)

    def get_records(self, videos: Iterable[str]) -> list[VideoRecord]:
        """Return the current records of `videos`."""
        return [self.snapshot.records[video] for video in videos]

    def update_records(self, changed: Iterable[VideoRecord]) -> "ComputeState":
        """Return this state with the `changed` records."""
        return replace(self, snapshot=self.snapshot.update_records(changed))


def create_state(
    context: RunContext, snapshot: InventorySnapshot, records: Sequence[VideoRecord]
) -> ComputeState:
    """Return the state before any work on `records`."""
    scan = snapshot.scan
    # A failure that the tables do not show yet belongs to this run.
    failed_earlier = {
        record.video
        for record in records
        if record.status == "failed"
        and record.video not in scan.added
        and not (record.passing_error and record.video in scan.files)
    }
    videos, baselines = (
        [record.video for record in records],
        context.store.read_manifest().baselines,
    )
    return ComputeState(snapshot, videos, baselines, failed_earlier=failed_earlier)
