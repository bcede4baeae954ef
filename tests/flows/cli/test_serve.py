"""`serve` and prefect.yaml, with a real Prefect server and worker on loopback."""

import json
import os
import shutil
import signal
import socket
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx
import psutil
import pytest
from processes import find_free_port, get_executable_path, start_process, wait_until
from project_fixture import run_cli_subprocess

from pipeline.monitoring.run_table import list_recent_runs
from storage.store.layout import Store

pytestmark = pytest.mark.slow

HOUR = (datetime.now(UTC).hour + 12) % 24  # far from now: the test reschedules the first run
CRON = f"0 {HOUR} * * *"


class RetryingTransport(httpx.HTTPTransport):
    """Prefect answers 503 while its SQLite database is locked, and its own clients retry."""

    def handle_request(self, request):
        def get_response():
            response = super(RetryingTransport, self).handle_request(request)
            response.read()
            return response.status_code != 503 and response

        return wait_until(get_response)


class PrefectClient:
    def __init__(self, port, auth_path):
        self.url = f"http://127.0.0.1:{port}/api"
        self.auth_string = wait_until(lambda: auth_path.exists() and auth_path.read_text().strip())
        auth = tuple(self.auth_string.split(":"))
        self.http = httpx.Client(auth=auth, timeout=120, transport=RetryingTransport())

    def list_objects(self, kind, **filters):
        return self.http.post(f"{self.url}/{kind}/filter", json=filters).json()

    def wait_for_run(self, flow_run_id):
        def get_finished_run():
            run = self.http.get(f"{self.url}/flow_runs/{flow_run_id}").json()
            return run["state_type"] in ("COMPLETED", "FAILED", "CRASHED") and run

        return wait_until(get_finished_run)

    def list_for_run(self, kind, flow_run):
        return self.list_objects(kind, flow_runs={"id": {"any_": [flow_run["id"]]}})


def test_serve_work_pool_and_command_share_one_server(text_project, tmp_path):
    """One test, since a server is slow to start."""
    text_project.add("gate/2026-03-01_22-00-00.mp4", "yard/2026-03-05_22-00-00.mp4")
    text_project.run()
    (tmp_path / "flows").mkdir()
    (tmp_path / "flows/__init__.py").write_text("raise SystemExit('the wrong package')")
    port = find_free_port()
    env = os.environ | {
        "PREFECT_HOME": str(tmp_path / "prefect"),
        "PREFECT_SERVER_UI_ENABLED": "false",
        "PREFECT_RUNNER_POLL_FREQUENCY": "1",
    }
    arguments = ["archive", "--store", "store", "--cron", CRON, "--port", port, "--json"]
    options = {"cwd": tmp_path, "env": env, "stdout": subprocess.PIPE}
    with start_process("nightsift", "serve", *arguments, "--deadline", "4h", **options) as serve:
        server = PrefectClient(port, tmp_path / f"prefect/nightsift-{port}.auth")
        assert httpx.post(f"{server.url}/flows/filter", timeout=120).status_code == 401
        wait_until(lambda: len(server.list_objects("deployments")) == 4 or serve.poll() is not None)
        check_scheduled_run_alerts(server, text_project)
        check_late_run_keeps_its_deadline(server)
        env |= {"PREFECT_API_URL": server.url}
        check_work_pool(server, text_project, env | {"PREFECT_API_AUTH_STRING": server.auth_string})
        check_command_reports(server, text_project, env)
        children = psutil.Process(serve.pid).children(recursive=True)
        listening = {c.laddr.ip for child in children for c in child.net_connections()}
        assert listening == {"127.0.0.1"}
        cross_origin_headers = {
            "Origin": "http://example.test",
            "Access-Control-Request-Method": "POST",
        }
        assert (
            httpx.options(f"{server.url}/flows/", headers=cross_origin_headers).status_code == 400
        )
        serve.send_signal(signal.SIGINT)
        assert json.loads(serve.communicate(timeout=60)[0])["cron"] == CRON
        assert not psutil.wait_procs(children, timeout=30)[1]


def check_scheduled_run_alerts(server, project):
    [scheduled] = [d for d in server.list_objects("deployments") if d["schedules"]]
    assert scheduled["parameters"]["archive"] == str(project.archive)
    [first, *_] = wait_until(
        lambda: server.list_objects("flow_runs", sort="EXPECTED_START_TIME_ASC")
    )
    assert first["auto_scheduled"] and f"T{HOUR:02}:00" in first["expected_start_time"]
    now = {"state": {"type": "SCHEDULED"}, "force": True}
    server.http.post(f"{server.url}/flow_runs/{first['id']}/set_state", json=now).raise_for_status()

    run = server.wait_for_run(first["id"])
    assert run["state"]["name"] == "Failed"
    assert run["state"]["message"] == "Finished, but cameras gone silent: gate"
    [artifact] = server.list_for_run("artifacts", run)
    assert artifact["data"].startswith("    2 videos: 0 processed, 2 cached, 0 failed")
    [row] = list_recent_runs(Store.open(project.store, must_exist=True), 1)
    assert (row["run_id"], row["status"], row["silent_cameras"]) == (
        run["id"],
        "attention",
        ["gate"],
    )


def check_late_run_keeps_its_deadline(server):
    [scheduled] = [d for d in server.list_objects("deployments") if d["schedules"]]
    details = {"scheduled_time": (datetime.now(UTC) - timedelta(hours=5)).isoformat()}
    url = f"{server.url}/deployments/{scheduled['id']}/create_flow_run"
    created = server.http.post(url, json={"state": {"type": "SCHEDULED", "state_details": details}})
    run = server.wait_for_run(created.raise_for_status().json()["id"])
    assert "--deadline 4h has passed for the run scheduled at" in run["state"]["message"]


def check_work_pool(server, project, env):
    project_directory = project.store.with_name("deployed")
    project_directory.mkdir()
    shutil.copy(Path(__file__).parents[3] / "prefect.yaml", project_directory)
    env = env | {"NIGHTSIFT_ARCHIVE": str(project.archive), "NIGHTSIFT_STORE": str(project.store)}

    def run_prefect(*arguments):
        command = [get_executable_path("prefect"), "--no-prompt", *arguments]
        subprocess.run(command, cwd=project_directory, env=env, check=True, timeout=300)

    run_prefect("work-pool", "create", "nightsift", "--type", "process")
    run_prefect("deploy", "--all")
    deployed = {d["name"]: d for d in server.list_objects("deployments") if d["work_pool_name"]}
    assert deployed.keys() == {"nightly", "rescore", "regenerate", "train"}
    assert [d["global_concurrency_limit"] for d in deployed.values()] == [None] * 4
    nightly = deployed["nightly"]
    assert [d["schedule"]["cron"] for d in nightly["schedules"]] == ["0 2 * * *"]
    assert nightly["parameters"] == {"store": str(project.store), "archive": str(project.archive)}
    assert all(p["description"] for p in nightly["parameter_openapi_schema"]["properties"].values())

    body = {"parameters": {"stage": "events", "selection": {"cameras": ["yard"]}}}
    url = f"{server.url}/deployments/{deployed['regenerate']['id']}/create_flow_run"
    created = server.http.post(url, json=body).raise_for_status().json()
    run_prefect("worker", "start", "--pool", "nightsift", "--run-once")
    run = server.wait_for_run(created["id"])
    assert run["state"]["message"].startswith("1 video: 1 processed")
    [task_run] = wait_until(lambda: server.list_for_run("task_runs", run), timeout_s=30)
    assert task_run["name"].startswith("process-videos")


def check_command_reports(server, project, env):
    (project.archive / "yard/2026-03-05_23-00-00.mp4").write_text("no")
    process = run_cli_subprocess(*project.command("--json", "--camera", "yard"), env=env)
    assert process.returncode == 3, process.stderr
    run = server.wait_for_run(json.loads(process.stdout)["run_id"])
    assert run["state"]["message"] == "Finished, but videos failed: 1"
    [artifact] = server.list_for_run("artifacts", run)
    assert "Failed: yard/2026-03-05_23-00-00.mp4: not a video" in artifact["data"]


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--cron", "nightly"], "write five fields"), (["--cron", "0 2 * * *"], "another --port")],
)
def test_serve_rejects_invalid_options(text_project, options, message):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        process = run_cli_subprocess(
            "serve", *text_project.command(*options)[1:], "--port", listener.getsockname()[1]
        )
    assert (process.returncode, len(process.stderr.splitlines())) == (2, 1)
    assert message in process.stderr
