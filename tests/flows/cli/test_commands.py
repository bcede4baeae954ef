"""The commands: as subprocesses with Dask workers, or in this process, which starts faster."""

import json
import resource
import subprocess
import sys
from contextlib import nullcontext
from functools import partial

import pytest
from project_fixture import run_cli_subprocess
from street import make_runner_renderer, write_scene_video
from typer.testing import CliRunner

from flows.cli.main import app
from flows.server.prefect_server import start_temporary_server
from pipeline.execution.executor import InProcessExecutor
from pipeline.monitoring.run_table import list_recent_runs
from storage.store.layout import Store

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def prefect_api():
    with start_temporary_server() as api:
        yield api


@pytest.fixture
def run_cli(prefect_api, monkeypatch):
    """Return a function that runs a command in this process, with a shared Prefect server."""
    from flows import nightly

    monkeypatch.setattr(
        "flows.cli.options.start_temporary_server", lambda: nullcontext(prefect_api)
    )
    monkeypatch.setattr(nightly, "has_api", lambda: False)
    monkeypatch.setattr(nightly, "open_executor", lambda url: nullcontext(InProcessExecutor()))
    monkeypatch.setattr("flows.dask.executor.prestart_cluster", nullcontext)

    def run_command(*arguments):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        return subprocess.CompletedProcess(
            arguments, result.exit_code, result.stdout, result.stderr
        )

    return run_command


def parse_json_output(command, *arguments, status=0, **options):
    process = command(*arguments, "--json", **options)
    assert process.returncode == status, process.stderr
    return json.loads(process.stdout)


def test_first_run_with_real_weights_in_a_directory_with_conflicting_packages(tmp_path):
    get_json = partial(parse_json_output, run_cli_subprocess)
    for package in ("nightsift", "flows", "pipeline", "stages", "storage"):
        (tmp_path / package).mkdir()
        (tmp_path / package / "__init__.py").write_text("raise SystemExit('the wrong package')")
    assert get_json("demo", cwd=tmp_path)["videos"] == 3
    archive = {path: path.stat().st_mtime_ns for path in (tmp_path / "demo").rglob("*")}
    assert run_cli_subprocess("init", cwd=tmp_path).returncode == 0
    assert run_cli_subprocess("init", cwd=tmp_path).returncode == 2
    plan = run_cli_subprocess("plan", "demo", "--store", "s", cwd=tmp_path)
    assert "3 videos: new video" in plan.stdout
    assert not (tmp_path / "s").exists()

    process = run_cli_subprocess(
        "run", "demo", "--store", "s", "--config", "nightsift.toml", cwd=tmp_path
    )
    assert process.returncode == 0
    assert process.stdout.startswith("3 videos: 3 processed, 0 cached, 0 failed")
    progress = ("Starting", "Fetching", "Processing", "Fitting", "Publishing")
    assert all(line.startswith(progress) for line in process.stderr.splitlines())
    assert {path: path.stat().st_mtime_ns for path in (tmp_path / "demo").rglob("*")} == archive

    [event] = get_json("events", "--store", "s", "--camera", "yard", cwd=tmp_path)["events"]
    assert (event["scorer"], event["label"], event["camera"]) == ("combined", "fire", "yard")
    assert event["x1"] > event["x0"]
    assert "Too little footage" in process.stdout
    assert (event["start_s"], event["end_s"]) == pytest.approx((6.4, 12.8))
    assert event["start_utc"] == "2026-03-02T02:30:06.400000+00:00"
    [cyclist] = get_json("events", "--store", "s", "--camera", "gate", cwd=tmp_path)["events"]
    assert (cyclist["label"], cyclist["signal"]) == ("bicycle", "rules")
    assert get_json("status", "--store", "s", cwd=tmp_path)["videos"]["ok"] == 3
    evaluate = ["evaluate", "--store", "s", "--truth", "demo/truth.csv", "--scorer", "combined"]
    assert get_json(*evaluate, cwd=tmp_path)["auc"] > 0.99
    assert "baseline: position" in run_cli_subprocess(*evaluate, cwd=tmp_path).stdout


def test_exit_statuses_of_run_rescore_and_regenerate(run_cli, text_project):
    get_json = partial(parse_json_output, run_cli)
    text_project.add("[red]a\x1b[2J.mp4")
    (text_project.archive / "bad.mp4").write_text("no")
    assert get_json(*text_project.command(), status=3)["videos"]["failed"] == 1
    second_run = get_json("run", "--store", text_project.store)
    assert second_run["videos"] == {"total": 2, "processed": 0, "cached": 1, "failed": 1}
    assert second_run["computed"] == {"embeddings": 0, "text": 0, "events": 0}
    assert "[red]a\\x1b[2J.mp4" in run_cli("events", "--store", text_project.store).stdout
    assert "Failed: bad.mp4: not a video" in run_cli("status", "--store", text_project.store).stdout

    text_project.archive.rename(text_project.archive.with_name("gone"))
    rescored = get_json("rescore", "--store", text_project.store, "--set", "events.threshold=1")
    assert (rescored["computed"]["events"], rescored["events"]) == (1, 0)
    assert (
        get_json("regenerate", "events", "--store", text_project.store)["computed"]["events"] == 1
    )
    unmounted = run_cli_subprocess("run", "--store", text_project.store)
    assert (unmounted.returncode, len(unmounted.stderr.splitlines())) == (1, 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "nowhere"], "does not exist"),
        (["run", ".", "--set", "events.treshold=1"], "Did you mean 'events.threshold'?"),
        (["run", ".", "--config", "missing.toml"], "cannot read the settings file"),
        (["run", ".", "--since", "yesterday"], "write 2026-03-01"),
        (["rescore"], "no store at"),
        (["status"], "no store at"),
    ],
)
def test_invalid_call_prints_one_line_and_writes_nothing(tmp_path, arguments, message):
    process = run_cli_subprocess(*arguments, "--store", "store", "--json", cwd=tmp_path)
    assert (process.returncode, len(process.stderr.splitlines())) == (2, 1)
    assert message in json.loads(process.stdout)["error"]
    assert not list(tmp_path.iterdir())


def test_silent_camera_exits_with_3_and_invalid_setting_records_a_failed_run(run_cli, text_project):
    text_project.add("gate/2026-03-01_22-00-00.mp4", "yard/2026-03-05_22-00-00.mp4")
    assert list(
        parse_json_output(run_cli, *text_project.command(), status=3)["silent_cameras"]
    ) == ["gate"]
    assert run_cli("status", "--store", text_project.store).returncode == 0
    assert run_cli(*text_project.command("--set", "run.retired_cameras=gate")).returncode == 0
    for override in ("events.treshold=1", "synthesis.endpoint=https://user:hunter2@host"):
        assert run_cli("rescore", "--store", text_project.store, "--set", override).returncode == 2
    assert run_cli("regenerate", "nothing", "--store", text_project.store).returncode == 2
    assert [
        (row["flow"], row["status"]) for row in list_recent_runs(Store(text_project.store), 10)
    ] == [
        ("regenerate", "failed"),
        ("rescore", "failed"),
        ("rescore", "failed"),
        ("run", "ok"),
        ("run", "attention"),
    ]


@pytest.mark.parametrize(
    "arguments",
    [
        ["rescore", "--set", "events.treshold=1"],
        ["rescore", "--scorer", "unknown"],
        ["run", "--deadline", "soon"],
        ["train", "unknown"],
    ],
)
def test_invalid_options_are_rejected_before_a_server_starts(text_project, monkeypatch, arguments):
    text_project.add("a.mp4")
    text_project.run()
    monkeypatch.setattr("flows.cli.options.start_temporary_server", pytest.fail)
    assert CliRunner().invoke(app, [*arguments, "--store", str(text_project.store)]).exit_code == 2


def test_file_size_limit_is_named_as_the_cause(text_project):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (61_440, 61_440))

    process = run_cli_subprocess(*text_project.command(), preexec_fn=limit_file_size)
    [line] = process.stderr.splitlines()
    assert process.returncode == 1
    assert line.startswith("error: Prefect's temporary server failed")
    assert line.endswith("(ulimit -f limits each file to 61,440 bytes)")


def test_help_imports_nothing_heavy():
    code = "import sys, flows.cli.main; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"prefect", "numpy", "pyarrow", "pydantic"} & set(modules)
    assert "rescore" in run_cli_subprocess("--help").stdout


def test_scene_and_memory_prediction_through_the_commands(run_cli, text_project):
    get_json = partial(parse_json_output, run_cli)
    write_scene_video(text_project.archive / "gate/normal.mp4", seconds=61)
    write_scene_video(
        text_project.archive / "gate/runner.mp4", make_runner_renderer(4, 7), seconds=10
    )
    text_project.configure("events.threshold = 0.0", "frames = { width = 80, height = 48 }")
    text_project.configure('["text"]', '["scene"]\nmotion.height = 96')
    text_project.run()
    normal = ["--store", text_project.store, "--match", "*/normal.mp4"]
    assert "Fitted gate on 1 video" in run_cli("train", "scene", *normal).stdout
    trained = run_cli("train", "memory-prediction", *normal, "--set", "train.steps=20")
    assert "Trained memory-prediction@1 on 1 video" in trained.stdout, trained.stderr
    get_json("run", "--store", text_project.store, "--scorer", "memory-prediction")
    for signal, options in (("scene", []), ("memory-prediction", ["--scorer=memory-prediction"])):
        events = get_json("events", "--store", text_project.store, *options)["events"]
        assert [(e["signal"], e["video"]) for e in events] == [(signal, "gate/runner.mp4")]


def test_the_paper_preset_through_the_whole_flow(
    run_cli, text_project, random_i3d, tiny_mdetr, tiny_resnet
):
    get_json = partial(parse_json_output, run_cli)
    text_project.config.write_text(
        'run.preset = "paper"\n'
        f'embeddings.backbone = "{random_i3d}"\n'
        f'detector = {{ model = "{tiny_mdetr}", side = 64 }}\n'
        f'crops.model = "{tiny_resnet}"\n'
        'rules.prompts = ["bicycle", "car"]\n'
        "train.steps = 5\n"
    )
    text_project.add("a.mp4", "b.mp4", "c.mp4", "d.mp4", frames=20)
    assert get_json(*text_project.command())["computed"]["rules"] == 4
    assert len(text_project.table("detections")) == 4 * 20 * 2
    assert [row["end_frame"] for row in text_project.table("scores", "a.mp4")] == [16, 20]

    store, labels = ["--store", text_project.store], text_project.config.with_name("labels.csv")
    labels.write_text("video,label\na.mp4,bicycle\nb.mp4,normal\n")
    trained = run_cli("train", "dual-consistency", *store, "--labels", labels, "--name", "paper")
    assert "nightsift models promote paper@VERSION" in trained.stdout, trained.stderr
    assert get_json("run", *store, "--scorer", "paper")["decoded"] == 2
    labels.write_text("video,label\na.mp4,bicycle\nc.mp4,bicycle\nd.mp4,normal\n")
    counts = get_json("evaluate", *store, "--truth", labels, "--scorer", "paper")["videos"]
    assert (counts["evaluated"], counts["trained_on"]) == (2, 1)
    assert get_json("models", "promote", "paper@1", *store)["promoted"] == "paper@1"
    assert "paper@1" in run_cli("models", *store).stdout
    assert "no text encoder" in get_json("plan", *store, "--scorer", "text", status=2)["error"]

    features = text_project.config.with_name("features")
    assert "Wrote 4 videos" in run_cli("export", features, *store).stdout
    imported = run_cli("import", features, "--store", text_project.config.with_name("second"))
    assert imported.stdout.startswith("4 videos of width 2048")
