"""The commands that show, review and export results."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from flows.cli.app import register_command
from flows.cli.options import ScorerOption, resolve_options
from flows.terminal.output import (
    CommandResult,
    format_count,
    format_timestamp,
    print_line,
    show_table,
)
from storage.errors import UsageError

if TYPE_CHECKING:
    from pipeline.config.context import CommandOptions
    from pipeline.results.base import Result

LabelOption = Annotated[str | None, Option(metavar="TEXT", help="Only events with this label.")]
VerdictOption = Annotated[
    Literal["true", "false", "unmarked"] | None,
    Option(case_sensitive=False, help="Only events with this verdict."),
]
LimitOption = Annotated[int, Option(min=0, help="How many events, highest score first; 0 for all.")]


def _show_events(result: CommandResult) -> None:
    show_table(
        ["score", "label", "start (UTC)", "video", "seconds", "verdict"],
        (
            (
                f"{event['score']:.2f}",
                event["label"] or "",
                format_timestamp(event["start_utc"]),
                event["video"],
                f"{event['start_s']:.1f}-{event['end_s']:.1f}",
                event["verdict"] or "",
            )
            for event in result["events"]
        ),
    )
    print_line(f"{len(result['events']):,} of {format_count(result['total'], 'event')}")
    _show_scorers(result)


def _show_scorers(result: CommandResult) -> None:
    if result["other_scorers"]:
        selected, others = (", ".join(result[key]) for key in ("scorers", "other_scorers"))
        print_line(f"These are the events of {selected}. For others, use --scorer: {others}")
        if video_count := result["videos_of_other_scorers"]:
            print_line(
                f"Left out, as only those have scored them: {format_count(video_count, 'video')}"
            )


def _show_report(result: CommandResult) -> None:
    print_line(
        f"{format_count(result['events'], 'event')} in {format_count(result['videos'], 'video')}"
    )
    _show_scorers(result)
    print_line(f"Report: {result['report']}")


def _show_review(result: CommandResult) -> None:
    print_line(f"Stopped, after {format_count(result['marked'], 'mark')}")
    if not result["is_published"]:
        print_line(
            "A run has the store. The marks are saved, and a run brings them into the tables."
        )


def _show_export(result: CommandResult) -> None:
    if "table" in result:
        clips = f" and {format_count(result['clips'], 'clip')}" if result["clips"] else ""
        events = format_count(result["events"], "event")
        print_line(f"Wrote {result['table']} ({events}){clips} to {result['folder']}")
        if result["without_footage"]:
            print_line(f"No clip, as the footage is gone: {result['without_footage']:,}")
        _show_scorers(result)
        return
    print_line(
        f"Wrote {format_count(result['exported'], 'video')} and videos.csv to {result['folder']}"
    )
    if result["without_features"]:
        print_line(
            f"Left out, with no embeddings for these settings: {result['without_features']:,}"
        )


@register_command(_show_events)
def events(
    options: "CommandOptions",
    scorer: ScorerOption = None,
    label: LabelOption = None,
    verdict: VerdictOption = None,
    limit: LimitOption = 20,
) -> "Result":
    """List the highest-scoring events."""
    from pipeline.tables.reader import list_top_events

    return list_top_events(resolve_options(options), scorer, limit, label, verdict)


@register_command(_show_report)
def report(
    options: "CommandOptions",
    out: Annotated[
        Path | None, Option(metavar="FILE", help="In place of STORE/reports/report.html.")
    ] = None,
    scorer: ScorerOption = None,
    limit: Annotated[int | None, Option(min=1, help="How many events get a thumbnail.")] = None,
) -> "Result":
    """Write the timeline and the top events as one HTML file."""
    from pipeline.reporting.report import DEFAULT_EVENT_LIMIT, write_report

    return write_report(resolve_options(options), scorer, limit or DEFAULT_EVENT_LIMIT, out)


@register_command(_show_review)
def review(
    options: "CommandOptions",
    port: Annotated[int, Option(min=0, max=65535, help="On 127.0.0.1; 0 for a free one.")] = 8765,
    scorer: ScorerOption = None,
) -> "Result":
    """Play, search and mark events in a browser."""
    from flows.web.review_server import serve_review

    def print_url(url: str) -> None:
        print(f"Reviewing at {url} (Ctrl-C stops)", file=sys.stderr, flush=True)

    return serve_review(resolve_options(options), scorer, port, print_url)


@register_command(_show_export)
def export(
    options: "CommandOptions",
    directory: Annotated[Path, Argument(help="The directory to create.")],
    events: Annotated[
        Literal["csv", "json"] | None, Option(case_sensitive=False, help="Write the events.")
    ] = None,
    clips: Annotated[bool, Option("--clips", help="Write the events, and an MP4 of each.")] = False,
    boxes: Annotated[bool, Option("--boxes", help="Clips, with the boxes drawn.")] = False,
    scorer: ScorerOption = None,
    label: LabelOption = None,
    verdict: VerdictOption = None,
    limit: LimitOption = 0,
    frames: Annotated[
        bool, Option("--frames", help="An embedding for each sampled frame, not each snippet.")
    ] = False,
) -> "Result":
    """Write events and their clips; or else the embeddings, as a .npy file for each video."""
    if not (events or clips or boxes):
        from pipeline.operations.export_features import export_features

        if scorer or label or verdict or limit:
            raise UsageError("those options choose events: add --events csv or --clips")
        return export_features(
            resolve_options(options), directory, "frame" if frames else "snippet"
        )
    if frames:
        raise UsageError("--frames is for embeddings: export them to a separate directory")
    from flows.terminal.progress import show_progress
    from pipeline.operations.export_events import EventExportOptions, export_events
    from pipeline.reporting.clips import ClipOptions
    from pipeline.tables.reader import EventFilter

    clip_options = ClipOptions(boxes) if clips or boxes else None
    export_options = EventExportOptions(
        EventFilter(scorer, label, verdict), limit, events or "csv", clip_options
    )
    with show_progress() as progress:
        return export_events(resolve_options(options), directory, export_options, progress)
