"""An event as an MP4, cut from all the files that it spans."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pipeline.reporting.event_scores import EventScores
from stages.video.encode import compute_output_size, draw_box, write_mp4
from stages.video.seek import RgbFrame, decode_time_range

_MARGIN_S = 2.0


@dataclass(frozen=True)
class ClipOptions:
    """How a clip is rendered. None means no limit."""

    draws_boxes: bool = False
    max_side: int | None = None
    max_duration_s: float | None = None  # a longer event is cut around its peak


def write_clip(path: Path, scores: EventScores, options: ClipOptions) -> bool:
    """Write the event's clip to `path`. Return False if none of its footage is available."""
    reader = scores.reader
    start_s, end_s = _compute_clip_span(scores, options.max_duration_s)
    videos = [reader.get_video(video) for video in scores.offsets_s]
    if not any(video["has_footage"] for video in videos):
        return False  # checked first, as imported features have no frame size
    size = compute_output_size((videos[0]["width"], videos[0]["height"]), options.max_side)

    def iter_frames() -> Iterator[tuple[float, RgbFrame]]:
        for video in videos:
            offset_s = scores.offsets_s[video["video"]]
            span = max(0, start_s - offset_s), min(video["duration_s"], end_s - offset_s)
            if span[0] < span[1] and (file := reader.find_video_file(video)):
                for time_s, frame in decode_time_range(file, *span, size):
                    box = options.draws_boxes and scores.get_box_at(offset_s + time_s, video)
                    yield offset_s + time_s, draw_box(frame, box) if box else frame

    return write_mp4(path, iter_frames())


def _compute_clip_span(scores: EventScores, max_duration_s: float | None) -> tuple[float, float]:
    """Return the clip's start and end, in seconds from the start of the event's first file."""
    last_video, offset_s = list(scores.offsets_s.items())[-1]
    footage_s = offset_s + scores.reader.get_time_range(last_video).duration_s
    start_s = max(0, scores.event["start_s"] - _MARGIN_S)
    end_s = min(footage_s, scores.event["end_s"] + _MARGIN_S)
    if max_duration_s and end_s - start_s > max_duration_s:
        centered_start_s = scores.find_peak_s() - max_duration_s / 2
        start_s = min(max(start_s, centered_start_s), end_s - max_duration_s)
        end_s = start_s + max_duration_s
    return start_s, end_s
