"""nightsift.Project, and the examples of docs/api.md."""

import os
import subprocess
import sys
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import numpy as np
import pydantic
import pytest
from documentation import read_code_block
from upath import UPath

import nightsift
from flows.server.prefect_server import start_temporary_server
from pipeline.config.loader import apply_overrides, format_overrides


def run_script(source, directory, **environment):
    (directory / "script.py").write_text(source)
    process = subprocess.run(
        [sys.executable, "script.py"],
        cwd=directory,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert process.returncode == 0, process.stderr
    return process.stdout


@pytest.mark.slow
def test_import_changes_no_process_state(tmp_path):
    source = """
import gc, logging, os, signal, sys, threading
def get_state():
    root = logging.root
    handler = signal.getsignal(signal.SIGINT)
    return dict(os.environ), root.handlers[:], root.level, gc.get_threshold(), handler
before, modules = get_state(), set(sys.modules)
import nightsift
assert not {name for name in sys.modules.keys() - modules if name.startswith("numpy")}
for name in dir(nightsift):
    getattr(nightsift, name)
assert get_state() == before and threading.active_count() == 1
print(sorted({"torch", "prefect", "distributed", "av", "cv2"} & sys.modules.keys()))
"""
    assert run_script(source, tmp_path) == "[]\n"


@pytest.mark.slow
def test_documented_script_runs_without_main_guard(text_project, tmp_path):
    text_project.add("gate/a.mp4", "yard/b.mp4")
    (text_project.archive / "gate/corrupt.mp4").write_bytes(b"not a video" * 100)
    os.utime(text_project.archive / "gate/corrupt.mp4", (1e9, 1e9))
    output = run_script(read_code_block("api.md", "python", "read_features"), tmp_path)
    assert "3 videos to process\n2 processed; 2 events\ngate/corrupt.mp4 " in output
    assert output.endswith("0 videos decoded\n")
    assert (text_project.store / "reports/latest.html").is_file()


@pytest.mark.slow
def test_failed_video_is_a_result_in_the_documented_flow(text_project, tmp_path):
    text_project.add("gate/a.mp4")
    (text_project.archive / "gate/corrupt.mp4").write_bytes(b"not a video" * 100)
    os.utime(text_project.archive / "gate/corrupt.mp4", (1e9, 1e9))
    with start_temporary_server() as api:
        settings = api.to_settings()
        output = run_script(
            read_code_block("api.md", "python", "@flow"),
            tmp_path,
            PREFECT_API_URL=api.url,
            PREFECT_API_AUTH_STRING=settings["api.auth_string"],
        )
    assert "{'total': 2, 'processed': 1, 'cached': 0, 'failed': 1}" in output


def test_results_are_typed_and_selected(text_project, tmp_path):
    text_project.add("gate/2026-03-01_10-00-00.mp4", "gate/2026-03-02_10-00-00.mp4", "yard/c.mp4")
    project = text_project.open_project()
    summary = project.run()
    assert isinstance(summary, nightsift.RunSummary)
    assert (summary.videos.processed, project.plan().videos.fresh) == (3, 3)
    with pytest.raises(pydantic.ValidationError):
        summary.events = 0

    selected = nightsift.Project(text_project.store, cameras="gate", until=date(2026, 3, 1))
    [video] = selected.read_table("events")["video"].to_pylist()
    assert video == "gate/2026-03-01_10-00-00.mp4"
    assert {hit.video for hit in selected.search("fire").moments} == {video}
    features = project.read_features("embeddings", video=video)
    scores = selected.read_table("scores").sort_by("start_s")
    assert np.allclose(features["start_s"], scores["start_s"])
    assert np.allclose(features["end_s"], scores["end_s"])

    truth = tmp_path / "truth.csv"
    truth.write_text(f"video,label\n{video},fire\nyard/c.mp4,normal\n")
    result = project.evaluate(truth)
    assert (result.scorer, result.level) == ("text", "video")


def test_overrides_accept_python_values():
    overrides = {
        "events.threshold": np.float32(0.5),
        "rules.prompts": ('a "quoted", van', "vélo 🚲"),
        "archive.camera": "1.10",
        "scfm.thresholds": {"red van": 0.25},
        "embeddings.backbone": Path("/models/a b"),
    }
    settings = apply_overrides({}, format_overrides(overrides))
    assert settings.events.threshold == 0.5
    assert settings.rules.prompts == ('a "quoted", van', "vélo 🚲")
    assert settings.archive.camera == "1.10"
    assert settings.scfm.thresholds == {"red van": 0.25}
    assert settings.embeddings.backbone == "/models/a b"


@pytest.mark.parametrize(
    ("overrides", "message"),
    [({"events.treshold": 0.4}, "events.threshold"), ({"events.threshold": None}, "None is not")],
)
def test_invalid_override_raises_usage_error(text_project, overrides, message):
    with pytest.raises(nightsift.UsageError, match=message):
        nightsift.Project(text_project.store, text_project.archive, overrides=overrides).run()
    assert not text_project.store.exists()


@pytest.mark.slow
def test_paths_expand_the_home_directory(text_project, tmp_path, monkeypatch):
    text_project.add("gate/a.mp4", "yard/b.mp4")
    (tmp_path / "truth.csv").write_text("video,label\ngate/a.mp4,fire\nyard/b.mp4,normal\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    project = nightsift.Project("~/store", "~/archive", config="~/nightsift.toml", cameras=None)
    project.run()
    assert project.evaluate("~/truth.csv", plots="~/plots").plots.folder == str(tmp_path / "plots")
    assert not (tmp_path / "~").exists()
    assert "start_s" in project.read_features("embeddings", Path("gate/a.mp4"))


def test_store_accepts_a_remote_path_object():
    assert repr(nightsift.Project(UPath("s3://bucket/store"))) == "Project('s3://bucket/store')"


def test_deadline_accepts_a_datetime_or_timedelta(text_project):
    text_project.add("gate/a.mp4")
    project = text_project.open_project()
    assert project.run(deadline=timedelta(days=1)).videos.processed == 1
    assert project.rescore(deadline=datetime.now(UTC) + timedelta(hours=1)).videos.cached == 1
    for invalid_deadline in (60, timedelta(0), datetime(2020, 1, 1, tzinfo=UTC)):
        with pytest.raises(nightsift.UsageError, match="deadline"):
            project.run(deadline=invalid_deadline)


@pytest.mark.parametrize(
    ("parameter", "value"), [("store", None), ("archive", ["a", "b"]), ("cameras", [1])]
)
def test_argument_of_wrong_type_raises_usage_error(parameter, value):
    with pytest.raises(nightsift.UsageError, match=f"^{parameter} must be a string"):
        nightsift.Project(**{"store": "store", parameter: value})
