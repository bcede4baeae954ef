"""The rotation and mirroring that a frame's display matrix specifies."""

from typing import NamedTuple

import av
import numpy as np
from av.sidedata.sidedata import SideDataContainer
from numpy.typing import NDArray


class Orientation(NamedTuple):
    """The transform from stored pixels to displayed pixels."""

    quarter_turns: int  # counterclockwise
    is_mirrored: bool  # vertically, before the rotation

    def apply(self, pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """Return stored `pixels` of shape (height, width, ...) as a player displays them."""
        return np.rot90(pixels[::-1] if self.is_mirrored else pixels, self.quarter_turns)


def read_orientation(frame: av.VideoFrame) -> Orientation:
    """Return the orientation in the display matrix of `frame`, or the identity."""
    # `frame.side_data` creates a reference cycle, which would keep decoded frames in memory.
    matrix = SideDataContainer(frame).get("DISPLAYMATRIX")  # type: ignore[call-arg]
    if matrix is None:
        return Orientation(0, False)
    a, b, _, c, d, *_ = np.frombuffer(bytes(matrix), np.int32).tolist()
    # `frame.rotation` is the direction of the x axis, which a vertical flip does not change.
    return Orientation(round(frame.rotation / 90) % 4, a * d - b * c < 0)
