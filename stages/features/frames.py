"""The `frames` stage: small frames at a constant rate, for methods that train on pixels."""

from collections.abc import Sequence

from pydantic import Field

from stages.core.arrays import ArrayRows, SnippetInputs, build_frame_rows
from stages.core.settings import Section
from stages.core.stage import PixelStage, StageContext
from stages.core.types import Snippet, View


class FrameSettings(Section):
    """The [frames] section."""

    fps: float = Field(default=10.0, ge=0, le=1000)
    """Maximum frames per second to extract. 0 extracts every frame."""

    width: int = Field(default=192, ge=32, le=1024, multiple_of=16)
    """Width in pixels to which a frame is scaled."""

    height: int = Field(default=128, ge=32, le=1024, multiple_of=16)
    """Height in pixels to which a frame is scaled."""

    colour: bool = False
    """Store RGB instead of grayscale, at three times the size."""


class FrameExtractor:
    """Returns the scaled frames of each snippet."""

    def __init__(self, settings: FrameSettings, context: StageContext) -> None:
        size = settings.width, settings.height
        self.view = View(size, fps=settings.fps, is_grayscale=not settings.colour)

    def __call__(
        self, snippets: Sequence[Snippet], inputs: Sequence[SnippetInputs]
    ) -> list[ArrayRows]:
        """Return the rows of each snippet."""
        frame_batches = [snippet.views[self.view] for snippet in snippets]
        return [
            {
                **snippet.span_row(),
                **build_frame_rows(frames.index, frames.time_s),
                "frame_pixels": frames.rgb,
            }
            for snippet, frames in zip(snippets, frame_batches, strict=True)
        ]


FRAMES = PixelStage(
    name="frames", version=1, settings=FrameSettings, load=FrameExtractor, stores_images=True
)
