"""The result of `search`."""

from datetime import datetime

from pipeline.results.base import Result


class SearchHit(Result):
    """A matching segment of one video. Seconds count from the start of that video."""

    video: str
    camera: str
    content: str
    start_s: float
    end_s: float
    peak_s: float
    start_utc: datetime
    end_utc: datetime
    similarity: float


class SearchedFootage(Result):
    """The selected videos that were searched, and the number that could not be."""

    videos: int
    hours: float
    without_embeddings: int


class SearchResult(Result):
    """The best matches of a query."""

    query: str
    moments: list[SearchHit]  # by descending similarity
    searched: SearchedFootage
