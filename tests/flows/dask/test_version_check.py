"""Comparing the plugins of the driver and a worker."""

import pytest

from flows.dask.version_check import check_plugin_versions
from storage.errors import NightsiftError


@pytest.fixture(autouse=True)
def local_plugin(monkeypatch):
    monkeypatch.setattr("flows.dask.version_check.get_plugin_versions", lambda: {"dark": "1+a"})


def test_additional_remote_plugins_are_accepted():
    check_plugin_versions("the worker", {"dark": "1+a", "other": "2+b"})


@pytest.mark.parametrize(
    ("remote_versions", "message"),
    [
        ({}, r"has no plugin dark, and this process has 1\+a"),
        ({"dark": "1+b"}, r"has plugin dark 1\+b, and this process has 1\+a"),
        (ImportError("no module"), "cannot load its plugins: no module"),
    ],
)
def test_plugin_mismatch_is_rejected(remote_versions, message):
    with pytest.raises(NightsiftError, match=f"the worker {message}"):
        check_plugin_versions("the worker", remote_versions)
