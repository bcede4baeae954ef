"""Comparing code versions: processes that differ could cache different results under one key."""

import hashlib
from importlib.metadata import version
from pathlib import Path

from stages.registry import get_plugin_versions
from storage.errors import NightsiftError, format_error

_PACKAGES = ("nightsift", "flows", "pipeline", "stages", "storage")
_REMEDY = "install the same version, and restart it"


def _hash_source() -> str:
    root, digest = Path(__file__).parents[2], hashlib.sha256()
    for package in _PACKAGES:
        for path in sorted((root / package).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:8]


# Installs from different commits share a version number. The hash is computed once, since a worker
# that outlives an upgrade keeps running the code that it imported.
_VERSION = f"{version('nightsift')}+{_hash_source()}"


def get_running_version() -> str:
    """Return "VERSION+SOURCE_HASH" of the nightsift in this process."""
    return _VERSION


def check_version(process_name: str, remote_version: str | Exception) -> None:
    """Raise NightsiftError unless another process's `get_running_version()` equals this one's."""
    if remote_version != _VERSION:
        installed = (
            f"nightsift {remote_version}"
            if isinstance(remote_version, str)
            else f"another nightsift or none ({remote_version})"
        )
        raise NightsiftError(f"{process_name} has {installed}, and this is {_VERSION}: {_REMEDY}")


def check_plugin_versions(process_name: str, remote_versions: dict[str, str] | Exception) -> None:
    """Raise NightsiftError unless `remote_versions` has each local plugin, at the same version.

    Further plugins are allowed, since no job can refer to them.
    """
    if isinstance(remote_versions, Exception):
        raise NightsiftError(
            f"{process_name} cannot load its plugins: {format_error(remote_versions)}"
        )
    for name, local_version in get_plugin_versions().items():
        if (remote_version := remote_versions.get(name)) != local_version:
            installed = f"plugin {name} {remote_version}" if remote_version else f"no plugin {name}"
            raise NightsiftError(
                f"{process_name} has {installed}, and this process has {local_version}: {_REMEDY}"
            )
