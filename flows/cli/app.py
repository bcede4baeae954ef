"""What all commands share: their options, --json, errors and exit statuses."""

import functools
import inspect
import json
import resource
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, NoReturn, cast, get_args

import typer
from typer import Option

from flows.runtime import is_debugging
from flows.terminal.output import CommandResult, escape_unprintable
from storage.errors import NightsiftError, UsageError, format_error

if TYPE_CHECKING:
    from pipeline.config.context import CommandOptions
    from pipeline.results.base import Result

Command = Callable[..., "Result | CommandResult"]

_JSON_PARAMETER = inspect.Parameter(
    "as_json",
    inspect.Parameter.KEYWORD_ONLY,
    default=False,
    annotation=Annotated[bool, Option("--json", help="Print one JSON document.")],
)
# What Python, HDF5 and SQLite report when a write exceeds RLIMIT_FSIZE.
_FILE_SIZE_ERRORS = ("File too large", "disk I/O error")

app = typer.Typer(
    help="Find anomalies in video archives, computing nothing twice.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _parse_shared_options(
    store: Annotated[str, Option(metavar="DIR", help="The directory of caches and tables.")],
    config: Annotated[
        str | None, Option(metavar="FILE", help="Settings in TOML. The store remembers them.")
    ] = None,
    overrides: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="A setting for this command only."),
    ] = None,
    camera: Annotated[list[str] | None, Option(metavar="NAME", help="Only this camera.")] = None,
    since: Annotated[
        str | None, Option(metavar="DATE", help="Only videos that start on or after this.")
    ] = None,
    until: Annotated[
        str | None, Option(metavar="DATE", help="Only videos that start before this day ends.")
    ] = None,
    match: Annotated[
        list[str] | None, Option(metavar="GLOB", help="Only these relative paths.")
    ] = None,
) -> "CommandOptions":
    from pipeline.config.context import CommandOptions
    from pipeline.config.selection import Selection

    selection = Selection(camera or [], since, until, match or [])
    return CommandOptions(store, config, overrides or [], selection)


def _build_options(command_name: str, values: dict[str, Any]) -> "CommandOptions":
    """Return the shared options. If they are invalid for a flow, record a failed run."""
    try:
        return _parse_shared_options(**values)
    except UsageError:
        from pipeline.operations.run_lifecycle import FlowName, FlowRun, record_early_failure

        if command_name not in get_args(FlowName):
            raise
        flow = FlowRun(cast(FlowName, command_name))
        with record_early_failure(values["store"], flow):
            raise


def register_command(show: Callable[[CommandResult], None]) -> Callable[[Command], None]:
    """Return a decorator that registers a command, whose result `show` prints.

    The command gets --json, and the shared options if it has a parameter named `options`.
    """

    def register(command: Command) -> None:
        parameters = dict(inspect.signature(command).parameters)
        has_options = parameters.pop("options", None)
        shared = inspect.signature(_parse_shared_options).parameters if has_options else {}

        @functools.wraps(command)
        def invoke(as_json: bool, **values: Any) -> None:
            try:
                if shared:
                    shared_values = {name: values.pop(name) for name in shared}
                    values["options"] = _build_options(command.__name__, shared_values)
                result = command(**values)
            except Exception as error:
                _exit_with_error(error, as_json)
            document = result if isinstance(result, dict) else result.model_dump()
            if as_json:
                print(json.dumps(document, indent=2, default=lambda value: value.isoformat()))
            else:
                show(document)
            raise typer.Exit(3 if _needs_attention(document) else 0)

        all_parameters = [*shared.values(), *parameters.values(), _JSON_PARAMETER]
        signature = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in all_parameters])
        invoke.__dict__["__signature__"] = signature
        invoke.__annotations__ = {p.name: p.annotation for p in all_parameters}
        app.command(command.__name__.rstrip("_"))(invoke)

    return register


def _needs_attention(document: CommandResult) -> bool:
    if "run_id" not in document:
        return bool(document.get("failed_now"))
    from pipeline.results.run import TrainingSummary  # has the fields of every flow's summary

    return bool(TrainingSummary.model_validate(document).list_alerts())


def _exit_with_error(error: Exception, as_json: bool) -> NoReturn:
    if is_debugging():
        raise error
    message = format_error(error)
    size_limit, _ = resource.getrlimit(resource.RLIMIT_FSIZE)
    if size_limit != resource.RLIM_INFINITY and any(text in message for text in _FILE_SIZE_ERRORS):
        message += f" (ulimit -f limits each file to {size_limit:,} bytes)"
    elif not isinstance(error, NightsiftError | OSError):
        from pipeline.monitoring.run_table import get_log_path

        log_path = get_log_path(error)
        hint = f"the traceback is in {log_path}" if log_path else "NIGHTSIFT_DEBUG=1 shows where"
        message = f"{type(error).__name__}: {message} ({hint})"
    if as_json:
        print(json.dumps({"error": message}))
    print(f"error: {escape_unprintable(message)}", file=sys.stderr)
    raise typer.Exit(2 if isinstance(error, UsageError) else 1)
