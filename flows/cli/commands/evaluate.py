"""The command that measures scorers."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from flows.cli.app import register_command
from flows.cli.options import open_project
from flows.terminal.output import CommandResult, format_count, format_metric, print_line, show_table

if TYPE_CHECKING:
    from pipeline.config.context import CommandOptions
    from pipeline.results.base import Result

_METRIC_KEYS = {
    "AUC": "auc",
    "AP": "ap",
    "base AUC": "base_auc",
    "novel AUC": "novel_auc",
    "top-1": "top1",
    "RBDC": "rbdc",
    "TBDC": "tbdc",
    "event recall": "event_recall",
    "false alarms an hour": "false_alarms_per_hour",
}


def _show_evaluation(result: CommandResult) -> None:
    results = result.get("scorers", [result])
    if "auc" in result:
        _show_ranking(results)
        if len(results) == 1:
            _show_details(result)
        _show_videos(result)
    if "marks" in result:
        _show_marks(results)
    if plots := result.get("plots"):
        print_line(f"Drew {format_count(plots['files'], 'plot')} in {plots['folder']}")


def _show_ranking(results: list[CommandResult]) -> None:
    rows = {
        result["scorer"]: result
        | {f"{g}_auc": result[g]["auc"] for g in ("base", "novel") if g in result}
        for result in results
    } | {f"baseline: {name}": metrics for name, metrics in results[0]["baselines"].items()}
    columns = {
        heading: key
        for heading, key in _METRIC_KEYS.items()
        if any(row.get(key) is not None for row in rows.values())
    }
    show_table(
        [f"by {results[0]['level']}", *columns],
        (
            (name, *(format_metric(row[key]) if key in row else "" for key in columns.values()))
            for name, row in rows.items()
        ),
    )


def _show_details(result: CommandResult) -> None:
    if result["level"] == "frame":
        print_line(
            f"AUC on anomalous videos only {format_metric(result['auc_anomalous_videos'])}, "
            f"macro AUC {format_metric(result['macro_auc'])}; "
            f"{format_count(result['frames'], 'frame')}, "
            f"and {result['unscored_frames']:,} left out as damaged"
        )
        rescaled = result["rescaled_per_video"]
        print_line(
            f"Rescaled per video, as papers do and nightsift never does: "
            f"AUC {format_metric(rescaled['auc'])}, Δs {format_metric(rescaled['delta_s'])}"
        )
    if "events" in result:
        print_line(
            f"{format_count(result['events'], 'event')}, {result['false_alarms']:,} false; "
            f"they cover {result['anomalous_frames_covered']:.0%} of anomalous frames and "
            f"{result['normal_frames_covered']:.0%} of normal ones"
        )
    groups = {name: g for g in ("base", "novel") if g in result for name in result[g]["classes"]}
    show_table(
        ["class", "", "anomalies", "top-1", "most often called"],
        (
            (
                name,
                groups.get(name, ""),
                class_metrics["anomalies"],
                format_metric(class_metrics["top1"]),
                next(iter(class_metrics["called"])),
            )
            for name, class_metrics in result.get("classes", {}).items()
        ),
    )
    if result["recipes"] > 1:
        print_line(
            f"These scores come from {result['recipes']} different settings or camera baselines"
        )


def _show_videos(result: CommandResult) -> None:
    videos = result["videos"]
    not_shared_count = videos.get("not_shared")
    print_line(
        f"{format_count(videos['evaluated'], 'video')}, {result['anomalous_share']:.0%} of "
        f"{result['level']}s anomalous. Left out: {videos['not_named']:,} that the file does not "
        f"name, {videos['not_scored']:,} without scores, {videos['trained_on']:,} trained on"
        + (
            f", {not_shared_count:,} that another of these scorers leaves out"
            if not_shared_count
            else ""
        )
    )
    for metrics in result.get("scorers", [result]):
        if baseline_count := metrics["videos"]["in_baseline"]:
            print_line(
                f"{metrics['scorer']}: its automatic baseline includes {baseline_count:,} of the "
                f"{format_count(videos['evaluated'], 'evaluated video')}, so the test data is "
                "not held out. `nightsift train scene` fits a baseline on other footage"
            )


def _show_marks(results: list[CommandResult]) -> None:
    count_keys = ("true", "false", "unmarked", "videos_trained_on")
    show_table(
        [
            "by marks",
            "precision",
            "true",
            "false",
            "unmarked events",
            "videos left out, trained on",
        ],
        (
            (
                result["scorer"],
                format_metric(result["marks"]["precision"]),
                *(result["marks"][key] for key in count_keys),
            )
            for result in results
        ),
    )


@register_command(_show_evaluation)
def evaluate(
    options: "CommandOptions",
    truth: Annotated[
        Path | None,
        Option(metavar="FILE", help="Spans or labels in CSV, UCF-Crime's file, or masks."),
    ] = None,
    scorers: Annotated[
        list[str] | None,
        Option("--scorer", metavar="NAME", help="A scorer or model. Repeat it to compare several."),
    ] = None,
    masks: Annotated[
        Path | None, Option(metavar="FILE", help="Pixel masks (.npz or .npy), for RBDC and TBDC.")
    ] = None,
    plots: Annotated[
        Path | None,
        Option(metavar="DIR", help="A new directory for curves and each video's scores."),
    ] = None,
) -> "Result":
    """Measure the published scores against a truth file, or the events against their marks."""
    return open_project(options).evaluate(truth, scorers=scorers or (), masks=masks, plots=plots)
