"""The search index: a shard for each camera and day, built when a query first needs it.

    search/EMBEDDINGS_KEY/CAMERA_AND_DAY/CONTENTS_HASH.codes

A shard's name is a hash of its videos' contents, so it cannot be stale, and needs no lock.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress

from pipeline.tables.reader import Row
from stages.retrieval.quantization import QuantizedEmbeddings
from storage.cache.cache import Cache, CorruptFileError
from storage.fs.paths import list_files, remove_file
from storage.hashing import hash_json

_FORMAT_VERSION = 1
_MAX_SHARD_DURATION_S = 25 * 3600  # files that were copied together may all have one date


@dataclass(frozen=True)
class IndexShard:
    """The videos of one index file, and its location."""

    videos: Sequence[Row]  # rows of the videos table, by start
    directory_name: str
    name: str
    sibling_names: set[str]  # of all current shards in its directory


def plan_shards(videos: Iterable[Row]) -> Iterator[IndexShard]:
    """Yield the shards that cover those of `videos` that have frames."""
    videos_by_day = defaultdict(list)
    for video in sorted(videos, key=lambda video: (video["start_utc"], video["video"])):
        if video["frames"]:
            videos_by_day[video["camera"], video["start_utc"].toordinal()].append(video)
    for camera_day, day_videos in videos_by_day.items():
        groups, total_s = defaultdict(list), 0
        for video in day_videos:
            groups[total_s // _MAX_SHARD_DURATION_S].append(video)
            total_s += video["duration_s"]
        groups_by_name = {
            f"{hash_json([_FORMAT_VERSION, [video['content'] for video in group]])}.codes": group
            for group in groups.values()
        }
        for name, group in groups_by_name.items():
            yield IndexShard(group, hash_json(camera_day), name, set(groups_by_name))


def load_shard(cache: Cache, shard: IndexShard) -> QuantizedEmbeddings | None:
    """Read the shard, or build and store it. Return None if none of its videos has embeddings."""
    path = cache.store.search_directory / cache.key / shard.directory_name / shard.name
    content_hashes = [video["content"] for video in shard.videos]
    with suppress(FileNotFoundError, ValueError, EOFError), path.open("rb") as file:
        stored = QuantizedEmbeddings.read(file)
        is_missing = stored.snippet_counts == 0
        if len(is_missing) == len(content_hashes) and not any(
            map(cache.is_readable, compress(content_hashes, is_missing))
        ):
            return stored
    parts = (_quantize_video(cache, content_hash) for content_hash in content_hashes)
    if embeddings := QuantizedEmbeddings.concatenate(parts):
        # A read-only store, or one whose temporary files a run is deleting, is still searched.
        with suppress(OSError):
            with (
                cache.store.atomic_write(path) as temporary_path,
                temporary_path.open("wb") as file,
            ):
                embeddings.write(file)
            for name in list_files(path.parent).keys() - shard.sibling_names:
                if name.endswith(".codes"):
                    remove_file(path.parent / name)
    return embeddings


def _quantize_video(cache: Cache, content_hash: str) -> QuantizedEmbeddings | None:
    try:
        with cache.open_columns(content_hash) as embeddings:
            return QuantizedEmbeddings.from_embeddings(embeddings)
    except CorruptFileError:
        return None
