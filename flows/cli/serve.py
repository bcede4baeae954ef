"""`serve`: the flows on a schedule, on this machine."""

import sys
from contextlib import ExitStack, chdir
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from prefect import serve
from prefect.client.schemas.schedules import CronSchedule
from prefect.deployments.runner import RunnerDeployment
from prefect.settings import get_current_settings, temporary_settings
from prefect.types.entrypoint import EntrypointType
from pydantic import ValidationError

from flows import nightly
from flows.cli.options import validate_flow
from flows.server.auth import find_saved_auth_settings, get_auth_path
from flows.server.prefect_server import start_persistent_server
from pipeline.config.context import CommandOptions, resolve_context
from pipeline.inventory.archives import resolve_archives, split_archive
from storage.errors import UsageError
from storage.hashing import hash_json
from storage.store.layout import Store

_NAME_TRANSLATION = str.maketrans("/%&><", "-----")


def serve_flows(
    options: CommandOptions, archive: str | None, deadline: str | None, cron: str, port: int
) -> dict[str, Any]:
    """Serve the flows until SIGINT or SIGTERM, and return the deployment's name and schedule.

    Only `run` has a schedule; the others are started manually.
    """
    context = validate_flow("run", options, archive=archive, deadline=deadline)
    store, timezone = context.store, context.settings.archive.timezone
    options = replace(
        options,
        store=str(store.root),
        config=options.config and str(Path(options.config).resolve()),
    )
    try:
        schedule = CronSchedule(cron=cron, timezone=timezone)
    except ValidationError:
        raise UsageError(f"--cron '{cron}': write five fields, as in '0 2 * * *'") from None
    # Two stores on one server must not overwrite each other's deployments.
    name = f"{store.root.name}-{hash_json(str(store.root))[:6]}".translate(_NAME_TRANSLATION)
    shared_parameters = asdict(options)
    run_parameters = {"archive": _make_archive_absolute(store, archive), "deadline": deadline}

    def create_deployment(flow: Any, parameters: dict[str, Any], **extra: Any) -> RunnerDeployment:
        return RunnerDeployment.from_flow(
            flow, name, parameters=parameters, entrypoint_type=EntrypointType.MODULE_PATH, **extra
        )

    with ExitStack() as stack:
        # Prefect imports a flow from the working directory, which may contain another flows/.
        stack.enter_context(chdir(Path(__file__).parents[2]))
        if resolve_context(options, must_exist=False).settings != context.settings:
            raise UsageError("a path in --set must be absolute here, or go in the --config file")
        if api := get_current_settings().api.url:
            stack.enter_context(temporary_settings(find_saved_auth_settings()))
            login_hint = ""
        else:
            server = stack.enter_context(start_persistent_server(port))
            stack.enter_context(temporary_settings(server.to_settings()))
            api = server.url
            login_hint = f"; the password is in {get_auth_path(urlsplit(api).port or port)}"
        deployments = [
            create_deployment(
                nightly.run, shared_parameters | run_parameters, schedules=[schedule]
            ),
            *(
                create_deployment(f, shared_parameters)
                for f in (nightly.rescore, nightly.regenerate, nightly.train)
            ),
        ]
        ui_url = get_current_settings().ui_url or api.removesuffix("/api")
        message = f"Serving '{name}' at '{cron}' ({timezone}). Runs show at {ui_url}{login_hint}"
        print(message, file=sys.stderr)
        serve(*deployments, limit=1, print_starting_message=False)
    return {"deployment": name, "cron": cron, "timezone": timezone}


def _make_archive_absolute(store: Store, archive: str | None) -> str | None:
    if not archive:
        return None
    [(source, location)] = resolve_archives(store, archive).items()
    return f"{source}={location}" if split_archive(archive)[0] else str(location)
