"""Read ground truth from a CSV file, UCF-Crime's annotation file, or masks."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from pipeline.common.text_io import read_text
from pipeline.config.schema import Settings
from pipeline.config.selection import Selector
from pipeline.inventory.path_parsing import parse_camera_and_start
from pipeline.labels.csv_io import parse_number, read_csv_rows
from pipeline.labels.masks import is_mask_path, read_masks
from pipeline.labels.name_matching import VideoNameMatcher
from stages.text.prompts import normalize_class_name
from storage.errors import UsageError, format_suggestion

SpanUnit = Literal["frame", "s"]
CsvRows = Iterator[tuple[int, dict[str, str]]]

_EXPECTED_COLUMNS = "video,label or video,start_frame,end_frame or video,start_s,end_s"
_UCF_LINE = re.compile(r"\s*(\S+)\s+([A-Za-z]\w*)((?:\s+-?\d+\s+-?\d+)+)\s*")
# Labels that probably mean "not anomalous", and would otherwise become class names.
_AMBIGUOUS_LABELS = {"0", "0.0", "no", "false", "none", "n/a", "na", "nan", "null", "-", "ok"}
_LABELS_WITHOUT_CLASS = {"normal", "anomalous", "anomaly", "abnormal", "1", "1.0", "yes", "true"}


@dataclass(frozen=True)
class TruthLabel:
    """One row's label of a video or of a span in it."""

    row: int
    is_anomalous: bool
    span: tuple[float, float] | None  # None: the whole video
    name: str = ""  # the anomaly's class, if the label names one

    def contradicts(self, other: "TruthLabel") -> bool:
        """Return whether the two labels mark the same footage as normal and as anomalous."""
        if self.is_anomalous == other.is_anomalous:
            return False
        anomalous, normal = (self, other) if self.is_anomalous else (other, self)
        if anomalous.span and normal.span:
            return anomalous.span[0] < normal.span[1] and normal.span[0] < anomalous.span[1]
        return normal.span is None


@dataclass
class VideoGroundTruth:
    """All labels of one video."""

    labels: list[TruthLabel] = field(default_factory=list)
    is_test_split: bool = False  # from the `split` column
    mask_frame_count: int | None = None  # the length of its mask

    @property
    def row(self) -> int:
        """The row number of the first label."""
        return self.labels[0].row

    @property
    def is_anomalous(self) -> bool:
        """Whether any label is anomalous."""
        return any(label.is_anomalous for label in self.labels)


@dataclass(frozen=True)
class GroundTruth:
    """The labels of a set of videos, by video name."""

    path: Path | None  # None: from marks
    unit: SpanUnit | None  # None: labels of whole videos
    videos: dict[str, VideoGroundTruth]


def read_truth(
    path: Path, known: Collection[str], selector: Selector, settings: Settings
) -> GroundTruth:
    """Return the labels in `path`, with their video names resolved to those in `known`.

    A name that matches no video raises UsageError, unless `selector` excludes it.
    """
    unit, rows = _read_rows(path)
    matcher = VideoNameMatcher(known)
    videos: dict[str, VideoGroundTruth] = {}
    row_count = 0
    for row_number, cells in rows:
        row_count += 1
        try:
            if (video := matcher.find_video(cells["video"])) is None:
                name = cells["video"].replace("\\", "/").removeprefix("./")
                if not selector.matches(name, *parse_camera_and_start(name, 0, settings)):
                    continue
                hint = format_suggestion(name, known)
                raise ValueError(f"the store has no video '{name}'.{hint}")
            label = _parse_label(row_number, cells, unit)
            entry = videos.setdefault(video, VideoGroundTruth())
            if other := next(filter(label.contradicts, entry.labels), None):
                raise ValueError(f"with row {other.row}, it calls '{video}' normal and anomalous")
        except ValueError as error:
            raise UsageError(f"{path}, row {row_number}: {error}") from error
        entry.labels.append(label)
        entry.is_test_split |= cells.get("split", "").lower() in ("test", "testing")
        entry.mask_frame_count = int(cells["mask frames"]) if "mask frames" in cells else None
    if not row_count:
        raise UsageError(f"{path} has no data rows: add a row for each video below the header")
    return GroundTruth(path, unit, videos)


def _read_rows(path: Path) -> tuple[SpanUnit | None, CsvRows]:
    if is_mask_path(path):
        return "frame", _iter_mask_rows(path)
    text = read_text(path, "file")
    if _UCF_LINE.fullmatch(text.lstrip().partition("\n")[0]):
        return "frame", _iter_ucf_rows(path, text)
    header, rows = read_csv_rows(path, text, _EXPECTED_COLUMNS)
    units: tuple[SpanUnit, ...] = ("frame", "s")
    for unit in units:
        if {f"start_{unit}", f"end_{unit}"} <= set(header):
            return unit, rows
    if "label" not in header or any(name.startswith(("start", "end")) for name in header):
        raise UsageError(f"{path} has the columns {','.join(header)}: it needs {_EXPECTED_COLUMNS}")
    return None, rows


def _iter_ucf_rows(path: Path, text: str) -> CsvRows:
    """Convert UCF-Crime's spans, which count from 1, include their end, and are padded with -1."""
    for row_number, line in enumerate(text.splitlines(), 1):
        if match := _UCF_LINE.fullmatch(line):
            pairs = np.array(match[3].split(), int).reshape(-1, 2)
            spans = [(max(start - 1, 0), end) for start, end in pairs if start >= 0]
            yield from _iter_span_rows(row_number, {"video": match[1], "label": match[2]}, spans)
        elif line.strip():
            raise UsageError(
                f"{path}, row {row_number}: expected a name, a class and pairs of frames"
            )


def _iter_mask_rows(path: Path) -> CsvRows:
    for row_number, (name, masks) in enumerate(read_masks(path), 1):
        is_anomalous = masks.reshape(len(masks), -1).any(axis=1)
        spans = np.flatnonzero(np.diff(is_anomalous, prepend=False, append=False)).reshape(-1, 2)
        cells = {"video": name, "mask frames": str(len(masks))}
        yield from _iter_span_rows(row_number, cells, spans.tolist())


def _iter_span_rows(row_number: int, cells: dict[str, str], spans: list[Any]) -> CsvRows:
    for start, end in spans or [("", "")]:
        yield row_number, cells | {"start_frame": str(start), "end_frame": str(end)}


def _parse_label(row_number: int, cells: dict[str, str], unit: SpanUnit | None) -> TruthLabel:
    label = normalize_class_name(cells.get("label", ""))
    lowercase = label.lower()
    if lowercase in _AMBIGUOUS_LABELS or not (lowercase or unit):
        raise ValueError(f"the label is '{lowercase}': write 'normal', or the anomaly's name")
    name = "" if lowercase in _LABELS_WITHOUT_CLASS else label
    start, end = cells.get(f"start_{unit}", ""), cells.get(f"end_{unit}", "")
    if not (start or end):
        return TruthLabel(row_number, lowercase not in ("", "normal"), None, name)
    is_integer = unit == "frame"
    span = parse_number(start, is_integer=is_integer), parse_number(end, is_integer=is_integer)
    if span[0] >= span[1]:
        raise ValueError(f"the span {start} to {end} is empty (ends are excluded)")
    return TruthLabel(row_number, lowercase != "normal", span, name)
