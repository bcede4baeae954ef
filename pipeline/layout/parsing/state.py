"""An archive's layout as it is stored in the manifest."""

from dataclasses import asdict, dataclass, field
from typing import Any

from pipeline.layout.lexing.tokens import Kind, Slot, Zone

MIN_ESTABLISHED_PATHS = 3

Key = tuple[str, ...]  # the values of the tokens that identify a camera


@dataclass
class CameraEntry:
    """A camera's name, and one of its paths with the slots that identify it."""

    name: str
    example: str
    slots: list[Slot]
    is_established: bool = False  # it has too many paths to be one value of a counter


@dataclass
class TimeRule:
    """How one camera's clocks of one format are read."""

    order: str = ""  # of the date's fields; empty if no path has needed it yet
    is_order_proven: bool = False  # no other order gives valid dates
    is_time: bool = True  # False for identifiers that resemble times
    has_offset: bool = True  # False for numbers that resemble UTC offsets


@dataclass
class SourceLayout:
    """The cameras and time rules that have been inferred for one source."""

    cameras: list[CameraEntry] = field(default_factory=list)
    time_rules: dict[str, dict[str, TimeRule]] = field(default_factory=dict)  # camera, signature
    unsplit: list[str] = field(default_factory=list)  # cameras that keep the directory rule
    folds: dict[str, int] = field(default_factory=dict)  # by `build_fold_key`
    has_substreams: bool = False

    def to_json(self) -> dict[str, Any]:
        """Return the layout as JSON-compatible values."""
        values = asdict(self)
        for camera in values["cameras"]:
            camera["slots"] = [
                [level, position, zone.value, kind.value]
                for level, position, zone, kind in camera["slots"]
            ]
        return values

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> "SourceLayout":
        """Return the layout that `to_json` serialized."""
        cameras = [CameraEntry(**camera) for camera in values["cameras"]]
        for camera in cameras:
            camera.slots = [
                Slot(level, position, Zone(zone), Kind(kind))
                for level, position, zone, kind in camera.slots
            ]
        time_rules = {
            camera: {signature: TimeRule(**rule) for signature, rule in rules.items()}
            for camera, rules in values["time_rules"].items()
        }
        unsplit, folds = list(values["unsplit"]), dict(values["folds"])
        return cls(cameras, time_rules, unsplit, folds, values["has_substreams"])
