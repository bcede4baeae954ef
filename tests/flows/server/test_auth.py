"""The auth strings of the Prefect servers that nightsift starts."""

import stat

import httpx
import psutil
import pytest
from prefect.settings import temporary_settings

from flows.server.auth import find_saved_auth_settings, get_auth_path, load_or_create_auth_string
from flows.server.prefect_server import start_temporary_server


@pytest.mark.slow
def test_temporary_server_requires_its_auth_string():
    with start_temporary_server() as api:

        def get_status(auth):
            return httpx.post(f"{api.url}/flows/filter", auth=auth, timeout=120).status_code

        assert get_status(None) == get_status(("nightsift", "wrong")) == 401
        assert get_status(tuple(api.auth_string.split(":"))) == 200
        for child in psutil.Process().children():
            assert api.auth_string not in " ".join(child.cmdline())
        assert api.auth_string not in repr(api)


@pytest.mark.slow
def test_saved_auth_string_is_private_stable_and_specific_to_its_server(tmp_path):
    def find_auth_string(url):
        with temporary_settings({"api.url": url}):
            return find_saved_auth_settings().get("api.auth_string")

    with temporary_settings({"home": tmp_path}):
        auth_string = load_or_create_auth_string(4200)
        assert load_or_create_auth_string(4200) == auth_string
        assert stat.S_IMODE(get_auth_path(4200).stat().st_mode) == 0o600
        assert find_auth_string("http://127.0.0.1:4200/api") == auth_string
        assert find_auth_string("http://127.0.0.1:4201/api") is None
        assert find_auth_string("http://example.test:4200/api") is None
        with temporary_settings({"server.api.auth_string": "admin:configured"}):
            assert load_or_create_auth_string(4200) == "admin:configured"
