"""Stores that earlier commits wrote open and rescore without their footage.

The expected events and scores were computed by the commit that wrote each store.
"""

import pytest
from golden_stores import GoldenStore

pytestmark = pytest.mark.slow

SCORE_TOLERANCE = 0.005
SPANNING_EVENT_VIDEO = "gate/2026-03-02_11-00-00.mp4"
EXPECTED_VERDICTS = {
    SPANNING_EVENT_VIDEO: "true",
    "gate/2026-03-02_23-00-00.mp4": None,
    "yard/2026-03-02_01-00-00.mp4": "false",
}
# Format 1 holds version 1 of the `motion` stage, which only the footage can upgrade.
CASES_WITH_MOTION = ["combined_threshold", "combined_prompts", "full_model"]
CASES_WITHOUT_MOTION = ["rules_prompts", "text_prompts", "appearance_model"]


@pytest.fixture(params=[1, 2], ids="format_{}".format)
def store(request, tmp_path):
    return GoldenStore(request.param, tmp_path)


def assert_events_equal(store, expected_events, *options):
    events = store.run_command("events", "--limit", 0, *options)["events"]
    columns = expected_events[0].keys()
    actual = {event["event_id"]: {key: event[key] for key in columns} for event in events}
    assert len(events) == len(expected_events)
    assert actual == {event["event_id"]: pytest.approx(event) for event in expected_events}


def assert_scores_equal(rows, expected_rows):
    actual, expected = (
        {(row["video"], row["scorer"], row["start_frame"]): row["score"] for row in table}
        for table in (rows, expected_rows)
    )
    assert len(rows) == len(expected_rows) > 0
    assert actual == pytest.approx(expected, abs=SCORE_TOLERANCE)


def serialize_rows(rows, columns):
    return sorted(repr([row[column] for column in columns]) for row in rows)


def test_status_counts_every_video_event_and_baseline(store):
    status = store.run_command("status")
    assert (status["videos"]["total"], status["videos"]["ok"], status["events"]) == (10, 10, 3)
    assert {
        name: (camera["videos"], camera["events"], camera["baseline"]["videos"])
        for name, camera in status["cameras"].items()
    } == {"gate": (6, 2, 3), "yard": (4, 1, 3)}


def test_events_have_the_verdicts_of_their_marks(store):
    assert_events_equal(store, store.expected["published"]["events"])
    events = {event["video"]: event for event in store.run_command("events")["events"]}
    assert {video: event["verdict"] for video, event in events.items()} == EXPECTED_VERDICTS
    assert events[SPANNING_EVENT_VIDEO]["continues_in"] == ["gate/2026-03-02_11-00-22.mp4"]


def test_models_are_listed(store):
    assert sorted(
        (model["name"], model["version"], model["method"], model["videos"])
        for model in store.run_command("models")["models"]
    ) == [("appearance", 1, "dual-consistency", 10), ("full", 1, "dual-consistency", 10)]


def test_verify_finds_no_corrupt_file(store):
    result = store.run_command("verify")
    assert result["damaged"] == []
    assert result["checked"] > 100
    assert_events_equal(store, store.expected["published"]["events"])


def test_report_shows_the_events(store, tmp_path):
    result = store.run_command("report", "--out", tmp_path / "report.html")
    assert (result["videos"], result["events"]) == (10, 3)
    assert SPANNING_EVENT_VIDEO in (tmp_path / "report.html").read_text()


def test_rescore_with_unchanged_settings_keeps_every_row(store):
    before = {name: store.read_table(name) for name in ("videos", "scores", "events", "detections")}
    assert store.rescore()["decoded"] == 0
    for name, expected_rows in before.items():
        columns = sorted(expected_rows[0].keys() - {"stamp"})
        actual_rows = store.read_table(name)
        assert serialize_rows(actual_rows, columns) == serialize_rows(expected_rows, columns), name
    assert_scores_equal(store.read_table("scores"), store.expected["published"]["scores"])
    assert_events_equal(store, store.expected["published"]["events"])


@pytest.mark.parametrize(
    ("format_version", "case"),
    [
        *((1, case) for case in CASES_WITHOUT_MOTION),
        *((2, case) for case in CASES_WITHOUT_MOTION + CASES_WITH_MOTION),
    ],
)
def test_rescore_computes_new_results_from_stored_features(tmp_path, format_version, case):
    store = GoldenStore(format_version, tmp_path)
    expected = store.expected[case]
    summary = store.rescore(*expected["overrides"])
    assert (summary["videos"]["processed"], summary["decoded"], summary["outdated"]) == (10, 0, 0)
    scores = [row for row in store.read_table("scores") if row["scorer"] == expected["scorer"]]
    assert_scores_equal(scores, expected["scores"])
    assert_events_equal(store, expected["events"], "--scorer", expected["scorer"])


@pytest.mark.parametrize("case", ["combined_threshold", "combined_prompts"])
def test_format_1_keeps_the_events_that_need_newer_motion_features(tmp_path, case):
    store = GoldenStore(1, tmp_path)
    assert store.rescore(*store.expected[case]["overrides"])["outdated"] == 10
    assert_events_equal(store, store.expected["published"]["events"])
