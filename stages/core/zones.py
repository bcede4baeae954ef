"""Regions of a camera's frame to ignore. They apply at scoring, so a change needs no footage."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, field_validator

from stages.core.settings import Section
from stages.core.types import Size

ZoneBox = tuple[float, float, float, float]


class ZoneSettings(Section):
    """The [zones] section."""

    ignore: tuple[ZoneBox, ...] = Field(default=(), max_length=100)
    """Boxes as [x0, y0, x1, y1], in fractions of the frame. A camera can override them."""

    @field_validator("ignore", mode="before")
    @classmethod
    def _wrap_box_in_list(cls, value: Any) -> Any:
        is_single_box = isinstance(value, list) and value and isinstance(value[0], int | float)
        return [value] if is_single_box else value

    @field_validator("ignore")
    @classmethod
    def _validate_boxes(cls, boxes: tuple[ZoneBox, ...]) -> tuple[ZoneBox, ...]:
        if not all(0 <= x0 < x1 <= 1 and 0 <= y0 < y1 <= 1 for x0, y0, x1, y1 in boxes):
            raise ValueError("a box is [x0, y0, x1, y1] from 0 to 1, not pixels, top left first")
        return tuple(sorted(set(boxes)))

    def contains_points(self, x: NDArray[Any], y: NDArray[Any]) -> NDArray[np.bool_]:
        """Return whether each point, in fractions of the frame, is in an ignored box."""
        is_inside = np.zeros(np.broadcast_shapes(x.shape, y.shape), bool)
        for x0, y0, x1, y1 in self.ignore:
            is_inside |= (x0 <= x) & (x <= x1) & (y0 <= y) & (y <= y1)
        return is_inside

    def contains_box_centers(self, boxes: NDArray[Any]) -> NDArray[np.bool_]:
        """Return whether the center of each (…, 4) box, in fractions, is in an ignored box."""
        return self.contains_points(boxes[..., ::2].mean(axis=-1), boxes[..., 1::2].mean(axis=-1))

    def get_unmasked_cells(self, grid: Size) -> NDArray[np.bool_]:
        """Return a (rows, columns) mask that is False for every cell that a zone overlaps."""
        is_unmasked = np.ones(grid[::-1], bool)
        for box in np.round(np.array(self.ignore).reshape(-1, 4) * np.tile(grid, 2), 6):
            (left, top), (right, bottom) = np.floor(box[:2]), np.ceil(box[2:])
            is_unmasked[int(top) : int(bottom), int(left) : int(right)] = False
        return is_unmasked


def get_zone_sections(settings: Section) -> tuple[str, ...]:
    """Return the `extra_sections` of a stage that applies zones."""
    return ("zones",)
