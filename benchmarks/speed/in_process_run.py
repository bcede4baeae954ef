"""The subprocess of `speed --without-prefect`: one run that needs neither Prefect nor Dask.

python -m benchmarks.speed.in_process_run ARCHIVE STORE [section.key=VALUE ...]
"""

import json
import sys

from flows.runtime import raise_gc_thresholds, suppress_library_logs
from nightsift import Project


def main(archive, store, *overrides):
    """Process `archive`, and print the summary as JSON."""
    suppress_library_logs()
    raise_gc_thresholds()
    summary = Project(store, archive, overrides=overrides, write_report=False).run()
    print(json.dumps(summary.model_dump()))


if __name__ == "__main__":
    main(*sys.argv[1:])
