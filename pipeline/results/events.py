"""The results of `events`, `report`, `review` and `export --events`."""

from typing import Any

from pipeline.results.base import Result


class ScorerChoice(Result):
    """The scorers whose events a result covers, and those that it omits."""

    scorers: list[str]
    other_scorers: list[str]
    videos_of_other_scorers: int  # selected videos that only `other_scorers` have scored


class EventList(ScorerChoice):
    """The highest-scoring events."""

    total: int  # before the limit
    events: list[dict[str, Any]]  # rows of the events table


class ReportResult(ScorerChoice):
    """The path of a written report, and the counts that it covers."""

    report: str
    videos: int
    events: int


class EventExport(ScorerChoice):
    """The files that were exported."""

    folder: str
    table: str  # the name of the CSV or JSON file
    events: int
    clips: int
    without_footage: int  # events that got no clip


class ReviewResult(Result):
    """A finished review session."""

    url: str
    marked: int  # verdicts that were set or withdrawn
    is_published: bool  # False if a run held the store's lock; that run publishes the verdicts
