"""The queries of the review pages: a store's events, sorted in memory, and their verdicts."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from functools import lru_cache, partial
from typing import Any
from urllib.parse import urlencode
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pipeline.common.formatting import format_count
from pipeline.config.context import RunContext
from pipeline.config.selection import Selection, Selector
from pipeline.graph.model_registry import find_model
from pipeline.labels.marks import EventRow, MarkStore, Verdict
from pipeline.reporting.cards import build_card
from pipeline.reporting.overview import summarize_footage, summarize_runs
from pipeline.reporting.thumbnails import ThumbnailStore
from pipeline.reporting.video_states import list_video_states
from pipeline.results.search import SearchHit
from pipeline.tables.reader import (
    EVENT_SORT_KEYS,
    VERDICTS,
    TableReader,
    match_scorers,
    match_values,
    to_epoch_seconds,
)
from pipeline.tables.schemas import get_events_table
from storage.hashing import hash_json

EVENTS_PER_PAGE = 24


@dataclass(frozen=True)
class ReviewFilters:
    """The page's query parameters. An empty one matches anything, or the default scorers."""

    text: str = ""
    like: str = ""  # an event_id to search by
    camera: str = ""
    scorer: str = ""
    label: str = ""
    verdict: str = ""
    since: str = ""
    until: str = ""
    first: int = 0  # an index into all events, so that marking some does not shift the pages

    @property
    def is_search(self) -> bool:
        """Whether the page shows search hits instead of events."""
        return bool(self.text.strip() or self.like)

    def make_url(self, first_index: int, token: str) -> str:
        """Return the URL of the page with these filters that starts at `first_index`."""
        parameters = asdict(replace(self, first=first_index)) | {"token": token}
        return "/?" + urlencode({name: value for name, value in parameters.items() if value})


class ReviewService:
    """Serves the tables as they were at construction. `set_verdict` is not thread-safe."""

    def __init__(self, context: RunContext, scorer: str | None = None) -> None:
        self._context = context
        self.reader = reader = TableReader(context)
        if scorer:
            find_model(context.store, scorer)  # raises UsageError for an unknown name
        self.default_scorers = reader.choose_scorers(scorer)
        self.thumbnails = ThumbnailStore(reader)
        self._zone = ZoneInfo(context.settings.archive.timezone)
        self._marks = MarkStore(context.store)
        events = reader.read_rows(get_events_table(context.store)).sort_by(EVENT_SORT_KEYS)
        self._events = events = reader.refresh_verdicts(events, self._marks).combine_chunks()
        self._verdicts = np.array(events["verdict"].fill_null("unmarked").to_pylist(), "U8")
        self._row_index_by_id = {key: n for n, key in enumerate(events["event_id"].to_pylist())}
        self._search_hits: dict[str, EventRow] = {}  # by event_id
        self._get_overview = lru_cache(32)(self._build_overview)
        self._get_video_states = lru_cache(4)(partial(list_video_states, reader))
        videos = self._get_video_states(tuple(self.default_scorers))
        other_scorers = reader.describe_scorers(scorer)["other_scorers"]
        self.choices = {
            "camera": sorted(videos["camera"].unique().to_pylist()),
            "scorer": sorted([*self.default_scorers, *other_scorers]),
            "label": sorted(filter(None, events["label"].unique().to_pylist())),
            "verdict": VERDICTS,
        }

    def get_event(self, event_id: str) -> EventRow | None:
        """Return the event or earlier search hit with `event_id`, if there is one."""
        if (index := self._row_index_by_id.get(event_id)) is None:
            return self._search_hits.get(event_id)
        return dict(self._events.slice(index, 1).to_pylist()[0])

    def build_page(self, filters: ReviewFilters) -> dict[str, Any]:
        """Return the values of review.html for `filters`."""
        if filters.is_search:
            return self._build_search_page(filters)
        scorers = (filters.scorer,) if filters.scorer else tuple(self.default_scorers)
        mask = self._match_rows(self._events, filters.camera, filters.since, filters.until)
        mask &= match_scorers(self._events, scorers)
        if filters.label:
            mask &= match_values(self._events, "label", [filters.label])
        if filters.verdict:
            mask &= self._verdicts == filters.verdict
        indices = np.flatnonzero(mask)
        offset = int(np.searchsorted(indices, filters.first))
        page_indices = indices[offset : offset + EVENTS_PER_PAGE]
        has_next_page = offset + EVENTS_PER_PAGE < len(indices)
        return {
            "overview": self._get_overview(filters.camera, filters.since, filters.until, scorers),
            "runs": summarize_runs(self._context.store, self._zone),
            "cards": self._build_cards(self._events.take(page_indices).to_pylist()),
            "total": len(indices),
            "offset": offset,
            "previous": int(indices[max(0, offset - EVENTS_PER_PAGE)]) if offset else None,
            "next": int(page_indices[-1]) + 1 if has_next_page else None,
        }

    def set_verdict(self, event: EventRow, verdict: Verdict | None) -> str:
        """Set or withdraw the event's verdict, and return a notice if other marks are involved.

        Other events over the same footage may change their verdict too.
        """
        reader, marks, notice = self.reader, MarkStore(self._context.store), ""
        foreign_marks = marks.list_foreign_marks(event, reader.get_time_range)
        if verdict:
            marks.set_verdict(event, reader.get_time_range, verdict)
            if foreign_marks:
                count = format_count(len(foreign_marks), "earlier mark")
                notice = f"Saved, in place of {count}. Withdraw (U) undoes this."
        elif not marks.withdraw_verdict(event, reader.get_time_range) and foreign_marks:
            notice = "Nothing was withdrawn: withdraw that mark where it was made."
        self._marks = marks
        content_hashes = [time_range.content for time_range in reader.list_time_ranges(event)]
        indices = np.flatnonzero(reader.match_events_by_video(self._events, content_hashes))
        verdicts = marks.get_verdicts(self._events.take(indices), reader.get_time_range)
        self._verdicts[indices] = verdicts.fill_null("unmarked").to_pylist()
        return notice

    def get_verdict(self, event: EventRow) -> str | None:
        """Return "true", "false", or None if the event is unmarked."""
        if (index := self._row_index_by_id.get(event["event_id"])) is None:
            return self._marks.get_verdict(event, self.reader.get_time_range)
        return None if self._verdicts[index] == "unmarked" else str(self._verdicts[index])

    def describe_marks(self, event: EventRow) -> dict[str, str]:
        """Return the event's verdict, and a note on other events' marks within its span."""
        marks = self._marks.list_foreign_marks(event, self.reader.get_time_range)
        spans = ", ".join(f"{m.verdict} at {m.start_s:.1f} to {m.end_s:.1f} s" for m in marks[:3])
        note = f"Holds {format_count(len(marks), 'mark')}: {spans}" if marks else ""
        return {"verdict": self.get_verdict(event) or "", "marks_note": note}

    def _build_cards(self, events: Iterable[EventRow]) -> list[dict[str, Any]]:
        return [build_card(self.reader, event) | self.describe_marks(event) for event in events]

    def _match_rows(self, rows: pa.Table, camera: str, since: str, until: str) -> NDArray[np.bool_]:
        mask = match_values(rows, "camera", [camera]) if camera else np.ones(len(rows), bool)
        if since or until:
            selector = Selector(Selection(since=since or None, until=until or None), self._zone.key)
            starts = to_epoch_seconds(rows["start_utc"])[mask].tolist()
            mask[mask] = [selector.matches("", "", start) for start in starts]
        return mask

    def _build_overview(
        self, camera: str, since: str, until: str, scorers: tuple[str, ...]
    ) -> dict[str, Any]:
        events = self._events.select(["camera", "start_utc", "score"])
        events = events.filter(match_scorers(self._events, scorers))
        videos, events = (
            rows.filter(self._match_rows(rows, camera, since, until))
            for rows in (self._get_video_states(scorers), events)
        )
        cameras = [camera] if camera else self.choices["camera"]
        return summarize_footage(cameras, videos, events, scorers, self._zone)

    def _build_search_page(self, filters: ReviewFilters) -> dict[str, Any]:
        from pipeline.search.query import SearchQuery, search_videos  # imports the models

        default = self._context.selection
        selection = replace(
            default,
            cameras=[filters.camera] if filters.camera else default.cameras,
            since=filters.since or default.since,
            until=filters.until or default.until,
        )
        query = SearchQuery(text=filters.text or None, event=filters.like or None)
        result = search_videos(replace(self._context, selection=selection), query, EVENTS_PER_PAGE)
        events = [self._convert_to_event(hit) for hit in result.moments]
        self._search_hits |= {event["event_id"]: event for event in events}
        self._marks = MarkStore(self._context.store)
        return {"cards": self._build_cards(events), "total": len(events)}

    def _convert_to_event(self, hit: SearchHit) -> EventRow:
        return {
            **dict.fromkeys(self._events.column_names),
            **hit.model_dump(),
            "event_id": hash_json([hit.video, hit.content, hit.start_s, hit.end_s]),
            "score": hit.similarity,
            "signal": "search",
            "box_video": hit.video,
            "continues_in": [],
        }
