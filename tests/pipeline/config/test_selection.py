import pytest
from layout_simulator import parse_utc

from pipeline.config.selection import Selection, Selector
from storage.errors import UsageError


def test_dates_select_whole_days_in_archive_timezone():
    selector = Selector(Selection(since="2026-03-01", until="2026-03-01"), "Asia/Tokyo")
    times = ["02-28T14:59", "02-28T15:00", "03-01T14:59", "03-01T15:00"]
    matches = [selector.matches("a", "gate", parse_utc(f"2026-{time}")) for time in times]
    assert matches == [False, True, True, False]


def test_invalid_date_is_rejected():
    with pytest.raises(UsageError, match="write 2026-03-01"):
        Selector(Selection(since="01/03/2026"), "UTC")


def test_unknown_camera_gives_suggestion():
    with pytest.raises(UsageError, match="Did you mean 'gate'"):
        Selector(Selection(cameras=["gat"]), "UTC").check_cameras({"gate"})
