"""Videos whose clock is wrong."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow.parquet as pq

from pipeline.monitoring.drift import compute_alarm_drift
from pipeline.monitoring.status import get_store_status


def test_a_future_file_does_not_hide_drift():
    starts = datetime(2026, 3, 1, tzinfo=UTC).timestamp() + 86400 * np.array([0, 2, 4, 36500])
    drift = compute_alarm_drift(starts, np.full(4, 3600.0), np.array([1, 1, 40, 0]))
    assert drift == {"alarms_per_hour": 40, "alarms_per_hour_before": 1, "has_drifted": True}


def test_implausible_dates_are_flagged_and_add_no_coverage_rows(text_project):
    yesterday = datetime.now(UTC) - timedelta(days=1)
    dates = "1970-01-01", "2000-01-01", "2015-01-01", f"{yesterday:%Y-%m-%d}", "2099-01-01"
    text_project.add(*(f"gate/{date}_00-10-00.mp4" for date in dates))
    summary = text_project.run("retention.features_days=10000")
    flags = [row["is_start_plausible"] for row in text_project.table("videos")]
    assert flags == [False, False, True, True, False]
    assert (
        summary["implausible_starts"]
        == get_store_status(text_project.get_context()).implausible_starts
        == 3
    )
    assert summary["expired"]["files"] == 0
    days = pq.read_table(text_project.store / "tables/coverage")["date"].to_pylist()
    assert list(map(str, days[:2])) == list(dates[2:4]) and len(days) <= 3
