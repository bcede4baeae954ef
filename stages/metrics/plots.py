"""Evaluation plots, written as PNG files."""

from collections.abc import Mapping, Sequence
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray
from sklearn.metrics import precision_recall_curve, roc_curve

from stages.metrics.ranking import RankingInput, compute_ranking_metrics

_DPI = 120
_MAX_CURVE_STEPS = 2000  # longer score curves are max-pooled


def plot_curves(output_directory: Path, scorers: Mapping[str, RankingInput], level: str) -> None:
    """Write roc.png and precision-recall.png, with a curve per scorer. `level` is for the title."""
    roc_axes, pr_axes = (Figure((5.5, 5), _DPI, layout="constrained").subplots() for _ in range(2))
    for name, (truth, scores, weights) in scorers.items():
        metrics = compute_ranking_metrics(truth, scores, weights)
        fpr, tpr, _ = roc_curve(truth, scores, sample_weight=weights)
        roc_axes.plot(fpr, tpr, label=f"{name}: AUC {metrics['auc']:.3f}")
        precision, recall, _ = precision_recall_curve(truth, scores, sample_weight=weights)
        label = f"{name}: AP {metrics['ap']:.3f}"
        pr_axes.plot(recall, precision, drawstyle="steps-post", label=label)
    chance_style: dict[str, Any] = {"color": "gray", "linestyle": ":", "label": "chance"}
    roc_axes.plot([0, 1], [0, 1], **chance_style)
    pr_axes.axhline(np.average(truth, weights=weights), **chance_style)
    roc_axes.set(
        title=f"ROC, by {level}", xlabel="false positive rate", ylabel="true positive rate"
    )
    pr_axes.set(title=f"Precision and recall, by {level}", xlabel="recall", ylabel="precision")
    for axes, name in ((roc_axes, "roc"), (pr_axes, "precision-recall")):
        axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
        axes.grid(alpha=0.25)
        axes.legend(loc="lower right" if axes is roc_axes else "lower left")
        _save_figure(axes.figure, output_directory / f"{name}.png")


def plot_video_scores(
    path: Path,
    video: str,
    scorers: Mapping[str, Mapping[str, NDArray[Any]]],
    true_spans_s: Sequence[tuple[float, float]],
) -> None:
    """Write each scorer's score over time to `path`, with the ground-truth spans shaded."""
    axes = Figure((9, 2.8), _DPI, layout="constrained").subplots()
    for index, span in enumerate(true_spans_s):
        axes.axvspan(*span, color="tab:red", alpha=0.13, lw=0, label=None if index else "truth")
    for name, rows in scorers.items():
        axes.plot(*_build_step_curve(rows), label=name)
    axes.set(xlabel="seconds", ylabel="score", ylim=(-0.02, 1.02), xmargin=0)
    axes.set_title(video, parse_math=False)
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    _save_figure(axes.figure, path)


def plot_prediction(path: Path, title: str, panels: Mapping[str, NDArray[Any]]) -> None:
    """Write `panels` side by side to `path`. Each is (height, width, channels) in [0, 1]."""
    figure = Figure((3.2 * len(panels), 3), _DPI, layout="constrained")
    for axes, (name, panel) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        is_error = name == "error"
        axes.imshow(panel, "inferno" if is_error else "gray", vmin=0, vmax=None if is_error else 1)
        axes.set(title=name, xticks=[], yticks=[])
    figure.suptitle(title, parse_math=False)
    _save_figure(figure, path)


def _build_step_curve(rows: Mapping[str, NDArray[Any]]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the x and y of a step curve, with NaN at each gap in the footage."""
    starts = np.arange(0, len(rows["score"]), ceil(len(rows["score"]) / _MAX_CURVE_STEPS))
    start_s, end_s = rows["start_s"][starts], np.maximum.reduceat(rows["end_s"], starts)
    score = np.maximum.reduceat(rows["score"], starts)
    connector = np.where(np.append(start_s[1:], np.inf) - end_s > 1e-3, np.nan, score)
    return np.c_[start_s, end_s, end_s].ravel(), np.c_[score, score, connector].ravel()


def _save_figure(figure: Any, path: Path) -> None:
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path)
