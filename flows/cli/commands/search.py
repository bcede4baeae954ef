"""The command that finds footage by similarity."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from flows.cli.app import register_command
from flows.cli.options import open_project
from flows.terminal.output import (
    CommandResult,
    format_count,
    format_duration,
    format_timestamp,
    print_line,
    show_table,
)

if TYPE_CHECKING:
    from pipeline.config.context import CommandOptions
    from pipeline.results.base import Result


def _show_search_hits(result: CommandResult) -> None:
    show_table(
        ["similarity", "start (UTC)", "video", "seconds", "best at"],
        (
            (
                f"{hit['similarity']:.3f}",
                format_timestamp(hit["start_utc"]),
                hit["video"],
                f"{hit['start_s']:.1f}-{hit['end_s']:.1f}",
                f"{hit['peak_s']:.1f}",
            )
            for hit in result["moments"]
        ),
    )
    searched = result["searched"]
    print_line(
        f"{format_count(len(result['moments']), 'moment')} from "
        f"{format_count(searched['videos'], 'video')} ({format_duration(searched['hours'] * 3600)})"
    )
    if searched["without_embeddings"]:
        print_line(
            f"Left out, with no embeddings for these settings: {searched['without_embeddings']:,}"
        )


@register_command(_show_search_hits)
def search(
    options: "CommandOptions",
    words: Annotated[
        list[str] | None, Argument(help="What to look for.", show_default=False)
    ] = None,
    image: Annotated[Path | None, Option(metavar="FILE", help="Look for this image.")] = None,
    event: Annotated[
        str | None, Option(metavar="ID", help="Look for more like this event.")
    ] = None,
    limit: Annotated[int, Option(min=1, max=1000, help="How many matches to list.")] = 20,
) -> "Result":
    """Find the spans most similar to a text, an image or an event."""
    return open_project(options).search(
        " ".join(words or ()), image=image, event=event, limit=limit
    )
