import pytest

from pipeline.common.progress import Progress
from pipeline.operations.unpublish import unpublish_scorer
from storage.errors import UsageError

VIDEOS = "gate/2026-03-01_22-00-00.mp4", "yard/2026-03-02_22-00-00.mp4"


def test_unpublish_removes_only_the_rows_of_one_scorer(rules_project):
    project = rules_project
    project.add(*VIDEOS)
    project.run()
    expected = project.tables()
    project.run("run.scorers=text")
    result = unpublish_scorer(project.get_context(), "text", Progress())
    assert result.model_dump() == {"scorer": "text", "videos": 2}
    assert project.tables() == expected
    with pytest.raises(UsageError, match="Did you mean 'rules'"):
        unpublish_scorer(project.get_context(), "rule", Progress())
