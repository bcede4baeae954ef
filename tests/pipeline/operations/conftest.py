import pytest
from dated_videos import NEW_VIDEO, OLD_VIDEO


@pytest.fixture
def dated_project(text_project):
    """`text_project` after a run on two videos, which are 40 and 2 days old."""
    text_project.add(OLD_VIDEO, NEW_VIDEO)
    text_project.run()
    return text_project
