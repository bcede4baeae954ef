"""Describe an archive's layout for `plan`."""

import re
from collections import Counter
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from pipeline.layout.lexing.reading import read_path
from pipeline.layout.lexing.tokens import Zone
from pipeline.layout.parsing.parser import SourceParser
from pipeline.layout.parsing.state import SourceLayout

_FIELD_NAMES = {"y": "{year}", "m": "{month}", "d": "{day}"}
_MAX_TEMPLATE_COUNT = 10


def describe_source(
    layout: SourceLayout, parser: SourceParser, paths: Mapping[str, float]
) -> dict[str, Any]:
    """Return the most frequent templates of `paths`, which maps paths to modification times."""
    counts = Counter[str]()
    examples: dict[str, dict[str, Any]] = {}
    templates: dict[tuple[object, ...], str] = {}
    for path, modified_s in paths.items():
        camera, start = parser.parse(path, modified_s)
        reading = read_path(path)
        cache_key = (reading.clock, camera, start is None)
        if (template := templates.get(cache_key)) is None:
            template = _build_template(path, camera, parser, start is not None)
            templates[cache_key] = template
        counts[template] += 1
        if template not in examples:
            start_utc = None if start is None else datetime.fromtimestamp(start, UTC).isoformat()
            examples[template] = {"path": path, "camera": camera, "start_utc": start_utc}
    return {
        "path_count": len(paths),
        "templates": [
            {"template": template, "path_count": count, "example": examples[template]}
            for template, count in counts.most_common(_MAX_TEMPLATE_COUNT)
        ],
        "notes": [
            f"camera '{camera}' is kept as it is, because the settings or a chosen baseline name "
            f"it; its paths belong to {', '.join(parser.find_inferred_cameras(camera, paths))}"
            for camera in layout.unsplit
        ],
    }


def _build_template(path: str, camera: str, parser: SourceParser, has_start: bool) -> str:
    """Return `path` with its fields replaced by their names, and other variable text by *."""
    if setting := parser.find_explicit_setting(path):
        return setting
    reading = read_path(path)
    clock = reading.clock
    if clock is None:
        directory = camera.rpartition("/")[2]
        return "{camera}/**" if f"/{directory}/" in f"/{path}" else "**"
    spans = [
        span
        for token in parser.find_key_tokens(path)
        for span in (token.label, token.value)
        if path[span] in camera
    ]
    if not spans and reading.tokens.container and path[reading.tokens.container] in camera:
        spans.append(reading.tokens.container)
    fields = [(span, "{camera}") for span in spans]
    fields += [
        (token.value, "*")
        for token in reading.tokens.candidates
        if token.slot.zone in (Zone.PREFIX, Zone.SUFFIX)
    ]
    if clock.date:
        names = (_FIELD_NAMES[letter] for letter in parser.find_date_order(path))
        fields += zip(clock.date, names, strict=True)
    if has_start:
        parts = (clock.hour, clock.minute, clock.second, clock.epoch)
        labels = ("{hour}", "{minute}", "{second}", "{epoch}")
        fields += [
            (part, label) for part, label in zip(parts, labels, strict=True) if part and part.stop
        ]
    segments, position = [], 0
    for part, name in sorted(fields, key=lambda field: field[0].start):
        if part.start >= position:
            segments += [_mask_variable_text(path[position : part.start]), name]
            position = part.stop
    stem, dot, suffix = path[position:].rpartition(".")
    tail = "/".join("*" if text else "" for text in stem.split("/")) + dot + suffix
    template = re.sub(r"\*[^/{]*\*", "*", "".join(segments) + tail)
    return re.sub(r"\{camera\}(?:[^/{]*\{camera\})+", "{camera}", template)


def _mask_variable_text(text: str) -> str:
    return re.sub(r"[^\W_]*\d[^/]*(?<![-_. ])", "*", text)
