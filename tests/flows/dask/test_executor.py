"""--scheduler, with a real `dask scheduler` and two `dask worker` processes."""

import json
from pathlib import Path

import pytest
from distributed import Client
from plugin_packages import activate_distributions, write_distribution
from processes import make_python_path_env, start_dask_cluster, start_dask_worker, wait_until
from project_fixture import ProjectFixture, run_cli_subprocess

from flows.dask.executor import open_executor
from storage.errors import NightsiftError

pytestmark = pytest.mark.slow


def get_worker_addresses(client):
    workers = client.scheduler_info(n_workers=-1)["workers"]
    return {worker["name"]: address for address, worker in workers.items()}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with start_dask_cluster(tmp_path_factory.mktemp("dask")) as client:
        yield client


def run_on_cluster(client, project, *overrides, deadline=None):
    overrides = (f"run.scheduler={client.scheduler.address}", *overrides)
    with open_executor() as executor:
        return (
            project.open_project(*overrides, executor=executor).run(deadline=deadline).model_dump()
        )


def get_batch_counts(client):
    counts = client.run(lambda dask_worker: dask_worker.state.executed_count)
    return {name: counts[address] for name, address in get_worker_addresses(client).items()}


def add_three_batches(project):
    project.add("gate/a.mp4", "gate/b.mp4", "yard/c.mp4", frames=130, fps=1)


def test_no_pixels_or_features_pass_through_the_scheduler(client, text_project):
    def record_message_sizes(dask_scheduler):
        from distributed.comm import tcp

        original, dask_scheduler.sizes = tcp.from_frames, []

        def from_frames(frames, **options):
            dask_scheduler.sizes.append(sum(map(len, frames)))
            return original(frames, **options)

        tcp.from_frames = from_frames

    text_project.add("a.mp4", frames=300, fps=5)
    client.run_on_scheduler(record_message_sizes)
    run_on_cluster(client, text_project, "run.extract=frames")
    sizes = client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.sizes)
    assert (
        max(sizes)
        < 20_000
        < sum(path.stat().st_size for path in text_project.files("cache/*/*/*.h5"))
    )


def test_two_workers_give_the_tables_of_a_local_run(client, text_project, tmp_path, tiny_xclip):
    add_three_batches(text_project)
    initial_counts = get_batch_counts(client)
    process = run_cli_subprocess(
        *text_project.command("--scheduler", client.scheduler.address, "--json")
    )
    assert json.loads(process.stdout)["decoded"] == 3, process.stderr
    assert all(count > initial_counts[name] for name, count in get_batch_counts(client).items())

    local = ProjectFixture(tmp_path / "local", tiny_xclip, scorers=["text"])
    local.archive = text_project.archive
    local.run()
    for name, rows in local.tables().items():
        for row, remote in zip(rows, text_project.table(name), strict=True):
            assert remote.pop("score", 0) == pytest.approx(row.pop("score", 0), abs=0.01)
            assert repr(remote) == repr(row)


def test_decoding_uses_the_gpu_worker_and_times_out_without_one(client, text_project):
    def set_gpu_count(count):
        import dataclasses

        from flows.dask import worker

        original = getattr(worker.get_host_info, "original", worker.get_host_info)
        worker.get_host_info = lambda *arguments: dataclasses.replace(
            original(*arguments), gpu_count=count
        )
        worker.get_host_info.original = original

    add_three_batches(text_project)
    client.run(set_gpu_count, 0)
    with pytest.raises(NightsiftError, match=r"no worker of .* has a GPU"):
        run_on_cluster(client, text_project, "run.device=cuda", "run.worker_wait_s=0.3")
    initial_counts = get_batch_counts(client)
    client.run(set_gpu_count, 1, workers=[get_worker_addresses(client)["two"]])
    try:
        assert run_on_cluster(client, text_project)["decoded"] == 3
    finally:
        client.run(set_gpu_count, 0)
    assert get_batch_counts(client) == {
        "one": initial_counts["one"],
        "two": initial_counts["two"] + 3,
    }


def set_worker_status(client, status, *names):
    def set_status(dask_worker):
        from distributed.core import Status

        dask_worker.memory_manager.memory_pause_fraction = False  # or it would resume the worker
        dask_worker.status = Status[status]

    selected = [get_worker_addresses(client)[name] for name in names]
    client.run(set_status, workers=selected)
    for address in selected:
        wait_until(lambda a=address: client.scheduler_info(-1)["workers"][a]["status"] == status)


def test_batches_of_paused_workers_are_requeued(client, text_project, monkeypatch):
    submit = Client.submit

    def pause_then_submit(*arguments, **options):
        if options["workers"] == [get_worker_addresses(client)["one"]]:
            set_worker_status(client, "paused", "one")
        return submit(*arguments, **options)

    add_three_batches(text_project)
    initial_counts = get_batch_counts(client)
    try:
        set_worker_status(client, "paused", "one", "two")
        with pytest.raises(NightsiftError, match=r"2 paused, .* --memory-limit"):
            run_on_cluster(client, text_project, "run.worker_wait_s=0.3")
        set_worker_status(client, "running", "one", "two")
        monkeypatch.setattr(Client, "submit", pause_then_submit)
        summary = run_on_cluster(client, text_project)
    finally:
        set_worker_status(client, "running", "one", "two")
    assert (summary["decoded"], summary["failed_now"]) == (3, 0)
    assert "requeued" in Path(summary["log"]).read_text()
    assert get_batch_counts(client) == {
        "one": initial_counts["one"],
        "two": initial_counts["two"] + 3,
    }


def test_worker_with_another_version_is_rejected_by_name(client, text_project, tmp_path):
    (metadata := tmp_path / "old/nightsift-0.0.1.dist-info/METADATA").parent.mkdir(parents=True)
    metadata.write_text("Name: nightsift\nVersion: 0.0.1\n")
    text_project.add("a.mp4")
    with start_dask_worker(client, "stale", tmp_path, env=make_python_path_env(tmp_path / "old")):
        client.wait_for_workers(3, timeout=120)
        with pytest.raises(NightsiftError, match=r"worker 'stale' \(tcp.* has nightsift 0\.0\.1\+"):
            run_on_cluster(client, text_project)
    wait_until(lambda: "stale" not in get_worker_addresses(client))
    assert not text_project.files("cache/*/*/*.h5")


def test_worker_without_the_drivers_plugin_is_rejected(client, text_project, tmp_path):
    write_distribution(tmp_path / "plugins", "site-stages", "PLUGINS = []")
    text_project.add("a.mp4")
    message = r"worker '\w+' \(tcp.* has no plugin site-stages, and this process has 1\.0\+"
    with activate_distributions(tmp_path / "plugins"), pytest.raises(NightsiftError, match=message):
        run_on_cluster(client, text_project)
    assert not text_project.files("cache/*/*/*.h5")


def test_workers_limit_opencv_threads(client, text_project):
    def get_thread_count():
        import cv2

        return cv2.getNumThreads()

    text_project.add("a.mp4")
    run_on_cluster(client, text_project)
    counts, addresses = get_batch_counts(client), get_worker_addresses(client)
    used_addresses = [addresses[name] for name, count in counts.items() if count]
    assert set(client.run(get_thread_count, workers=used_addresses).values()) == {1}


def test_deadline_interrupts_a_video_and_keeps_the_finished_ones(client, text_project):
    def stall_on_video(name):
        import time

        from pipeline.execution import batch_runner

        original = getattr(batch_runner.run_jobs, "original", batch_runner.run_jobs)

        def run_jobs(jobs, settings, hardware, on_progress=None, concurrent_decode=False):
            assert not concurrent_decode  # the first batch under a deadline
            other_jobs = [job for job in jobs if not job.video_file.path.endswith(name)]
            results = original(other_jobs, settings, hardware)
            while len(other_jobs) < len(jobs):
                on_progress(0)
                time.sleep(0.05)
            return results

        run_jobs.original = original
        batch_runner.run_jobs = run_jobs if name else original

    text_project.add("a.mp4", "endless.mp4", "z.mp4")
    client.run(stall_on_video, "endless.mp4")
    try:
        summary = run_on_cluster(client, text_project, deadline="7s")
    finally:
        client.run(stall_on_video, "")
    assert summary["videos"]["processed"] == 2
    assert (summary["postponed"], summary["failed_now"]) == (1, 0)
    assert {row["video"] for row in text_project.table("scores")} == {"a.mp4", "z.mp4"}
    assert run_on_cluster(client, text_project)["decoded"] == 1
