"""A thumbnail of each event, stored so that it remains after the footage is deleted.

thumbnails/CONTENT_HASH/FRAME.jpg
thumbnails/.progress.json           the remaining decode attempts of each date
"""

import json
import logging
import math
import time
from collections.abc import Iterable
from typing import Literal

import pyarrow.compute as pc

from pipeline.config.context import RunContext
from pipeline.labels.marks import EventRow
from pipeline.reporting.event_scores import EventScores
from pipeline.reporting.frame_extractor import FrameDecoderProcess, FrameRequest
from pipeline.tables.reader import TableReader, read_shard_versions
from pipeline.tables.schemas import get_events_table
from storage.errors import format_error
from storage.fs.paths import list_files, read_file, read_optional_file
from storage.hashing import hash_json
from storage.store.layout import Store

logger = logging.getLogger(__name__)

ThumbnailFailure = Literal["postponed", "undecodable"]

_MAX_DECODE_ATTEMPTS = 3  # runs that retry a date on which decoding fails
_PROGRESS_FILE = ".progress.json"


class ThumbnailStore:
    """Reads and creates the thumbnails of a store's events."""

    def __init__(self, reader: TableReader) -> None:
        self._reader, self._directory = reader, reader.store.thumbnails_directory

    def read(self, event: EventRow) -> bytes | None:
        """Return the stored JPEG, or None if there is none."""
        return read_optional_file(self._directory / self._get_name(event))

    def create(self, event: EventRow) -> bytes | None:
        """Decode in this process and return the JPEG. Store it if retention allows."""
        request = self._build_request(event)
        if jpeg := request.decode_jpeg() if request else None:
            self._write(event, jpeg)
        return jpeg

    def create_missing(
        self, events: Iterable[EventRow], decoder: FrameDecoderProcess, stop_at: float = math.inf
    ) -> set[ThumbnailFailure]:
        """Store the missing thumbnails. Return why any event with footage still has none."""
        by_name = {self._get_name(event): event for event in events if self._is_storable(event)}
        existing_names = list_files(self._directory, by_name) if by_name else {}
        failures: set[ThumbnailFailure] = set()
        failed_sources = set()
        for name, event in by_name.items():
            if name in existing_names:
                continue
            video = self._reader.get_video(event["box_video"])
            if not video["has_footage"] or (source := video["source"]) in failed_sources:
                continue
            try:
                request = self._build_request(event) if time.time() < stop_at else None
                jpeg = decoder.decode_jpeg(request) if request else None
            except OSError as error:  # the archive is unreachable, or the decoder did not start
                logger.warning("thumbnails of %s are postponed: %s", source, format_error(error))
                failed_sources.add(source)
                request, jpeg = None, None
            if jpeg:
                self._write(event, jpeg)
            else:
                failures.add("undecodable" if request else "postponed")
        return failures

    def _build_request(self, event: EventRow) -> FrameRequest | None:
        video = self._reader.get_video(event["box_video"])
        if not (file := self._reader.find_video_file(video)):
            return None
        scores = EventScores(self._reader, event)
        time_s = scores.find_peak_s() - scores.offsets_s[video["video"]]
        return FrameRequest(file, time_s, (video["width"], video["height"]))

    def _is_storable(self, event: EventRow) -> bool:
        """Return False for a search hit, which has no scorer, and for footage past retention."""
        start = self._reader.get_time_range(event["box_video"]).start
        return bool(event["scorer"]) and start >= self._reader.settings.retention.images_cutoff

    def _write(self, event: EventRow, jpeg: bytes) -> None:
        if self._is_storable(event):
            _write_thumbnail_file(self._reader.store, self._get_name(event), jpeg)

    def _get_name(self, event: EventRow) -> str:
        content_hash = self._reader.get_time_range(event["box_video"]).content
        frame = event["box_frame"]
        stem = frame if frame is not None else f"{event['start_s']:.3f}-{event['end_s']:.3f}"
        return f"{content_hash}/{stem}.jpg"


def complete_thumbnails(
    context: RunContext, decoder: FrameDecoderProcess, stop_at: float = math.inf
) -> None:
    """Create the missing thumbnails of all events, oldest date first: its footage expires first.

    A date is checked until it is complete, and again when its events or videos change.
    """
    store = context.store
    try:
        saved_attempts = dict(json.loads(read_file(store.thumbnails_directory / _PROGRESS_FILE)))
    except (FileNotFoundError, ValueError, TypeError):
        saved_attempts = {}
    versions, retention = read_shard_versions(store), context.settings.retention.model_dump()
    keys = {
        date: hash_json([date, version, versions["videos"].get(date), retention])
        for date, version in sorted(versions["events"].items())
    }
    attempts_left = {key: saved_attempts.get(key, _MAX_DECODE_ATTEMPTS) for key in keys.values()}
    if not (dates := [date for date, key in keys.items() if attempts_left[key]]):
        return
    reader = TableReader(context.select_all())
    thumbnails, videos = ThumbnailStore(reader), reader.all_video_table
    videos_with_footage = videos["video"].filter(videos["has_footage"]).combine_chunks()
    has_footage = pc.field("box_video").isin(videos_with_footage)
    for date in dates:
        if time.time() >= stop_at:
            break
        row_groups = get_events_table(store).iter_row_groups(date)
        events = (row for rows in row_groups for row in rows.filter(has_footage).to_pylist())
        failures = thumbnails.create_missing(filter(reader.has_videos, events), decoder, stop_at)
        if not failures:
            attempts_left[keys[date]] = 0
        elif "postponed" not in failures:
            attempts_left[keys[date]] -= 1
    if attempts_left != saved_attempts:
        _write_thumbnail_file(store, _PROGRESS_FILE, json.dumps(attempts_left).encode())


def _write_thumbnail_file(store: Store, name: str, data: bytes) -> None:
    """Write without the lock: a concurrent run deletes only the root store's temporary files."""
    Store(store.thumbnails_directory).write_file(store.thumbnails_directory / name, data)
