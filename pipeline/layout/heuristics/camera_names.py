"""Name the cameras that inference has distinguished, keeping the names that are in use."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence

from pipeline.layout.directory_rule import DEFAULT_CAMERA, get_directory_camera
from pipeline.layout.heuristics.observation import Observation
from pipeline.layout.parsing.camera_index import complete_key
from pipeline.layout.parsing.state import MIN_ESTABLISHED_PATHS, CameraEntry, Key

_Groups = Mapping[Key, Sequence[Observation]]


def name_cameras(
    observations: Sequence[Observation],
    protected: Collection[str],
    foreign_names: Mapping[str, Key],
) -> tuple[list[CameraEntry], list[str]]:
    """Return the cameras, and the recorded cameras that must not be split or merged.

    `protected` holds the names that settings or baselines refer to. `foreign_names` holds
    the names that other sources use, each with its key.
    """
    groups: dict[Key, list[Observation]] = defaultdict(list)
    for observation in observations:
        key = complete_key(observation.key, observation.path, observation.reading)
        groups[key].append(observation)
    names, unsplit = _find_existing_names(groups, protected)
    labels = {key: _build_labels(key, members) for key, members in groups.items()}
    first_counts = Counter(key[:1] for key in groups)
    directories = {key: {get_directory_camera(obs.path) for obs in groups[key]} for key in groups}
    directory_counts = Counter(name for names in directories.values() for name in names)
    common_count = _count_common_labels(list(labels.values()))
    keys_by_name = {name: key for key, name in names.items()}
    for key in sorted(groups.keys() - names.keys()):
        directory = min(directories[key])
        is_one_to_one = len(directories[key]) == 1 and directory_counts[directory] == 1
        candidates = [
            labels[key][:1] if first_counts[key[:1]] == 1 and len(groups) > 1 else [],
            labels[key][common_count:] if len(groups) > 1 else labels[key][-1:],
            labels[key],
        ]
        if is_one_to_one and (not key or directory in protected or directory.startswith(key[0])):
            candidates.insert(0, [directory])
        available = (
            name
            for name in map("/".join, filter(None, candidates))
            if name not in keys_by_name and foreign_names.get(name, key)[:1] == key[:1]
        )
        names[key] = next(available, "/".join(key) or DEFAULT_CAMERA)
        keys_by_name[names[key]] = key
    entries = [entry for key in sorted(groups) for entry in _build_entries(names[key], groups[key])]
    return entries, unsplit


def _find_existing_names(
    groups: _Groups, protected: Collection[str]
) -> tuple[dict[Key, str], list[str]]:
    names: dict[Key, str] = {}
    keys_by_camera: dict[str, set[Key]] = defaultdict(set)
    cameras_by_key: dict[Key, set[str]] = defaultdict(set)
    for key, members in groups.items():
        for observation in members:
            if observation.entry:
                names.setdefault(key, observation.entry.name)
            elif observation.recorded_camera:
                keys_by_camera[observation.recorded_camera].add(key)
                cameras_by_key[key].add(observation.recorded_camera)
    unsplit = []
    for camera, keys in sorted(keys_by_camera.items()):
        key = min(keys)
        if len(keys) == 1 and len(cameras_by_key[key]) == 1:
            names.setdefault(key, camera)
        elif camera in protected:
            unsplit.append(camera)
    return names, unsplit


def _build_labels(key: Key, members: Sequence[Observation]) -> list[str]:
    """Return the parts of the camera's full name. A label is used if all its paths agree on it."""
    labels = []
    for index, value in enumerate(key):
        texts = {obs.path[obs.key_tokens[index].label] if obs.key else value for obs in members}
        labels.append(texts.pop() if len(texts) == 1 else value)
    tokens = members[0].key_tokens
    parts: list[str] = []
    for index, label in enumerate(labels):
        if not index or tokens[index].slot.level != tokens[index - 1].slot.level:
            parts.append(label)
        elif label == key[index] or label != labels[index - 1]:
            separator = members[0].path[tokens[index].value.start - 1]
            parts[-1] += ("" if separator.isalnum() else separator) + key[index]
    return parts


def _count_common_labels(labels: Sequence[list[str]]) -> int:
    """Return how many leading parts all names share, leaving each name at least one."""
    count = 0
    while labels and all(
        len(parts) > count + 1 and parts[count] == labels[0][count] for parts in labels
    ):
        count += 1
    return count


def _build_entries(name: str, members: Sequence[Observation]) -> list[CameraEntry]:
    """Return an entry for each set of slots by which paths reach this camera."""
    is_established = len(members) >= MIN_ESTABLISHED_PATHS or any(
        obs.entry and obs.entry.is_established for obs in members
    )
    examples: dict[tuple[object, ...], CameraEntry] = {}
    for observation in members:
        slots = [token.slot for token in observation.key_tokens]
        if tuple(slots) not in examples:
            examples[tuple(slots)] = CameraEntry(name, observation.path, slots, is_established)
    return list(examples.values())
