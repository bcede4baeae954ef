"""`search`: the segments most similar to a text, an image or an event. It reads only caches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from itertools import compress, pairwise
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from pipeline.config.context import RunContext
from pipeline.execution.query_encoder import build_embeddings_step, embed_images, embed_phrases
from pipeline.graph.builder import Step
from pipeline.results.search import SearchedFootage, SearchHit, SearchResult
from pipeline.search.index import load_shard, plan_shards
from pipeline.tables.event_merging import compute_max_overlap_s
from pipeline.tables.reader import Row, TableReader
from pipeline.tables.schemas import get_events_table
from stages.core.math import l2_normalize
from stages.retrieval.quantization import QuantizedEmbeddings, iter_snippet_vectors
from stages.retrieval.segments import SEGMENT_MERGE_GAP_S, find_match_segments
from stages.video.images import read_rgb_image
from storage.cache.cache import CorruptFileError
from storage.errors import UsageError
from storage.store.layout import Store


@dataclass(frozen=True)
class SearchQuery:
    """A query. Exactly one field must be set."""

    text: str | None = None
    image: Path | None = None
    event: str | None = None  # an event_id


def search_videos(context: RunContext, query: SearchQuery, limit: int = 20) -> SearchResult:
    """Return up to `limit` segments of the selected videos, by descending similarity."""
    text, event_id = (query.text or "").strip(), (query.event or "").strip().lower()
    if len(terms := list(filter(None, (text, query.image, event_id)))) != 1:
        raise UsageError("search takes exactly one query: text, --image FILE or --event ID")
    if limit < 1:
        raise UsageError(f"limit must be at least 1, not {limit}")
    reader = TableReader(context)
    step = build_embeddings_step(context.store, context.settings)
    event = _find_event(context.store, event_id) if event_id else None
    if event:
        vector = _embed_event(step, event)
    elif query.image:
        vector = embed_images(step, context.settings, [[read_rgb_image(query.image)]])[0]
    else:
        vector = embed_phrases(step, [text])[0]
    hits, searched = _find_similar_segments(reader, step, vector, limit, [event] if event else [])
    moments = [SearchHit(**hit) for hit in hits]
    return SearchResult(query=str(terms[0]), moments=moments, searched=searched)


def _find_similar_segments(
    reader: TableReader, step: Step, vector: NDArray[np.float32], limit: int, excluded: list[Row]
) -> tuple[list[Row], SearchedFootage]:
    """Return the best hits that duplicate neither each other nor one of `excluded`."""
    hits: list[Row] = []
    searched_videos: list[Row] = []
    for shard in plan_shards(reader.all_videos.values()):
        is_selected = np.array([video["video"] in reader.videos for video in shard.videos])
        if not is_selected.any() or not (embeddings := load_shard(step.cache, shard)):
            continue
        searched_videos += compress(shard.videos, is_selected & (embeddings.snippet_counts > 0))
        for hit in _iter_shard_hits(shard.videos, is_selected, embeddings, vector):
            if len(hits) == limit and hit["similarity"] <= hits[-1]["similarity"]:
                break
            if not any(_is_duplicate(hit, other) for other in (*excluded, *hits)):
                hits = sorted([*hits, hit], key=lambda row: -row["similarity"])[:limit]
    decoded_count = sum(bool(video["frames"]) for video in reader.videos.values())
    if decoded_count and not searched_videos:
        raise UsageError(
            "no selected video has embeddings for these settings: "
            f"`nightsift run --set run.extract={step.stage.name}` computes them"
        )
    return hits, SearchedFootage(
        videos=len(searched_videos),
        hours=sum(video["duration_s"] for video in searched_videos) / 3600,
        without_embeddings=decoded_count - len(searched_videos),
    )


def _iter_shard_hits(
    videos: Sequence[Row],
    is_selected: NDArray[np.bool_],
    embeddings: QuantizedEmbeddings,
    vector: NDArray[np.float32],
) -> Iterator[Row]:
    """Yield hits by descending similarity. One that spans files is cut to the file of its peak."""
    video_indices = np.arange(len(videos)).repeat(embeddings.snippet_counts)
    if not len(rows := np.flatnonzero(is_selected[video_indices])):
        return
    starts_s, ends_s = embeddings.start_s, embeddings.end_s
    timeline_s = np.maximum.accumulate(_compute_offsets_s(videos)[video_indices] + starts_s)
    similarity = embeddings.compute_similarity(vector)
    for segment in find_match_segments(similarity[rows], timeline_s[rows]):
        peak_row, segment_rows = (
            rows[segment.peak_row],
            rows[segment.first_row : segment.last_row + 1],
        )
        video = videos[video_indices[peak_row]]
        video_rows = segment_rows[video_indices[segment_rows] == video_indices[peak_row]]
        start_s, end_s = float(starts_s[video_rows[0]]), float(ends_s[video_rows[-1]])
        yield {
            **{name: video[name] for name in ("video", "camera", "content")},
            "start_s": start_s,
            "end_s": end_s,
            "peak_s": float(starts_s[peak_row] + ends_s[peak_row]) / 2,
            "start_utc": video["start_utc"] + timedelta(seconds=start_s),
            "end_utc": video["start_utc"] + timedelta(seconds=end_s),
            "similarity": segment.similarity,
        }


def _compute_offsets_s(videos: Sequence[Row]) -> NDArray[np.float64]:
    """Return the videos' starts on one time axis. Overlapping videos are separated by a gap."""
    strides_s = [0.0]
    for video, next_video in pairwise(videos):
        stride_s = (next_video["start_utc"] - video["start_utc"]).total_seconds()
        duration_s = video["duration_s"]
        if duration_s - stride_s > compute_max_overlap_s(duration_s, next_video["duration_s"]):
            stride_s = duration_s + 2 * SEGMENT_MERGE_GAP_S
        strides_s.append(stride_s)
    return np.cumsum(strides_s)


def _is_duplicate(hit: Row, other: Row) -> bool:
    """Return whether two hits overlap in the same content, or are one segment split at midnight."""
    if hit["content"] == other["content"]:
        return bool(hit["start_s"] < other["end_s"] and other["start_s"] < hit["end_s"])
    first, second = sorted((hit, other), key=lambda row: row["start_utc"])
    gap_s = (second["start_utc"] - first["end_utc"]).total_seconds()
    is_next_day = second["start_utc"].date() > first["start_utc"].date()
    return bool(hit["camera"] == other["camera"] and is_next_day and gap_s <= SEGMENT_MERGE_GAP_S)


def _find_event(store: Store, event_id: str) -> Row:
    for rows in get_events_table(store).iter_all_row_groups():
        for event in rows.filter(pc.field("event_id") == event_id).to_pylist():
            return dict(event)
    raise UsageError(f"no event has the id '{event_id}': `nightsift events --json` lists them")


def _embed_event(step: Step, event: Row) -> NDArray[np.float32]:
    """Return the normalized mean of the snippet vectors that overlap `event`."""
    try:
        with step.cache.open_columns(event["content"]) as embeddings:
            starts_s, ends_s = embeddings["start_s"][:], embeddings["end_s"][:]
            is_in_event = (starts_s < event["end_s"]) & (ends_s > event["start_s"])
            vector_sum, offset = 0, 0
            for vectors in iter_snippet_vectors(embeddings):
                vector_sum += vectors[is_in_event[offset : offset + len(vectors)]].sum(axis=0)
                offset += len(vectors)
    except CorruptFileError:
        raise UsageError(f"'{event['video']}' has no embeddings for these settings") from None
    return l2_normalize(np.asarray(vector_sum))
