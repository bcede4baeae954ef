"""The commands that bring a store up to date."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from flows.cli.app import register_command
from flows.cli.options import (
    SchedulerOption,
    ScorersOption,
    add_run_overrides,
    open_project,
    run_in_flow,
)
from flows.terminal.output import (
    MAX_LISTED_ITEMS,
    CommandResult,
    format_count,
    format_duration,
    print_line,
    show_table,
)
from flows.terminal.summary import format_summary_lines

if TYPE_CHECKING:
    from pipeline.config.context import CommandOptions
    from pipeline.results.base import Result


ArchiveArgument = Annotated[
    str | None,
    Argument(help="A directory or bucket of videos, or NAME=LOCATION. The store remembers it."),
]
RetryFailedOption = Annotated[
    bool, Option("--retry-failed", help="Retry videos that could not be decoded.")
]
DeadlineOption = Annotated[
    str | None, Option(metavar="TIME", help="Stop by 06:00, or within 4h. The next run resumes.")
]


def show_summary(summary: CommandResult) -> None:
    """Print the summary of a flow run."""
    for line in format_summary_lines(summary):
        print(line)


def _show_layouts(layouts: CommandResult) -> None:
    for source, layout in layouts.items():
        for template in layout["templates"][:MAX_LISTED_ITEMS]:
            example, prefix = template["example"], "" if source == "default" else f"{source}: "
            start = f"starts {example['start_utc']}" if example["start_utc"] else "has no time"
            paths = format_count(template["path_count"], "path")
            print_line(f"Layout {prefix}{template['template']} ({paths})")
            print_line(f"  {example['path']} is of the camera '{example['camera']}', and {start}")
        for note in layout["notes"]:
            print_line(note)


def _show_plan(plan: CommandResult) -> None:
    _show_layouts(plan["layouts"])
    show_table(
        ["camera", "videos", "stale", "footage", "start times from"],
        (
            (
                name,
                camera["videos"],
                camera["stale"],
                format_duration(camera["hours"] * 3600),
                ", ".join(camera["time_sources"]),
            )
            for name, camera in plan["cameras"].items()
        ),
    )
    for item in plan["stale"]:
        print_line(f"{item['stage']}: {format_count(item['videos'], 'video')}: {item['reason']}")
    videos = plan["videos"]
    print_line(f"{videos['stale']:,} stale, {videos['fresh']:,} fresh, {videos['failed']:,} failed")
    if videos["outdated"]:
        print_line(
            f"{videos['outdated']:,} cannot be updated, as these settings need their footage"
        )
    if videos["stale"]:
        print_line(
            f"To decode: {format_count(plan['decode'], 'video')} "
            f"({format_duration(plan['decode_s'])}). "
            f"A run takes very roughly {format_duration(plan['estimated_s'])}."
        )


@register_command(show_summary)
def run(
    options: "CommandOptions",
    archive: ArchiveArgument = None,
    retry_failed: RetryFailedOption = False,
    scorers: ScorersOption = None,
    deadline: DeadlineOption = None,
    scheduler: SchedulerOption = None,
) -> CommandResult:
    """Scan, extract, score and publish: the nightly flow."""
    options = add_run_overrides(options, scorers=scorers, scheduler=scheduler)
    return run_in_flow(
        "run", options, archive=archive, retry_failed=retry_failed, deadline=deadline
    )


@register_command(_show_plan)
def plan(
    options: "CommandOptions",
    archive: ArchiveArgument = None,
    retry_failed: RetryFailedOption = False,
    scorers: ScorersOption = None,
) -> "Result":
    """Show the cameras, what is stale and why, and a rough cost."""
    from flows.terminal.progress import show_progress

    with show_progress() as progress:
        project = open_project(add_run_overrides(options, scorers=scorers), archive, progress)
        return project.plan(retry_failed=retry_failed)


@register_command(show_summary)
def rescore(
    options: "CommandOptions",
    scorers: ScorersOption = None,
    deadline: DeadlineOption = None,
    scheduler: SchedulerOption = None,
) -> CommandResult:
    """Score stored features again, without the footage."""
    options = add_run_overrides(options, scorers=scorers, scheduler=scheduler)
    return run_in_flow("rescore", options, deadline=deadline)


@register_command(show_summary)
def regenerate(
    options: "CommandOptions",
    stage: Annotated[str, Argument(help="Such as embeddings, text or events.")],
    scorers: ScorersOption = None,
    scheduler: SchedulerOption = None,
) -> CommandResult:
    """Rebuild one cache, and what depends on it."""
    options = add_run_overrides(options, scorers=scorers, scheduler=scheduler)
    return run_in_flow("regenerate", options, stage=stage)


@register_command(lambda served: print_line(f"Stopped serving '{served['deployment']}'"))
def serve(
    options: "CommandOptions",
    cron: Annotated[
        str, Option(metavar="SCHEDULE", help="Such as '0 2 * * *', in archive.timezone.")
    ],
    archive: ArchiveArgument = None,
    scorers: ScorersOption = None,
    deadline: DeadlineOption = None,
    scheduler: SchedulerOption = None,
    port: Annotated[
        int, Option(min=0, max=65535, help="For the Prefect server, if none is configured.")
    ] = 4200,
) -> CommandResult:
    """Serve `run` on a schedule, until it is stopped."""
    from flows.cli.serve import serve_flows

    options = add_run_overrides(options, scorers=scorers, scheduler=scheduler)
    return serve_flows(options, archive, deadline, cron, port)
