"""The entry points: the command line, the Prefect flows, and their Dask executor."""

from flows.runtime import disable_telemetry

disable_telemetry()
