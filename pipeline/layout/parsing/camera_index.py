"""Look up the camera of a path among an archive's stored cameras."""

from collections import defaultdict

from pipeline.layout.directory_rule import get_directory_camera
from pipeline.layout.lexing.reading import Reading, read_path
from pipeline.layout.lexing.tokens import Slot, Zone
from pipeline.layout.parsing.state import Key, SourceLayout


def complete_key(key: Key, path: str, reading: Reading) -> Key:
    """Return `key`, or the generic first directory if nothing else identifies the camera."""
    container = reading.tokens.container
    return key or ((path[container],) if container else ())


class CameraIndex:
    """Maps paths to the cameras of a stored layout."""

    def __init__(self, layout: SourceLayout) -> None:
        self._unsplit = frozenset(layout.unsplit)
        self._slots: dict[Key, set[Slot]] = defaultdict(set)
        self.names: dict[Key, str] = {}
        for entry in layout.cameras:
            reading, key = read_path(entry.example), Key()
            for token in reading.tokens.candidates:
                if token.slot in entry.slots:
                    self._slots[key].add(token.slot)
                    key += (entry.example[token.value],)
            self.names.setdefault(complete_key(key, entry.example, reading), entry.name)

    def find_camera(self, path: str, reading: Reading) -> str:
        """Return the camera of `path`, without the prefix of its source."""
        if self._unsplit and (camera := get_directory_camera(path)) in self._unsplit:
            return camera
        return self.find_inferred_camera(path, reading)

    def find_inferred_camera(self, path: str, reading: Reading) -> str:
        """Return the camera that `path` has if no camera is kept unsplit."""
        key = self.find_key(path, reading)
        if reading.clock is None:
            return (key and self.names.get(key)) or get_directory_camera(path)
        return (
            self.names.get(key or complete_key(key, path, reading))
            or "/".join(key)
            or get_directory_camera(path)
        )

    def find_key(self, path: str, reading: Reading) -> Key:
        """Return the values of the tokens that identify the camera of `path`."""
        key: Key = ()
        slots = self._slots.get(key)
        for slot, value, _ in reading.tokens.candidates:
            if not slots:
                break
            if slot in slots or (reading.clock is None and _to_parent(slot) in slots):
                key += (path[value],)
                slots = self._slots.get(key)
        return key


def _to_parent(slot: Slot) -> Slot:
    return slot._replace(zone=Zone.PARENT)
