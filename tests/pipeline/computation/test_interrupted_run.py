"""Commands that follow a run that was interrupted before it saved the inventory."""

import pytest

from pipeline.execution.executor import InProcessExecutor


@pytest.mark.slow
def test_selective_rescore_fits_on_unselected_baseline_videos(project):
    def execute_and_interrupt(jobs, options):
        yield from InProcessExecutor().execute_jobs(jobs, options)
        raise KeyboardInterrupt

    project.add("gate/a.mp4", "gate/b.mp4", frames=160, fps=4)
    with pytest.raises(KeyboardInterrupt):
        project.run(execute_jobs=execute_and_interrupt)

    summary = project.rescore(match="gate/a.mp4")
    assert (summary["videos"]["processed"], summary["outdated"]) == (1, 0)
    assert project.table("scores", "gate/a.mp4", "combined")
