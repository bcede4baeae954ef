"""The passwords ("auth strings") of the Prefect servers that nightsift starts."""

import os
import re
import secrets
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

_LOOPBACK_API = re.compile(r"http://(?:127\.0\.0\.1|localhost):(\d+)/api/?")


@dataclass(frozen=True)
class PrefectApi:
    """The URL and credentials of a Prefect server."""

    url: str
    auth_string: str = field(repr=False)

    def to_settings(self) -> Any:
        """Return the argument of `temporary_settings` that makes Prefect's clients use this API."""
        return {"api.url": self.url, "api.auth_string": self.auth_string}


def generate_auth_string() -> str:
    """Return a new random USER:PASSWORD."""
    return f"nightsift:{secrets.token_urlsafe(32)}"


def get_auth_path(port: int) -> Path:
    """Return the file that holds the auth string of the server that `serve` starts on `port`."""
    from prefect.settings import get_current_settings

    return get_current_settings().home.absolute() / f"nightsift-{port}.auth"


def load_or_create_auth_string(port: int) -> str:
    """Return the auth string for `serve`, and save it where only its owner can read it.

    Prefect's settings override the saved one, which otherwise stays valid across restarts.
    """
    from prefect.settings import get_current_settings

    settings = get_current_settings()
    configured = settings.server.api.auth_string or settings.api.auth_string
    auth_string = configured.get_secret_value() if configured else _read_auth_string(port)
    auth_string = auth_string or generate_auth_string()
    path = get_auth_path(port)
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
        file.write(f"{auth_string}\n")
    return auth_string


def find_saved_auth_settings() -> Any:
    """Return the settings that authenticate to the configured API, if `serve` started it."""
    from prefect.settings import get_current_settings

    api = get_current_settings().api
    match = _LOOPBACK_API.fullmatch(api.url or "")
    if match and not api.auth_string and (auth_string := _read_auth_string(int(match[1]))):
        return PrefectApi(match[0], auth_string).to_settings()
    return {}


def _read_auth_string(port: int) -> str:
    path = get_auth_path(port)
    return path.read_text().strip() if path.exists() else ""
