"""Top-1 accuracy of the labels that a scorer gives to anomalies."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from stages.text.prompts import get_class_key


def compute_classification_metrics(label_pairs: Iterable[tuple[str, str]]) -> dict[str, Any]:
    """Return micro, macro and per-class top-1 accuracy from (true, predicted) labels."""
    confusion: dict[str, Counter[str]] = defaultdict(Counter)
    name_by_key: dict[str, str] = {}  # the first spelling of each true class
    for true_label, predicted_label in label_pairs:
        name = name_by_key.setdefault(get_class_key(true_label), true_label)
        confusion[name][predicted_label] += 1
    classes: dict[str, dict[str, Any]] = {}
    for name, counts in sorted(confusion.items()):
        key = get_class_key(name)
        correct_count = sum(count for label, count in counts.items() if get_class_key(label) == key)
        classes[name] = {
            "anomalies": counts.total(),
            "top1": correct_count / counts.total(),
            "called": dict(counts.most_common()),
        }
    accuracies = [metrics["top1"] for metrics in classes.values()]
    class_sizes = [metrics["anomalies"] for metrics in classes.values()]
    return {
        "top1": float(np.average(accuracies, weights=class_sizes)),
        "top1_by_class": float(np.mean(accuracies)),
        "classes": classes,
    }
