import pytest

from pipeline.tables.reader import load_table
from storage.errors import UsageError

VIDEOS = [
    "gate/2026-03-01_10-00-00.mp4",
    "gate/2026-03-02_10-00-00.mp4",
    "yard/2026-03-02_10-00-00.mp4",
]


@pytest.fixture
def text_project(text_project):
    text_project.add(*VIDEOS, frames=8)
    text_project.run()
    return text_project


def test_load_table_applies_selection(text_project):
    context = text_project.get_context(cameras=["gate"], since="2026-03-02T09:00")
    for name in ("videos", "scores", "events"):
        assert load_table(context, name).to_pylist() == text_project.table(name, VIDEOS[1])
    [row] = load_table(context, "coverage").to_pylist()
    assert (row["camera"], str(row["date"])) == ("gate", "2026-03-02")
    assert load_table(context, "runs")["flow"].to_pylist() == ["run"]
    assert not load_table(text_project.get_context(until="2026-02-28"), "coverage")


def test_load_table_returns_verdicts_set_after_the_run(text_project):
    text_project.mark_event(VIDEOS[0])
    assert load_table(text_project.get_context(), "events")["verdict"].to_pylist() == [
        "true",
        None,
        None,
    ]


def test_load_table_lists_valid_names_for_unknown_table(text_project):
    with pytest.raises(UsageError, match=r"no table is called 'event'.*videos, scores.*runs"):
        load_table(text_project.get_context(), "event")
