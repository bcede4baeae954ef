"""The camera and start time of a single path, for callers that have no archive."""

from pipeline.common.video_id import strip_name_suffixes
from pipeline.config.schema import Settings
from pipeline.layout import infer_layouts
from storage.store.manifest import DEFAULT_SOURCE


def parse_camera_and_start(
    video: str, modified: float, settings: Settings, source: str = DEFAULT_SOURCE
) -> tuple[str, float | None]:
    """Read `video` as an archive of one file.

    The start is in seconds since 1970, or None if the path has no time or an ambiguous date.
    """
    path = strip_name_suffixes(video) if "~" in video else video
    layouts = infer_layouts(None, {source: {path: modified}}, (), settings, strict=False)
    return layouts.parse(path, modified, source)
