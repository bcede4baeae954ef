"""The `motion` stage: each frame's moving foreground and its velocity. See `encoding`."""

from pydantic import Field

from stages.core.settings import Section
from stages.core.stage import PixelStage, SnippetModel, StageContext


class MotionSettings(Section):
    """The [motion] section."""

    fps: float = Field(default=10.0, ge=1, le=60)
    """Maximum frames per second on which motion is measured."""

    height: int = Field(default=240, ge=64, le=1080)
    """Height in pixels to which those frames are scaled."""


def _load(settings: MotionSettings, context: StageContext) -> SnippetModel:
    from stages.features.motion.optical_flow import MotionExtractor

    return MotionExtractor(settings.fps, settings.height)


MOTION = PixelStage(
    name="motion", version=2, settings=MotionSettings, is_compressed=True, load=_load
)
