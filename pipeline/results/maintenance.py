"""The results of the operations that create, fill and maintain a store."""

from typing import Literal

from pipeline.results.base import FileTotals, Result

# "dropped": deleted, since a run can compute it. "reset": a manifest that was rebuilt empty.
RepairOutcome = Literal["repaired", "dropped", "reset", "lost"]


class CorruptFile(Result):
    """A file that failed its integrity check, and what `verify` did about it."""

    path: str
    video: str | None
    outcome: RepairOutcome


class VerifyResult(Result):
    """What `verify` found. `failed_now` counts the files that are lost."""

    checked: int
    damaged: list[CorruptFile]
    failed_now: int


class GarbageCollectionResult(Result):
    """What `gc` deleted or, unless `deleted` is true, would delete."""

    deleted: bool
    files: int
    bytes: int
    by_stage: dict[str, FileTotals]
    kept_without_footage: FileTotals


class ForgetResult(Result):
    """What `forget` deleted or, unless `deleted` is true, would delete."""

    deleted: bool
    videos: int
    examples: list[str]  # the first of `videos`
    files: int
    bytes: int
    marks: int
    reports: int
    not_seen: list[str]  # the reasons why the scan may have missed new files
    baselines_changed: int
    models_trained_on_them: list[str]


class UndoForgetResult(Result):
    """The number of videos that the next run ingests again. `is_done` is false in a dry run."""

    taken_in_again: int
    is_done: bool


class UnpublishResult(Result):
    """The number of videos that lost their rows of `scorer`."""

    scorer: str
    videos: int


class ImportResult(Result):
    """Counts of videos, and the `width` of their features."""

    total: int
    imported: int  # those that were not in the cache
    frames_assumed: int  # those whose frame count was derived from their row count
    width: int


class FeatureExportResult(Result):
    """The output directory of `export`, and counts of videos."""

    folder: str
    exported: int
    without_features: int


class SettingsFile(Result):
    """The path that `init` wrote."""

    settings: str


class DemoArchive(Result):
    """The archive that `demo` wrote, its video count, and the path of its ground truth."""

    archive: str
    videos: int
    truth: str
