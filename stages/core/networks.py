"""The interfaces of backbones and detectors, and the declarations that plugins add them with."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from stages.core.arrays import ArrayRows
from stages.core.device import Hardware
from stages.core.types import Size, View
from stages.core.zones import ZoneSettings

# From the cached rows of n frames, returns each rule's best confidence (n, rules), and its box
# (n, rules, 4) as x0, y0, x1, y1 in fractions of the frame.
RuleQueryFunction = Callable[[ArrayRows], tuple[NDArray[np.float32], NDArray[np.float32]]]


class Backbone(Protocol):
    """A loaded network that embeds snippets."""

    view: View

    def embed(
        self, snippets: Sequence[NDArray[np.uint8]]
    ) -> list[tuple[NDArray[np.float32], NDArray[np.float32]]]:
        """Return, for each snippet (n, height, width, 3), its vector (d,) and its frames' (n, d).

        A backbone that has no frame vectors returns (0, d) for them.
        """


class Detector(Protocol):
    """A loaded network whose features answer rule queries without the frames."""

    def get_input_size(self, width: int, height: int) -> Size:
        """Return the size to which a frame of this displayed size is scaled."""

    def extract_features(self, rgb: NDArray[np.uint8]) -> ArrayRows:
        """Return the arrays to cache for (n, height, width, 3) frames; names start with "frame"."""


@dataclass(frozen=True, kw_only=True)
class NetworkPlugin:
    """A network that a setting selects as "NAME", or as "NAME:WEIGHTS".

    Its functions receive the local path of WEIGHTS, or None if the setting has only the name.
    """

    name: str
    version: int  # increment it when the same weights give a different output


@dataclass(frozen=True, kw_only=True)
class BackbonePlugin(NetworkPlugin):
    """A value for embeddings.backbone."""

    load: Callable[[Path | None, Hardware], Backbone]
    # Returns (phrases, d) in the space of the frame vectors. None: it has no text encoder.
    embed_phrases: Callable[[Path | None, Sequence[str]], NDArray[np.float32]] | None = None


@dataclass(frozen=True, kw_only=True)
class DetectorPlugin(NetworkPlugin):
    """A value for detector.model. Its features must not depend on the rules."""

    load: Callable[[Path | None, Any, Hardware], Detector]  # also given the [detector] settings
    # Also given the rules, and the zones whose boxes must have a confidence of 0.
    load_rule_query: Callable[[Path | None, Sequence[str], ZoneSettings], RuleQueryFunction]
    # A fitted threshold is clipped to these: lower is noise, and higher is a certain detection.
    threshold_bounds: tuple[float, float] = (0.1, 0.9)
