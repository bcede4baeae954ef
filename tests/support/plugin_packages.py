"""Installing plugin distributions into a temporary directory."""

import sys
from contextlib import contextmanager
from importlib.metadata import distributions

import pytest

from stages.registry import reload_plugins


def write_distribution(directory, name, source, version="1.0"):
    """Write an installed distribution of one module, whose entry point is its `PLUGINS`."""
    module = name.replace("-", "_")
    metadata_directory = directory / f"{module}-{version}.dist-info"
    metadata_directory.mkdir(parents=True, exist_ok=True)
    (metadata_directory / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
    entry_points = f"[nightsift.plugins]\nmain = {module}:PLUGINS\n"
    (metadata_directory / "entry_points.txt").write_text(entry_points)
    (directory / f"{module}.py").write_text(source)


@contextmanager
def activate_distributions(directory):
    """Make the plugins in `directory` the only installed ones in this process."""

    def list_entry_points(group):
        installed = distributions(path=[str(directory)])
        return [entry for dist in installed for entry in dist.entry_points.select(group=group)]

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.syspath_prepend(directory)
        monkeypatch.setattr("stages.registry.entry_points", list_entry_points)
        reload_plugins()
        try:
            yield
        finally:
            for path in directory.iterdir():
                sys.modules.pop(path.name.removesuffix(".py"), None)
            reload_plugins()
