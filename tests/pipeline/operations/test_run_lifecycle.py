"""However a run ends, it leaves a `runs` row, a log and a current latest.html."""

import logging
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pipeline.execution.executor import InProcessExecutor
from pipeline.monitoring.run_table import get_runs_table, list_recent_runs
from stages.video.reader import VideoReader
from storage.errors import NightsiftError, UsageError
from storage.fs.paths import read_file, resolve_path
from storage.store.layout import Store


def get_runs(project):
    return list_recent_runs(Store.open(project.store, must_exist=True), 10)


def read_last_log(project):
    return read_file(resolve_path(project.store) / get_runs(project)[0]["log"]).decode()


def read_report(project):
    return (project.store / "reports/latest.html").read_text()


def run_with_report(project, execute_jobs=None):
    return project.run(write_report=True, execute_jobs=execute_jobs)


@pytest.fixture
def first_run(project):
    project.add("gate/a.mp4")
    run_with_report(project)


@pytest.mark.slow
def test_report_shows_each_failure_and_the_recovery(project, first_run):
    project.archive.rename(unmounted := project.archive.with_name("unmounted"))
    project.archive.mkdir()
    with pytest.raises(NightsiftError, match="is it mounted"):
        run_with_report(project)
    assert "is it mounted" in read_report(project)

    shutil.copytree(unmounted, project.archive, dirs_exist_ok=True)
    project.add("gate/b.mp4")
    with pytest.raises(ZeroDivisionError):
        run_with_report(project, lambda *_: 1 / 0)
    assert "division by zero" in read_report(project)

    summary = run_with_report(project)
    assert summary["report"] == str(project.store / "reports/latest.html")
    assert [row["status"] for row in get_runs(project)] == ["ok", "failed", "failed", "ok"]
    assert "reporting" in get_runs(project)[0]["seconds_by_stage"]


@pytest.mark.slow
def test_rescore_refreshes_report(project):
    project.add("gate/a.mp4")
    assert run_with_report(project)["events"] == 1
    assert "data:image/jpeg" in read_report(project)
    assert project.rescore("events.threshold=1")["events"] == 0
    assert "data:image/jpeg" not in read_report(project)


@pytest.mark.slow
def test_settings_error_adds_one_failed_row_in_every_flow(project, first_run):
    calls = [
        ("run", "unknown setting", lambda: project.run("events.treshold=1")),
        ("rescore", "no scorer is called", lambda: project.rescore("run.scorers=nothing")),
        ("regenerate", "have no stage", lambda: project.regenerate("nothing")),
        ("train", "no method is called", lambda: project.train("", method="nothing")),
    ]
    for run_count, (flow, message, call) in enumerate(calls, 2):
        with pytest.raises(UsageError, match=message):
            call()
        rows = get_runs(project)
        assert (len(rows), rows[0]["flow"], rows[0]["status"]) == (run_count, flow, "failed")
        assert message in rows[0]["error"]
        assert message in read_last_log(project)
        assert message in read_report(project)

    project.config.write_text("[events")
    with pytest.raises(UsageError):
        project.run()
    assert "is not valid TOML" in read_report(project)


@pytest.mark.slow
def test_settings_error_is_recorded_while_another_run_holds_lock(project, first_run):
    def execute_after_invalid_call(*arguments):
        if len(get_runs(project)) == 2:
            with pytest.raises(UsageError):
                project.rescore("events.treshold=1")
        return InProcessExecutor().execute_jobs(*arguments)

    project.add("gate/b.mp4")
    run_with_report(project, execute_after_invalid_call)
    project.run()
    statuses = [(row["flow"], row["status"]) for row in get_runs(project)]
    assert statuses == [("run", "ok"), ("rescore", "failed"), ("run", "ok"), ("run", "ok")]


def test_runs_shard_without_log_column_gains_it(project, first_run):
    table = get_runs_table(Store(project.store))
    rows = pa.concat_tables(table.iter_all_row_groups()).drop_columns("log")
    pq.write_table(rows.replace_schema_metadata({"stamps": "[]"}), table.get_shard_path("2020-01"))
    project.run()
    assert pq.read_table(table.get_shard_path("2020-01"))["log"].to_pylist() == [None]


def test_unexpected_decoding_error_is_reported_and_traceback_logged(
    project, first_run, monkeypatch
):
    def read_missing_attribute(reader):
        return reader.missing_attribute

    monkeypatch.setattr(VideoReader, "get_metadata", read_missing_attribute)
    project.add("gate/b.mp4")
    summary = project.run()
    [failure] = summary["failures"]
    assert failure["error"].startswith("unexpected AttributeError while decoding")
    assert summary["log"] == str(project.store / get_runs(project)[0]["log"])
    assert "in read_missing_attribute" in read_last_log(project)


@pytest.mark.parametrize("is_remote", [False, True])
def test_log_has_traceback_and_no_credentials(project, monkeypatch, tmp_path, is_remote):
    def fail_with_credentials(*_):
        logging.getLogger("library").warning("GET https://host/a?Signature=hunter1 \x1b[2J")
        raise RuntimeError("s3://user:hunter2@bucket/a refused the key hunter3-key")

    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter3-key")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    project.store = f"memory://{tmp_path.name}/store" if is_remote else project.store
    project.add("gate/a.mp4")
    with pytest.raises(RuntimeError):
        project.run(execute_jobs=fail_with_credentials)

    log = read_last_log(project)
    expected_error = "s3://bucket/a refused the key $AWS_SECRET_ACCESS_KEY"
    assert "WARNING library: GET https://host/a \\x1b[2J" in log
    assert "in fail_with_credentials" in log
    assert f"RuntimeError: {expected_error}" in log
    assert get_runs(project)[0]["error"] == expected_error
