import os

import pytest

from stages.core.device import get_cpu_count


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="requires CPU affinity")
def test_cpu_count_follows_affinity_mask(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    allowed_cpus = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(allowed_cpus)])
    try:
        assert get_cpu_count() == 1
    finally:
        os.sched_setaffinity(0, allowed_cpus)
