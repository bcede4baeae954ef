import functools
import http.server
import threading

import pytest

from stages.core.weights import resolve_weights
from storage.errors import NightsiftError


@pytest.mark.slow
def test_checkpoint_is_downloaded_once(tmp_path, tiny_mdetr, monkeypatch):
    monkeypatch.setattr("stages.core.weights.user_cache_path", lambda name: tmp_path)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tiny_mdetr.parent)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        url = f"http://127.0.0.1:{server.server_port}/"
        try:
            weights = resolve_weights(url + tiny_mdetr.name, {})
            assert weights.resolve_path().read_bytes() == tiny_mdetr.read_bytes()
            with pytest.raises(NightsiftError, match=r"could not download .*missing\.pth \(.*404"):
                resolve_weights(url + "missing.pth?token=secret", {}).resolve_path()
        finally:
            server.shutdown()
    assert list(tmp_path.iterdir()) == [weights.resolve_path()]
