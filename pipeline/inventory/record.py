"""What the store knows of each video, by its path in the archive."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from pipeline.common.clock import is_plausible_timestamp
from pipeline.common.video_id import qualify_path
from stages.core.types import VideoMetadata
from stages.registry import get_events_stage
from storage.archive.file import FileSignature
from storage.cache.cache import get_cache_directory
from storage.store.layout import Store
from storage.store.manifest import DEFAULT_SOURCE

_TYPICAL_BYTES_PER_S = 250_000
_DEAD_FRACTION = 0.95
UNKNOWN_STAT = -1  # the size or modification time of a record that was recovered from the tables


class OutputReference(NamedTuple):
    """The cache that a video's rows in one table come from."""

    stage: str
    recipe: str  # its key
    version: str
    boundaries: str = ""  # of events: whether they touch the video's start and end

    @property
    def is_events(self) -> bool:
        """Whether the rows are events."""
        return self.stage == get_events_stage().name

    def get_cache_directory(self, store: Store) -> Path:
        """Return the directory of the cache."""
        return get_cache_directory(store, self.stage, self.recipe)

    def has_same_origin(self, other: "OutputReference") -> bool:
        """Return whether `other` has the same recipe and version."""
        return self.recipe == other.recipe and self.version == other.version


NO_OUTPUT = OutputReference("", "", "")


@dataclass(frozen=True, slots=True)
class VideoRecord:
    """One video of the store."""

    video: str
    size: int
    modified_ns: int
    first_modified: float  # touching a file does not move its events in time
    content: str = ""  # the hash of its bytes; empty while they cannot be read
    camera: str = ""
    named_start: float | None = None
    header_start: float | None = None
    header_duration_s: float | None = None
    has_footage: bool = True
    passing_error: str | None = None  # not the fault of its bytes: the next run tries again
    media: VideoMetadata | None = None
    results: Mapping[str, OutputReference] = field(default_factory=dict)  # by slot: "table/scorer"
    source: str = DEFAULT_SOURCE
    checksum: str = ""
    images_fps: float = 0  # if it is a directory of images
    replaced: Sequence[str] = ()  # contents that its name had before, for `forget`
    left_bucket: bool = False  # a local file whose `content` is still what a bucket knew it by
    is_new: bool = False  # not yet compared with the recordings whose files are gone

    @property
    def path(self) -> str:
        """The path in its archive."""
        return self.video.removesuffix(qualify_path("", self.source))

    @property
    def signature(self) -> FileSignature:
        """What a listing shows of the file."""
        return self.size, self.modified_ns, self.checksum

    @property
    def status(self) -> str:
        """One of ok, partial, failed and pending."""
        if self.passing_error:
            return "failed"
        return self.media.status if self.media else "pending"

    @property
    def is_decoded(self) -> bool:
        """Whether decoding gave frames."""
        return self.status in ("ok", "partial")

    @property
    def fingerprint(self) -> str | None:
        """The hash of the video's packets, which a change of container keeps."""
        return self.media.fingerprint if self.media else None

    @property
    def error(self) -> str | None:
        """Why the video failed or is partial."""
        return self.passing_error or (self.media.error if self.media else None)

    @property
    def known_duration_s(self) -> float | None:
        """The decoded duration, else that of the header."""
        return (self.media.duration_s if self.media else None) or self.header_duration_s

    @property
    def expected_duration_s(self) -> float:
        """The known duration, else an estimate from the file size."""
        return self.known_duration_s or self.size / _TYPICAL_BYTES_PER_S

    @property
    def time_source(self) -> str:
        """Where `start` comes from: name, metadata or modified."""
        if self.named_start is not None:
            return "name"
        return "modified" if self.header_start is None else "metadata"

    @property
    def start(self) -> float:
        """Seconds since the epoch. A file is last modified when its recording ends."""
        if self.named_start is not None:
            return self.named_start
        return self.header_start or self.first_modified - (self.known_duration_s or 0)

    @property
    def plausible_start(self) -> float | None:
        """`start`, or the file's own time if the camera's clock is wrong; None if both are."""
        starts = self.start, self.first_modified - (self.known_duration_s or 0)
        return next(filter(is_plausible_timestamp, starts), None)

    @property
    def is_dead(self) -> bool:
        """Whether the video is frozen or black nearly throughout."""
        media = self.media
        return bool(
            media and media.dead_s and media.dead_s >= _DEAD_FRACTION * self.expected_duration_s
        )


Inventory = Mapping[str, VideoRecord]  # by video
