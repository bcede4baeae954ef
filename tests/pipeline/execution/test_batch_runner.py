"""Decoding several videos of a batch concurrently."""

import threading

import pytest
from project_fixture import ProjectFixture

from pipeline.execution.batch_runner import run_jobs
from stages.core.device import Hardware


def run_with_six_threads(project, on_progress, concurrent_decode=True):
    def execute_jobs(jobs, options):
        hardware = Hardware(decode_threads=6, model_threads=3)
        return run_jobs(jobs, options.decode_settings, hardware, on_progress, concurrent_decode)

    return project.run(execute_jobs=execute_jobs)


@pytest.mark.slow
def test_concurrent_decoding_keeps_results_with_their_videos(text_project, tmp_path, tiny_xclip):
    for index in range(7):
        text_project.add(f"{index}.mp4", frames=20 + 15 * index)
    (text_project.archive / "corrupt.mp4").write_bytes(b"not a video")
    text_project.run()
    concurrent_project, costs = ProjectFixture(tmp_path / "other", tiny_xclip, ["text"]), []
    concurrent_project.archive = text_project.archive
    counts = run_with_six_threads(concurrent_project, costs.append)["videos"]
    assert counts == {"total": 8, "processed": 7, "cached": 0, "failed": 1}
    for row, expected in zip(
        concurrent_project.table("scores"), text_project.table("scores"), strict=True
    ):
        assert row == expected | {"score": pytest.approx(expected["score"], abs=0.01)}
    assert costs == sorted(costs)


def test_error_in_one_pass_is_raised_and_leaves_no_temporary_file(text_project):
    def raise_after_three_seconds(cost):
        if cost > 3:
            raise TimeoutError

    text_project.add(*(f"{index}.mp4" for index in range(6)))
    with pytest.raises(TimeoutError):
        run_with_six_threads(text_project, raise_after_three_seconds)
    assert not list(text_project.store.glob(".unfinished/*"))


def test_sequential_decoding_uses_only_the_calling_thread(text_project):
    text_project.add(*(f"{index}.mp4" for index in range(4)))
    thread_ids = set()
    summary = run_with_six_threads(
        text_project, lambda _: thread_ids.add(threading.get_ident()), concurrent_decode=False
    )
    assert summary["decoded"] == 4
    assert thread_ids == {threading.get_ident()}
