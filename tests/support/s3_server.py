"""A real S3-compatible server on loopback (SeaweedFS), behind a proxy that simulates outages.

with S3Server(directory) as server:
    os.environ.update(server.environment)
    url = server.create_bucket()
    with server.simulate_outage():
        ...
"""

import json
import re
import shutil
import socket
import subprocess
import threading
import time
import uuid
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.parse import unquote

ACCESS_KEY, SECRET_KEY = "dummy-access-key", "dummy-secret-key"
_COMPONENTS = ("master", "volume", "filer", "s3")
_GET_REQUEST = re.compile(
    rb"GET /([^? ]+) HTTP/1.1\r\n(?:.*?Range: bytes=(\d+)-(\d+))?", re.S | re.I
)


def _find_free_ports(count):
    with ExitStack() as stack:
        listeners = (socket.create_server(("127.0.0.1", 0)) for _ in range(count))
        return [stack.enter_context(listener).getsockname()[1] for listener in listeners]


class S3Server:
    """A context manager that runs the server, with its data in `directory`."""

    def __init__(self, directory):
        self.directory = Path(directory)
        self.downloads = []  # (bucket/key, first byte, last byte), with None for a whole object
        self._is_offline, self._connections = False, set()

    def __enter__(self):
        import s3fs

        executable = shutil.which("weed")
        assert executable, "bucket tests need SeaweedFS: put its `weed` on PATH"
        self.directory.mkdir(parents=True, exist_ok=True)
        credentials = [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]
        user = {"name": "test", "credentials": credentials, "actions": ["Admin"]}
        (self.directory / "s3.json").write_text(json.dumps({"identities": [user]}))
        names = [f"{component}.port{kind}" for component in _COMPONENTS for kind in ("", ".grpc")]
        ports = dict(zip(names, _find_free_ports(len(names)), strict=True))
        flags = (
            "server -s3 -dir=. -s3.config=s3.json -ip=127.0.0.1 -ip.bind=127.0.0.1 "
            "-master.telemetry=false -s3.port.iceberg=0 -master.peers=none -volume.max=1000 "
            "-master.volumeSizeLimitMB=256 -volume.minFreeSpace=0 "
            "-filer.localSocket=filer.sock -s3.localSocket=s3.sock"
        )
        with (self.directory / "log").open("w") as log:
            command = [
                executable,
                *flags.split(),
                *(f"-{name}={port}" for name, port in ports.items()),
            ]
            self._process = subprocess.Popen(command, cwd=self.directory, stdout=log, stderr=log)
        self._ports = ports
        self._proxy = socket.create_server(("127.0.0.1", 0))
        threading.Thread(target=self._accept_connections, daemon=True).start()
        # The test's client bypasses the proxy, so its requests are not in `downloads`.
        self.fs = s3fs.S3FileSystem(
            key=ACCESS_KEY,
            secret=SECRET_KEY,
            endpoint_url=f"http://127.0.0.1:{ports['s3.port']}",
            client_kwargs={"region_name": "us-east-1"},
            use_listings_cache=False,
        )
        try:
            self._wait_until_listening()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._proxy.shutdown(socket.SHUT_RDWR)
        self._proxy.close()
        self._process.kill()
        self._process.wait()
        for component in _COMPONENTS:  # no flag changes the location of these sockets
            Path(
                f"/tmp/seaweedfs-{component}-grpc-{self._ports[f'{component}.port.grpc']}.sock"
            ).unlink(True)

    @property
    def environment(self):
        """The variables that direct an S3 client to this server, and to no other endpoint."""
        return {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self._proxy.getsockname()[1]}",
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": str(self.directory / "none"),
            "AWS_SHARED_CREDENTIALS_FILE": str(self.directory / "none"),
            "AWS_MAX_ATTEMPTS": "1",  # so that requests fail quickly during an outage
            "no_proxy": "127.0.0.1",
        }

    def create_bucket(self):
        """Create a bucket with a unique name, and return its URL."""
        name = f"test-{uuid.uuid4().hex[:12]}"
        self.fs.call_s3("create_bucket", Bucket=name)
        return f"s3://{name}"

    def upload_directory(self, directory, url):
        """Upload every file below `directory` to the prefix `url`."""
        for path in sorted(Path(directory).rglob("*")):
            if path.is_file():
                self.fs.pipe_file(
                    f"{url}/{path.relative_to(directory).as_posix()}", path.read_bytes()
                )

    def start_outage(self):
        """Close all open connections, and each new one until `end_outage`."""
        self._is_offline = True
        for connection in list(self._connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def end_outage(self):
        """Accept connections again."""
        self._is_offline = False

    @contextmanager
    def simulate_outage(self):
        """Make the server unreachable during the block."""
        self.start_outage()
        try:
            yield
        finally:
            self.end_outage()

    def _wait_until_listening(self):
        for _ in range(1200):
            assert self._process.poll() is None, (self.directory / "log").read_text()
            with suppress(OSError), socket.create_connection(("127.0.0.1", self._ports["s3.port"])):
                return
            time.sleep(0.05)
        raise TimeoutError((self.directory / "log").read_text())

    def _accept_connections(self):
        with suppress(OSError):
            while True:
                client, _ = self._proxy.accept()
                if self._is_offline:
                    client.close()
                    continue
                server = socket.create_connection(("127.0.0.1", self._ports["s3.port"]))
                for sockets in ((client, server), (server, client)):
                    threading.Thread(target=self._forward_bytes, args=sockets, daemon=True).start()

    def _forward_bytes(self, source, target):
        self._connections.add(source)
        with source, suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 18):
                if request := _GET_REQUEST.match(data):
                    span = (int(end) if end else None for end in request.groups()[1:])
                    self.downloads.append((unquote(request[1].decode()), *span))
                target.sendall(data)
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)
        self._connections.discard(source)
