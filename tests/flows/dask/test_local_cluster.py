"""The local cluster rejects clients that lack its certificate."""

import os

import psutil
import pytest
from distributed import Client, Security
from distributed.comm import connect
from processes import wait_until

from flows.dask.local_cluster import start_local_cluster


def get_listening_ports(*pids):
    connections = [c for pid in pids for c in psutil.Process(pid).net_connections()]
    return {c.laddr.port for c in connections if c.status == psutil.CONN_LISTEN}


@pytest.mark.slow
def test_every_port_requires_the_cluster_certificate():
    earlier_ports = get_listening_ports(os.getpid())
    with start_local_cluster() as cluster, Client(cluster, set_as_default=False) as client:
        workers = wait_until(lambda: client.scheduler_info(n_workers=-1)["workers"])
        [(worker_address, worker)] = workers.items()
        addresses = [cluster.scheduler_address, worker_address, worker["nanny"]]
        ports = get_listening_ports(os.getpid(), *client.run(os.getpid).values()) - earlier_ports
        assert {f"tls://127.0.0.1:{port}" for port in ports} == set(addresses)

        async def open_connection(address, security, timeout_s):
            arguments = security.get_connection_args("client")
            arguments["ssl_context"].load_verify_locations(cadata=cluster.security.tls_ca_file)
            (await connect(address, timeout=timeout_s, **arguments)).abort()

        other_security = Security.temporary()
        for address in addresses:
            client.sync(open_connection, address, cluster.security, 60)
            with pytest.raises(OSError):
                client.sync(open_connection, address, other_security, 0.5)
