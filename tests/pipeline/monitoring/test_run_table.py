import pytest

from pipeline.monitoring.run_table import RunRecorder, list_recent_runs
from storage.errors import NightsiftError
from storage.store.layout import Store


def test_every_outcome_is_recorded_in_runs_table(text_project):
    text_project.add("a.mp4")
    (text_project.archive / "bad.mp4").write_text("no")
    summary = text_project.run()
    store = Store.open(text_project.store, must_exist=True)
    text_project.rescore()
    RunRecorder(store, "run", "never ended")
    text_project.add("b.mp4")
    for error in (KeyboardInterrupt(), NightsiftError("disk\nfull")):

        def raise_error(*_, error=error):
            raise error

        with pytest.raises(type(error)):
            text_project.run(execute_jobs=raise_error)

    rows = list_recent_runs(store, 10)[::-1]
    assert [(row["flow"], row["status"], row["error"]) for row in rows] == [
        ("run", "attention", None),
        ("rescore", "ok", None),
        ("run", "killed", None),
        ("run", "stopped", None),
        ("run", "failed", "disk full"),
    ]
    assert rows[0]["run_id"] == summary["run_id"]
    assert [rows[0][key] for key in ("videos", "processed", "failed_now")] == [2, 1, 1]
    assert {"scanning", "planning", "publishing"} <= rows[0]["seconds_by_stage"].keys()

    for shard in text_project.files("tables/runs/*"):
        shard.write_bytes(b"corrupt")
    text_project.run()
    assert [row["status"] for row in list_recent_runs(store, 10)] == ["ok"]


def test_lock_wait_ends_at_deadline_and_is_recorded(text_project):
    text_project.add("gate/a.mp4")
    with (
        Store.open(text_project.store, must_exist=False).acquire_lock(on_wait=pytest.fail),
        pytest.raises(NightsiftError, match="another run had the store until the deadline"),
    ):
        text_project.open_project().run(deadline="0.3s")
    assert text_project.run()["videos"]["processed"] == 1
    assert [row["status"] for row in list_recent_runs(Store(text_project.store), 10)] == [
        "ok",
        "failed",
    ]
