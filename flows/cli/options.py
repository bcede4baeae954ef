"""The options that several commands take, and running a flow from a command."""

import json
import os
import time
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from flows.runtime import PROCESS_START_S
from flows.server.prefect_server import start_temporary_server
from flows.terminal.output import CommandResult

if TYPE_CHECKING:
    from pipeline.api import Project
    from pipeline.common.progress import Progress
    from pipeline.config.context import CommandOptions, RunContext
    from pipeline.operations.run_lifecycle import FlowName

ScorersOption = Annotated[
    list[str] | None,
    Option("--scorer", metavar="NAME", help="A scorer or model, in place of run.scorers."),
]
ScorerOption = Annotated[
    str | None, Option(metavar="NAME", help="The scorer whose results to use.")
]
SchedulerOption = Annotated[
    str | None, Option(metavar="ADDRESS", help="A Dask scheduler to run on, as run.scheduler.")
]

# A larger store takes longer to read than a worker takes to start, and needs the memory.
_MAX_PRESTART_VIDEOS = 10_000


def add_run_overrides(options: "CommandOptions", **values: object) -> "CommandOptions":
    """Return `options` with an override of the [run] section for each non-empty value."""
    overrides = [f"run.{k}={json.dumps(v, ensure_ascii=False)}" for k, v in values.items() if v]
    return replace(options, overrides=[*options.overrides, *overrides])


def open_project(
    options: "CommandOptions", archive: str | None = None, progress: "Progress | None" = None
) -> "Project":
    """Return the project of a command that is not a flow."""
    from pipeline.api import Project

    return Project.from_options(options, archive, progress=progress)


def resolve_options(options: "CommandOptions", *, must_exist: bool = True) -> "RunContext":
    """Return `resolve_context(options)`, which is imported only when a command runs."""
    from pipeline.config.context import resolve_context

    return resolve_context(options, must_exist=must_exist)


def validate_flow(name: "FlowName", options: "CommandOptions", **parameters: Any) -> "RunContext":
    """Return the context of a flow run. Raise UsageError if it would reject its parameters."""
    from pipeline.inventory.archives import resolve_archives
    from pipeline.operations.update import validate_update

    context = resolve_options(options, must_exist=not parameters.get("archive"))
    if "course" in parameters:
        parameters["course"].validate_request(context)
    else:
        validate_update(context, parameters.get("deadline"))
    if name == "run":
        resolve_archives(context.store, parameters.get("archive"))
    return context


def run_in_flow(name: "FlowName", options: "CommandOptions", **parameters: Any) -> CommandResult:
    """Run the flow `name` with `parameters`, and return its summary, timed from process start.

    Prefect's server, the first worker and this process do their slow imports concurrently.
    """
    from pipeline.monitoring.run_table import list_recent_runs
    from pipeline.operations.run_lifecycle import FlowRun, record_early_failure

    # The outermost block, so that it records the server's failure and not the client's.
    failure_recorder = record_early_failure(options.store, FlowRun(name))
    with failure_recorder, ExitStack() as stack:
        context = validate_flow(name, options, **parameters)
        server_stack, temporary_api = stack.enter_context(ExitStack()), None
        if not os.environ.get("PREFECT_API_URL"):
            temporary_api = server_stack.enter_context(start_temporary_server())
        from flows.dask.executor import prestart_cluster

        recent_runs = list_recent_runs(context.store, 10)
        is_large = any((run["videos"] or 0) > _MAX_PRESTART_VIDEOS for run in recent_runs)
        if not (is_large or context.settings.run.scheduler):
            stack.enter_context(prestart_cluster())
        from flows import nightly

        if temporary_api and not nightly.has_api():  # a profile or a .env file can name one too
            stack.enter_context(nightly.use_temporary_api(temporary_api))
        else:
            server_stack.close()
            stack.enter_context(nightly.use_configured_api())
        summary = nightly.call_flow(name, options, **parameters)
        elapsed_s = time.monotonic() - PROCESS_START_S
    durations = {"starting": round(elapsed_s - summary["seconds"], 2)} | summary["seconds_by_stage"]
    return summary | {"seconds": round(elapsed_s, 1), "seconds_by_stage": durations}
