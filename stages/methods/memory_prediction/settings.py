"""Settings and constants of the `memory-prediction` method and of its scorer."""

from typing import Literal

from pydantic import Field

from stages.core.settings import Section

HISTORY_FRAME_COUNT = 4  # frames that the next one is predicted from
ERROR_GRID_SIZE = (24, 16)  # columns, rows
BACKGROUND_MODES = ("median", "learned", "none")  # in the order of the stored masks


class MemoryPredictionSettings(Section):
    preset: Literal["compact", "paper"] = "compact"
    """"paper" is full size, for a GPU: it changes the defaults here, in [frames] and in [train]."""

    channels: int = Field(default=16, ge=4, le=256, multiple_of=4)
    """Channels of the U-Net's first level. Each further level doubles them."""

    slots: int = Field(default=32, ge=0, le=10000)
    """N: the number of items in each memory. 0 disables the U-Net's memories."""

    residual: bool = True
    """Predict the difference from the last frame, which converges far faster than the frame."""


class PredictionSettings(Section):
    background: Literal["median", "learned", "none"] = "median"
    """The background for a memory-prediction model's foreground mask; "none" scores every pixel."""

    smoothing_s: float = Field(default=1.5, ge=0, le=60)
    """Duration of the median filter on the prediction error."""
