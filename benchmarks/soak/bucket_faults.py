"""Faults of an S3 server. Each function returns the number injected, by kind."""

import os
import re
import time
from collections import Counter
from contextlib import contextmanager
from unittest import mock

from fault_scenario import FaultScenario
from s3_server import S3Server

from benchmarks.soak.file_faults import (
    ARCHIVE_FAULTS,
    COMMANDS,
    inject_random_faults,
    report_history,
)
from benchmarks.soak.fixture import FIRST_NIGHT, SECOND_NIGHT
from benchmarks.soak.monitor import read_tables
from storage.errors import NightsiftError

_LISTING_REQUEST = re.compile(rb"GET [^ ]*[?&]list-type=2")
_ERROR_BODY = b"<Error><Code>ServiceUnavailable</Code><Message>Injected</Message></Error>"
_ERROR_RESPONSE = b"HTTP/1.1 503 Service Unavailable\r\nContent-Length: %d\r\n\r\n%s" % (
    len(_ERROR_BODY),
    _ERROR_BODY,
)
_LISTING_FAULTS_PER_STORE = 10


class _ListingFaultServer(S3Server):
    """Answers one listing with status 503, after `listings_until_fault` others."""

    listings_until_fault = -1  # negative: no fault is pending

    def _forward_bytes(self, source, target):
        def send_or_refuse(data):
            if _LISTING_REQUEST.match(data):
                self.listings_until_fault -= 1
                if self.listings_until_fault == -1:
                    return source.sendall(_ERROR_RESPONSE)
            return target.sendall(data)

        super()._forward_bytes(source, mock.Mock(wraps=target, sendall=send_or_refuse))


@contextmanager
def _start_server(directory):
    from s3fs import S3FileSystem

    with _ListingFaultServer(directory / "s3") as server:
        environment = server.environment | {"XDG_CACHE_HOME": str(directory / "cache")}
        S3FileSystem.clear_instance_cache()  # a cached client has an earlier server's address
        with mock.patch.dict(os.environ, environment):
            yield server


def disconnect_bucket(fixture, rng, count):
    """Disconnect the server of both archive and store during whole commands, for a random time."""
    directory, injected_count = fixture.directory / "outage", 0
    with _start_server(directory) as server:
        archive, store, reference_store = (server.create_bucket() for _ in range(3))
        for names in (FIRST_NIGHT, SECOND_NIGHT):
            for name in names:
                server.fs.put_file(str(fixture.archive / name), f"{archive}/{name}")
            if names is FIRST_NIGHT:
                fixture.run_in_process(archive, store)
            fixture.run_in_process(archive, reference_store)
        expected_tables = read_tables(server.fs, reference_store)
        with fixture.monitor_store(
            server.fs, store, directory / "cache", expected_tables
        ) as monitor:
            for _ in range(count):
                with fixture.start_run(store) as run:
                    monitor.wait_for_writes(
                        run, rng.randint(1, fixture.write_count // max(count, 2))
                    )
                    if not run.has_ended():
                        injected_count += 1
                        with server.simulate_outage():
                            time.sleep(rng.choice([0.1, 1, 10, 30]))
                assert run.process.returncode in (0, 1, 3), run.stderr
            fixture.complete_run(store)
    return {"bucket unreachable": injected_count}


def fail_listings(fixture, rng, count):
    """Fail one listing of a bucket store in each command. A command that fails is repeated."""
    directory, counts, kind = fixture.directory / "listings", Counter(), "listing answered 503"

    def call_with_failed_listing(command):
        server.listings_until_fault = int(rng.expovariate(1 / 15))
        try:
            command()
        except (OSError, NightsiftError):
            if server.listings_until_fault >= 0:
                raise
            command()
        finally:
            counts[kind] += server.listings_until_fault < 0
            server.listings_until_fault = -1

    with _start_server(directory) as server:
        while counts[kind] < count:
            target_count = min(count, counts[kind] + _LISTING_FAULTS_PER_STORE)
            scenario = FaultScenario(directory / str(counts[kind]), server.create_bucket())
            with report_history(scenario):
                with mock.patch.object(scenario, "call_command", call_with_failed_listing):
                    while counts[kind] < target_count:
                        scenario.remount_archive()
                        inject_random_faults(scenario, rng, 1, ARCHIVE_FAULTS)
                        rng.choice(COMMANDS)(scenario, rng.choice)
                scenario.recover_store()
    return counts
