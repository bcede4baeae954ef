"""The Prefect flows. Each returns its summary, and saves it as an artifact.

Prefect's UI builds its forms from these signatures and their `Args`.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, cast

from prefect import flow
from prefect.artifacts import create_markdown_artifact
from prefect.events.worker import EventsWorker
from prefect.runtime import deployment, flow_run
from prefect.settings import get_current_settings, temporary_settings
from prefect.states import Completed, Failed

from flows.dask.executor import open_executor
from flows.server.auth import PrefectApi, find_saved_auth_settings
from flows.terminal.progress import show_progress
from flows.terminal.summary import format_summary_lines
from pipeline.api import Project
from pipeline.config.context import CommandOptions
from pipeline.config.selection import Selection
from pipeline.operations.run_lifecycle import FlowName, FlowRun, record_early_failure
from pipeline.operations.train import TrainingOptions
from pipeline.results.run import RunSummary
from storage.errors import NightsiftError

Summary = dict[str, Any]
_ALL_VIDEOS = Selection()
_temporary_api_urls: set[str] = set()


class RunAlertError(NightsiftError):
    """The run finished, but needs attention: videos failed, or a camera is silent."""

    def __init__(self, summary: RunSummary) -> None:
        super().__init__("; ".join(summary.list_alerts()))
        self.summary = summary.model_dump()


@flow(name="nightsift-run", persist_result=False)
def run(
    store: str,
    archive: str | None = None,
    config: str | None = None,
    overrides: Sequence[str] = (),
    selection: Selection = _ALL_VIDEOS,
    deadline: str | None = None,
    retry_failed: bool = False,
) -> Summary:
    """Scan the archive, compute what is stale, and publish the tables.

    Args:
        store: The directory or bucket of caches and tables.
        archive: A directory or bucket of videos. Empty: those that the store remembers.
        config: A settings file. Empty: the last one that the store was given.
        overrides: Settings for this run only, such as events.threshold=0.5.
        selection: Only these cameras, dates or paths.
        deadline: When to stop, such as 06:00 or 4h. The next run resumes.
        retry_failed: Retry videos that could not be decoded.
    """
    with _open_project("run", store, config, overrides, selection, archive) as project:
        summary = project.run(retry_failed=retry_failed, deadline=deadline or None)
    return _create_final_state(summary)


@flow(name="nightsift-rescore", persist_result=False)
def rescore(
    store: str,
    config: str | None = None,
    overrides: Sequence[str] = (),
    selection: Selection = _ALL_VIDEOS,
    deadline: str | None = None,
) -> Summary:
    """Score stored features again, without the footage.

    Args:
        store: The directory or bucket of caches and tables.
        config: A settings file. Empty: the last one that the store was given.
        overrides: Settings for this run only, such as events.threshold=0.5.
        selection: Only these cameras, dates or paths.
        deadline: When to stop, such as 06:00 or 4h. The next run resumes.
    """
    with _open_project("rescore", store, config, overrides, selection) as project:
        summary = project.rescore(deadline=deadline or None)
    return _create_final_state(summary)


@flow(name="nightsift-regenerate", persist_result=False)
def regenerate(
    store: str,
    stage: str,
    config: str | None = None,
    overrides: Sequence[str] = (),
    selection: Selection = _ALL_VIDEOS,
) -> Summary:
    """Rebuild one stage's cache, and what depends on it.

    Args:
        store: The directory or bucket of caches and tables.
        stage: Such as embeddings, text or events.
        config: A settings file. Empty: the last one that the store was given.
        overrides: Settings for this run only, such as events.threshold=0.5.
        selection: Only these cameras, dates or paths.
    """
    with _open_project("regenerate", store, config, overrides, selection) as project:
        summary = project.regenerate(stage)
    return _create_final_state(summary)


@flow(name="nightsift-train", persist_result=False)
def train(
    store: str,
    course: TrainingOptions,
    config: str | None = None,
    overrides: Sequence[str] = (),
    selection: Selection = _ALL_VIDEOS,
) -> Summary:
    """Extract the labeled videos' missing features, and train a new version of a model.

    Args:
        store: The directory or bucket of caches and tables.
        course: The method, its labels file, and the model's name.
        config: A settings file. Empty: the last one that the store was given.
        overrides: Settings for this run only, such as train.steps=500.
        selection: Only these cameras, dates or paths.
    """
    with _open_project(course.flow, store, config, overrides, selection) as project:
        summary = project.train(course)
    return _create_final_state(summary)


def call_flow(name: FlowName, options: CommandOptions, **parameters: Any) -> Summary:
    """Run the flow `name`, and return its summary even if it has alerts."""
    flows: dict[FlowName, Callable[..., Summary]] = {
        "run": run,
        "rescore": rescore,
        "regenerate": regenerate,
        "train": train,
        "synthesize": train.with_options(name="nightsift-synthesize"),
    }
    try:
        return flows[name](**vars(options), **parameters)
    except RunAlertError as error:
        return error.summary


def has_api() -> bool:
    """Return whether Prefect's settings name a server."""
    return bool(get_current_settings().api.url)


def use_configured_api() -> AbstractContextManager[object]:
    """Authenticate to the server in Prefect's settings, if `serve` started it."""
    return temporary_settings(find_saved_auth_settings())


@contextmanager
def use_temporary_api(api: PrefectApi) -> Iterator[None]:
    """Report flow runs to `api`, without the logs, tasks and artifacts that it would discard."""
    _temporary_api_urls.add(api.url)
    with temporary_settings(api.to_settings() | {"logging.to_api.enabled": False}):
        try:
            yield
        finally:
            EventsWorker.drain_all(timeout=2)  # or it retries at exit, after the server stopped


def _get_scheduled_time() -> float | None:
    """Return when this run of a deployment was due, in epoch seconds; None for a direct call."""
    return flow_run.scheduled_start_time.timestamp() if deployment.id else None


def _get_persistent_api_url() -> str | None:
    api_url = get_current_settings().api.url
    return None if api_url in _temporary_api_urls else api_url


@contextmanager
def _open_project(
    name: FlowName,
    store: str,
    config: str | None,
    overrides: Sequence[str],
    selection: Selection,
    archive: str | None = None,
) -> Iterator[Project]:
    with record_early_failure(store, FlowRun(name, flow_run.id)):
        options = CommandOptions(store, config, overrides, selection)
    with show_progress() as progress, open_executor(_get_persistent_api_url()) as executor:
        yield Project.from_options(
            options,
            archive,
            executor=executor,
            progress=progress,
            run_id=flow_run.id,
            scheduled_at=_get_scheduled_time(),
        )


def _create_final_state(summary: RunSummary) -> Summary:
    """Create the artifact, and return a state. Prefect passes the state's data to the caller."""
    document = summary.model_dump()
    lines = list(format_summary_lines(document))
    if _get_persistent_api_url():
        code_block = "\n".join(f"    {line}" for line in lines)  # so that paths are not Markdown
        create_markdown_artifact(code_block, key=f"{flow_run.flow_name}-summary")
    if summary.list_alerts():
        error = RunAlertError(summary)
        return cast(Summary, Failed(message=f"Finished, but {error}", data=error))
    return cast(Summary, Completed(message=lines[0], data=document))
