"""The commands that create, inspect and maintain a store."""

import shlex
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from rich.prompt import Confirm
from typer import Argument, Option

from flows.cli.app import register_command
from flows.cli.options import resolve_options
from flows.terminal.output import (
    MAX_LISTED_ITEMS,
    CommandResult,
    format_count,
    format_duration,
    format_timestamp,
    print_line,
    show_table,
)
from storage.errors import UsageError

if TYPE_CHECKING:
    from pipeline.config.context import CommandOptions
    from pipeline.results.base import Result


def _show_status(status: CommandResult) -> None:
    videos = status["videos"]
    print_line(f"Store {status['store']}")
    for source, location in status["archives"].items():
        print_line(f"Archive {location}" if source == "default" else f"Archive {source}={location}")
    print_line(
        f"{format_count(videos['total'], 'video')}: {videos['ok']:,} ok, {videos['partial']:,} "
        f"partial, {videos['failed']:,} failed; {videos['without_footage']:,} without footage"
    )
    show_table(
        ["camera", "videos", "footage", "latest (UTC)", "events", "baseline"],
        (
            (
                name,
                camera["videos"],
                format_duration(camera["hours"] * 3600),
                format_timestamp(camera["latest_utc"]),
                camera["events"],
                camera["baseline"]["state"] if camera["baseline"] else "",
            )
            for name, camera in status["cameras"].items()
        ),
    )
    for name, camera in status["cameras"].items():
        if camera["has_drifted"]:
            print_line(
                f"Drifted: {name} has {camera['alarms_per_hour']:.1f} alarms an hour on its latest "
                f"day, and had {camera['alarms_per_hour_before']:.1f}. If its view has changed: "
                f"nightsift train scene --camera {shlex.quote(name)} --since DATE"
            )
    show_table(
        ["cache", "recipes", "files", "MB"],
        (
            (
                stage,
                cache["recipes"],
                cache["files"],
                "about " * cache["is_estimate"] + f"{cache['bytes'] / 1e6:,.1f}",
            )
            for stage, cache in status["caches"].items()
        ),
    )
    show_table(
        ["latest runs (UTC)", "flow", "status", "cause"],
        (
            (format_timestamp(run["started_utc"]), run["flow"], run["status"], _describe_cause(run))
            for run in status["runs"]
        ),
    )
    if (marks := status["marks"])["total"]:
        print_line(
            f"{format_count(marks['total'], 'mark')}: {marks['without_footage']:,} on footage "
            f"that is gone, {marks['orphaned']:,} on no video of this store"
        )
    if video_count := status["implausible_starts"]:
        print_line(f"Dated before 2001 or in the future: {format_count(video_count, 'video')}")
    for problem in status["problems"][-MAX_LISTED_ITEMS:]:
        print_line(f"{problem['status'].capitalize()}: {problem['video']}: {problem['error']}")


def _describe_cause(run: CommandResult) -> str:
    causes = [
        run["error"],
        run["failed_now"] and f"{format_count(run['failed_now'], 'video')} failed",
        run["silent_cameras"] and f"silent: {', '.join(run['silent_cameras'][:MAX_LISTED_ITEMS])}",
    ]
    return "; ".join(filter(None, causes))


def _show_import(result: CommandResult) -> None:
    videos = format_count(result["total"], "video")
    print_line(f"{videos} of width {result['width']}: {result['imported']:,} new")
    if result["frames_assumed"]:
        print_line(
            f"{result['frames_assumed']:,} have a length assumed from their rows: see --videos"
        )


def _show_init(result: CommandResult) -> None:
    print_line(f"Wrote {result['settings']}. Give it to `nightsift run` with --config.")


def _show_demo(result: CommandResult) -> None:
    videos = format_count(result["videos"], "drawn video")
    print_line(f"{videos} in {result['archive']}, with a cyclist and a fire")


def _show_verify(result: CommandResult) -> None:
    notes = {
        "repaired": "Repaired",
        "dropped": "Deleted, to be made again by a run that needs it",
        "reset": "Rebuilt empty (give the next run its ARCHIVE and --config again)",
        "lost": "Cannot be made again",
    }
    print_line(
        f"{format_count(result['checked'], 'file')} read, {len(result['damaged']):,} damaged"
    )
    lost_first = sorted(result["damaged"], key=lambda file: file["outcome"] != "lost")
    for file in lost_first[:MAX_LISTED_ITEMS]:
        suffix = f" ({file['video']})" if file["video"] else ""
        print_line(f"{notes[file['outcome']]}: {file['path']}{suffix}")
    if result["failed_now"]:
        print_line("Restore those or their footage. `verify --discard` deletes such cache files.")


def _show_gc(result: CommandResult) -> None:
    if by_stage := result["by_stage"].items():
        rows = (
            (stage, total["files"], f"{total['bytes'] / 1e6:,.1f}") for stage, total in by_stage
        )
        show_table(["cache", "files", "MB"], rows)
    verb = "Freed" if result["deleted"] else "--delete would free"
    print_line(f"{verb} {_format_size(result)}")
    if (kept := result["kept_without_footage"])["files"]:
        print_line(f"Kept, as their footage is gone: {_format_size(kept)} (see --older-than)")


def _show_forget(result: CommandResult) -> None:
    if "taken_in_again" in result:
        verb = "takes" if result["is_done"] else "would take"
        print_line(
            f"The next run {verb} in {format_count(result['taken_in_again'], 'video')} again"
        )
        return
    verb = "Forgot" if result["deleted"] else "Would forget"
    print_line(
        f"{verb} {format_count(result['videos'], 'video')} with "
        f"{format_count(result['marks'], 'mark')} and {format_count(result['reports'], 'report')}: "
        f"{_format_size(result)}"
    )
    for video in result["examples"][:MAX_LISTED_ITEMS]:
        print_line(f"  {video}")
    if result["videos"] > MAX_LISTED_ITEMS:
        print_line(f"  and {result['videos'] - MAX_LISTED_ITEMS:,} more")
    for cause in result["not_seen"][:MAX_LISTED_ITEMS]:
        print_line(f"New files may have been missed: {cause}")
    if result["baselines_changed"]:
        print_line("They were in a camera's baseline, which the next run fits without them")
    if models := result["models_trained_on_them"]:
        print_line(f"Trained on them, and not deleted: {', '.join(models)}")


def _show_unpublish(result: CommandResult) -> None:
    print_line(
        f"Removed the rows of '{result['scorer']}' for {format_count(result['videos'], 'video')}"
    )


def _format_size(counts: CommandResult) -> str:
    return f"{counts['bytes'] / 1e6:,.1f} MB in {format_count(counts['files'], 'file')}"


@register_command(_show_status)
def status(options: "CommandOptions") -> "Result":
    """Show what the store holds."""
    from pipeline.monitoring.status import get_store_status

    return get_store_status(resolve_options(options))


@register_command(_show_verify)
def verify(
    options: "CommandOptions",
    discard: Annotated[
        bool, Option("--discard", help="Delete corrupt features whose footage is gone.")
    ] = False,
) -> "Result":
    """Find corrupt files, and rebuild them."""
    from flows.dask.executor import open_executor
    from flows.terminal.progress import show_progress
    from pipeline.computation.state import Runtime
    from pipeline.operations.verify import resolve_verify_context, verify_store

    context = resolve_verify_context(options)
    with show_progress() as progress, open_executor() as executor:
        return verify_store(context, Runtime(executor, progress), discards=discard)


@register_command(_show_gc)
def gc(
    options: "CommandOptions",
    delete: Annotated[bool, Option("--delete", help="Delete it. Without this, only show.")] = False,
    older_than: Annotated[
        int | None,
        Option(metavar="DAYS", min=1, help="Also features without footage, of videos this old."),
    ] = None,
    allow_missing_archive: Annotated[
        bool,
        Option(
            "--allow-missing-archive",
            help="With --older-than: treat an empty or unreachable archive as deleted.",
        ),
    ] = False,
) -> "Result":
    """Show or delete the cache files that nothing uses."""
    from flows.terminal.progress import show_progress
    from pipeline.operations.gc import collect_garbage

    with show_progress() as progress:
        return collect_garbage(
            resolve_options(options),
            progress,
            deletes=delete,
            older_than_days=older_than or 0,
            allow_missing_archive=allow_missing_archive,
        )


@register_command(_show_forget)
def forget(
    options: "CommandOptions",
    dry_run: Annotated[bool, Option("--dry-run", help="Only show what would be deleted.")] = False,
    undo: Annotated[bool, Option("--undo", help="Let the next run ingest them again.")] = False,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask for confirmation.")] = False,
) -> "Result":
    """Delete all that was made from the selected videos, marks too, and keep them out."""
    from flows.terminal.progress import show_progress
    from pipeline.operations.forget import forget_videos, undo_forget

    context = resolve_options(options)

    def apply_selection(*, writes: bool) -> "Result":
        with show_progress() as progress:
            return (undo_forget if undo else forget_videos)(context, progress, writes=writes)

    if not (dry_run or undo or yes):
        preview = apply_selection(writes=False)
        with redirect_stdout(sys.stderr):  # stdout may be a JSON document
            _show_forget(preview.model_dump())
            if not (
                sys.stdin.isatty()
                and Confirm.ask("This cannot be undone. Delete them?", default=False)
            ):
                raise UsageError("nothing was deleted: confirm at a terminal, or add --yes")
    return apply_selection(writes=not dry_run)


@register_command(_show_unpublish)
def unpublish(
    options: "CommandOptions",
    scorer: Annotated[str, Argument(help="A scorer or model, as in the `scorer` column.")],
) -> "Result":
    """Remove a scorer's rows from the scores and events tables."""
    from flows.terminal.progress import show_progress
    from pipeline.operations.unpublish import unpublish_scorer

    with show_progress() as progress:
        return unpublish_scorer(resolve_options(options), scorer, progress)


@register_command(_show_import)
def import_(
    options: "CommandOptions",
    directory: Annotated[Path, Argument(help="A directory of NAME.npy, a file for each video.")],
    videos: Annotated[
        Path | None, Option(metavar="FILE", help="A CSV of video,frames: the true lengths.")
    ] = None,
    fps: Annotated[float, Option(min=0.001, help="The videos' frame rate.")] = 30.0,
    row_frames: Annotated[int, Option(min=1, help="Frames that a row stands for.")] = 16,
) -> "Result":
    """Import published features, to train and score with no video."""
    from flows.terminal.progress import show_progress
    from pipeline.operations.import_features import FeatureTiming, import_features

    context = resolve_options(options, must_exist=False)
    with show_progress() as progress:
        return import_features(context, directory, videos, FeatureTiming(fps, row_frames), progress)


@register_command(_show_init)
def init(
    path: Annotated[Path, Argument(help="The file to write.")] = Path("nightsift.toml"),
) -> "Result":
    """Write a commented settings file."""
    from pipeline.operations.scaffold import write_settings

    return write_settings(path)


@register_command(_show_demo)
def demo(
    directory: Annotated[Path, Argument(help="The directory to create.")] = Path("demo"),
) -> "Result":
    """Generate a small example archive."""
    from pipeline.operations.scaffold import write_demo_archive

    return write_demo_archive(directory)
