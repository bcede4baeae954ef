"""The input of inference for one path."""

from dataclasses import dataclass, field

from pipeline.layout.lexing.reading import Reading
from pipeline.layout.lexing.tokens import Token
from pipeline.layout.parsing.state import CameraEntry, Key


@dataclass(slots=True, eq=False)
class Observation:
    """A path, its lexical analysis, and the camera key that inference has assigned so far."""

    path: str
    modified_s: float  # 0 if unknown
    reading: Reading
    entry: CameraEntry | None = None  # if it is the example of a stored camera
    recorded_camera: str = ""  # in a store that has no layout yet
    key: Key = ()
    key_tokens: list[Token] = field(default_factory=list)
