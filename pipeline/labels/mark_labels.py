"""Convert marks to ground truth. A mark labels only its span; other footage is unlabeled."""

import math
from collections.abc import Iterable
from itertools import chain

from pipeline.inventory.record import VideoRecord
from pipeline.labels.ground_truth import GroundTruth, TruthLabel, VideoGroundTruth
from pipeline.labels.marks import Mark, MarkStore
from storage.store.layout import Store


def build_truth_from_marks(store: Store, records: Iterable[VideoRecord]) -> GroundTruth:
    """Return a label for each mark. It has no class, as a verdict does not confirm the class."""
    mark_store = MarkStore(store)
    videos = {
        record.video: VideoGroundTruth(list(map(_convert_mark, marks)))
        for record in records
        if (marks := mark_store.get_marks(record.content))
    }
    return GroundTruth(None, "s", videos)


def build_normal_truth(store: Store, records: Iterable[VideoRecord]) -> GroundTruth:
    """Label all footage outside true marks as normal, for methods that train on normal data."""
    mark_store = MarkStore(store)
    videos = {
        record.video: VideoGroundTruth(_build_normal_labels(mark_store.get_marks(record.content)))
        for record in records
    }
    return GroundTruth(None, "s", videos)


def _convert_mark(mark: Mark) -> TruthLabel:
    return TruthLabel(0, mark.verdict == "true", (mark.start_s, mark.end_s))


def _build_normal_labels(marks: list[Mark]) -> list[TruthLabel]:
    true_spans = [(mark.start_s, mark.end_s) for mark in marks if mark.verdict == "true"]
    boundaries = [0, *chain.from_iterable(true_spans), math.inf]
    spans = zip(boundaries[::2], boundaries[1::2], strict=True)
    return [TruthLabel(0, False, (start, end)) for start, end in spans if start < end]
