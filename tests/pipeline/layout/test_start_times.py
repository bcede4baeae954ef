"""Start times: formats, identifiers, date orders, settings and clock changes."""

from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from layout_simulator import COPY_TIME, LayoutSimulator, parse_utc

from storage.errors import UsageError


def read_starts(paths, *overrides):
    simulator = LayoutSimulator(*overrides)
    simulator.run_inference(paths)
    return simulator.get_start_times(paths)


@pytest.mark.parametrize(
    "path",
    [
        "gate/2026-03-01T17:05:10-05:00.mp4",
        "gate/2026-03-01T23-05-10+0100.mp4",
        "gate/2026-03-01_22-05-10-0100.mp4",
        "gate/20260301220510123.mp4",
        "gate/20260301_220510_20260301_221510.mp4",
        "gate/260301_220510.mp4",
        "gate/2026-03-01/260301_220510.mp4",
        "gate/01Mar2026_220510.mp4",
        "gate/202603-01_220510.mp4",
        "gate/2026-03-01/220510-22.15.00.mp4",
        "gate/2026/03/01/2026.03.01-22h05m10s.mp4",
        "gate/20260301220510a.mp4",
        "gate/2026-03-01/22/0510.mp4",
        "2026-03-01/22/01/05.10.mp4",
        "01_02_2026-03-01_22-05-10.mp4",
        "gate/2026年03月01日22时05分10秒.mp4",
        "gate/2026-03-01 at 10.05.10 PM.mp4",
        "gate/22-05-10_2026-03-01.mp4",
        "gate/1772402710123456.mp4",
        "G4 Pro 3-1-2026, 11.05.10pm GMT+1 - 3-1-2026, 11.15.00pm GMT+1.mp4",
    ],
)
def test_time_format_is_parsed(path):
    assert read_starts([path]) == ["2026-03-01 22:05:10"]


def test_counter_after_time_does_not_shift_fields():
    paths = ["gate/13-03-2026_120510_1234.mp4", "11/26/12/11/10/10/10/13-video.mp4"]
    assert read_starts(paths) == ["2026-03-13 12:05:10", "2026-12-11 10:10:10"]


def test_time_with_hour_unit_is_parsed():
    assert read_starts(["gate/2026-03-01T22h05Z.mp4"]) == ["2026-03-01 22:05:00"]


def test_twelve_am_is_midnight():
    paths = ["gate/2026-03-01 12.05.10 AM.mp4", "gate/2026-03-01 12.05.10 PM.mp4"]
    assert read_starts(paths) == ["2026-03-01 00:05:10", "2026-03-01 12:05:10"]


@pytest.mark.parametrize(
    "names",
    [
        ["123456/123456-video"],
        ["123456", "123457", "123458"],
        ["123456", "987654"],
        [f"{number:04}" for number in range(1, 200)],
        [f"{number:04}" for number in range(1001, 1020)],
        ["event_123456"],
        ["1234567890"],
    ],
    ids=lambda names: names[-1],
)
def test_identifiers_are_not_times(names):
    assert set(read_starts([f"gate/2026-03-01/{name}.mp4" for name in names])) == {None}


def test_four_digits_are_time_when_spread_over_hours():
    times = [(hour, minute) for hour in (21, 22) for minute in range(0, 60, 15)]
    paths = [f"gate/2026-03-01/{hour}{minute:02}.mp4" for hour, minute in times]
    assert read_starts(paths) == [f"2026-03-01 {hour}:{minute:02}:00" for hour, minute in times]


def test_ambiguous_date_error_shows_both_readings():
    paths = ["gate/03-01-2026_22-00-00.mp4"]
    readings = r"2026-01-03 22:00:00 .*date_order=dmy.* 2026-03-01 22:00:00 .*date_order=mdy"
    with pytest.raises(UsageError, match=readings):
        read_starts(paths)
    assert read_starts(paths, "archive.date_order=dmy") == ["2026-01-03 22:00:00"]
    assert read_starts(paths, "archive.date_order=mdy") == ["2026-03-01 22:00:00"]
    assert read_starts(paths, "archive.time_format=%m-%d-%Y_%H-%M-%S") == ["2026-03-01 22:00:00"]
    assert read_starts(["gate/03-03-2026_22-00-00.mp4"]) == ["2026-03-03 22:00:00"]
    assert read_starts(["03-01-2026/gate/a.mp4"]) == [None]


@pytest.mark.parametrize(
    ("others", "modified", "expected"),
    [
        (["gate/13-01-2026"], COPY_TIME, "2026-01-03"),
        (["yard/03-13-2026"], COPY_TIME, "2026-03-01"),
        (["gate/04-01-2026", "gate/05-01-2026"], COPY_TIME, "2026-01-03"),
        (["gate/13-01-2026", "yard/03-13-2026"], COPY_TIME, "2026-01-03"),
        ([], parse_utc("2026-03-01T22:10"), "2026-03-01"),
        ([], parse_utc("2026-02-01T00:00"), "2026-01-03"),
    ],
)
def test_date_order_is_inferred_from_other_paths_and_mtime(others, modified, expected):
    paths = {f"{name}_22-00-00.mp4": modified for name in ["gate/03-01-2026", *others]}
    assert read_starts(paths)[0] == f"{expected} 22:00:00"


def test_date_order_is_stored():
    simulator, path = LayoutSimulator(), "gate/02-03-2026_22-00-00.mp4"
    simulator.run_inference({"gate/01-03-2026_22-00-00.mp4": parse_utc("2026-03-01T22:10")})
    simulator.records.clear()
    simulator.run_inference([path])
    assert simulator.get_start_times([path]) == ["2026-03-02 22:00:00"]


def test_pattern_with_time_groups_overrides_inference():
    simulator = LayoutSimulator(
        r"archive.pattern=(?P<year>\d+)-(?P<day>\d+)-(?P<month>\d+)/(?P<hour>\d+)/"
        r"(?P<camera>\w)\w*/(?P<minute>\d+)\.(?P<second>\d+)"
    )
    paths = ["2026-03-01/22/gate/05.10.mp4", "yard/20260301_220000.mp4"]
    assert simulator.run_inference(paths) == ["g", "yard"]
    assert simulator.get_start_times(paths) == ["2026-01-03 22:05:10", "2026-03-01 22:00:00"]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("time_format=%Y%m%d%H-%H", "%H occurs twice"),
        ("time_format=%Y%m%d%Q", "not a strptime format"),
        ("time_format=%c %Y", "not a strptime format"),
        ("time_format=%H%M%S", "year, month and day"),
        ("time_format=%Y%m%d%I%M", "requires %p"),
        ("pattern=(?P<hour>..)", "lack the group 'year'"),
        ("pattern=(?P<start>.)(?P<hour>.)", "both the group 'start'"),
        ("pattern=(?P<time>.)", "named groups"),
    ],
)
def test_invalid_setting_gives_single_line_error(setting, message):
    with pytest.raises(UsageError, match=message) as error:
        LayoutSimulator(f"archive.{setting}")
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    ("template", "gaps_s", "delay_s"),
    [
        ("gate/{t:%Y%m%d-%H%M%S}-{epoch}.mp4", [610, 1130], None),
        ("gate/{t:%Y%m%d-%H%M%S}_{index:04}.mp4", [610, 1130], None),
        ("gate/{t:%Y%m%d-%H%M%S}.mp4", [420], None),
        ("gate/{t:%Y%m%d-%H%M%S}.mp4", [610, 1130], 0),
        ("gate/{t:%Y%m%d-%H%M%S}.mp4", [610, 1130], 5400),
    ],
)
def test_repeated_hour_is_resolved(template, gaps_s, delay_s):
    """Without `delay_s`, all files were copied months later."""
    starts = [parse_utc("2026-10-24T22:00")]
    for gap_s in gaps_s * 45:
        starts.append(starts[-1] + gap_s)
    paths = {
        template.format(
            t=datetime.fromtimestamp(start, ZoneInfo("Europe/Paris")), epoch=int(start), index=index
        ): COPY_TIME if delay_s is None else start + delay_s
        for index, start in enumerate(starts)
    }
    simulator = LayoutSimulator("archive.timezone=Europe/Paris")
    simulator.run_inference(paths)
    simulator.run_inference(dict.fromkeys(paths, COPY_TIME + 1))  # touched
    assert [record.named_start for record in simulator.records.values()] == starts


def test_remove_paths_drops_their_stored_folds():
    starts = [parse_utc("2026-10-24T22:00") + 420 * index for index in range(45)]
    times = (datetime.fromtimestamp(start, ZoneInfo("Europe/Paris")) for start in starts)
    paths = [f"gate/{time:%Y%m%d-%H%M%S}.mp4" for time in times]
    simulator = LayoutSimulator("archive.timezone=Europe/Paris")
    simulator.run_inference(paths)
    assert simulator.layouts.sources["default"].folds
    simulator.layouts.remove_paths("default", set(paths), [])
    assert ".mp4" not in str(simulator.layouts.to_manifest())
