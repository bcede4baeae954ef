import shutil

import pytest
from colors import GRAY, GREEN, RED, write_color_image, write_color_video
from project_fixture import ProjectFixture

from pipeline.search.query import SearchQuery, search_videos
from storage.errors import UsageError


def run_search(context, query, **options):
    return search_videos(context, query, **options).model_dump()


@pytest.fixture(scope="module")
def indexed_project(tmp_path_factory, tiny_clip):
    project = ProjectFixture(tmp_path_factory.mktemp("search"), tiny_clip, scorers=["text"])
    write_color_video(
        project.archive / "gate/20260301_100000.mp4", (GRAY, 80), (RED, 80), (GRAY, 80), (RED, 16)
    )
    write_color_video(project.archive / "gate/20260301_100416.mp4", (RED, 16), (GRAY, 160))
    write_color_video(project.archive / "door/20260302_100000.mp4", (GREEN, 16))
    write_color_video(project.archive / "door/20260302_110000.mp4", (GREEN, 16))
    project.run()
    project.red_image = write_color_image(project.archive.with_name("réd.png"), RED)
    return project


def test_image_query_returns_each_segment_once_across_files(indexed_project):
    moments = run_search(
        indexed_project.get_context(), SearchQuery(image=indexed_project.red_image)
    )["moments"]
    red_spans = sorted((m["start_s"], m["end_s"]) for m in moments if m["similarity"] > 0.99)
    assert red_spans in ([(80, 160), (240, 256)], [(0, 16), (80, 160)])
    assert moments[1]["similarity"] > 0.99 > moments[2]["similarity"]


def test_event_query_excludes_the_event(indexed_project):
    [event] = indexed_project.table("events", "door/20260302_100000.mp4")
    moments = run_search(indexed_project.get_context(), SearchQuery(event=event["event_id"]))[
        "moments"
    ]
    assert moments[0]["video"] == "door/20260302_110000.mp4"
    assert event["video"] not in [moment["video"] for moment in moments]


def test_text_query_respects_selection_and_limit(indexed_project):
    result = run_search(
        indexed_project.get_context(match=["*100416*"]), SearchQuery("a van"), limit=1
    )
    assert [moment["video"] for moment in result["moments"]] == ["gate/20260301_100416.mp4"]
    assert result["searched"] == {"videos": 1, "hours": 176 / 3600, "without_embeddings": 0}


def test_index_is_reused_repaired_and_updated(indexed_project, tmp_path, tiny_clip):
    project = ProjectFixture(tmp_path, tiny_clip, scorers=["text"])
    write_color_video(project.archive / "gate/20260301_100000.mp4", (GRAY, 16))
    project.run()
    query = SearchQuery(image=indexed_project.red_image)
    expected = run_search(project.get_context(), query)
    files = project.files("search/*/*/*")
    assert (
        run_search(project.get_context(), query) == expected
        and project.files("search/*/*/*") == files
    )
    [shard] = files
    shard.write_bytes(shard.read_bytes()[:300])
    assert run_search(project.get_context(), query) == expected

    write_color_video(project.archive / "gate/20260301_120000.mp4", (RED, 16))
    project.run()
    shutil.rmtree(project.archive)
    assert (
        run_search(project.get_context(), query)["moments"][0]["video"]
        == "gate/20260301_120000.mp4"
    )
    assert len(project.files("search/*/*/*")) == 1


@pytest.mark.parametrize(
    ("query", "message"),
    [
        (SearchQuery(" "), "exactly one query"),
        (SearchQuery("a van", event="1"), "exactly one query"),
        (SearchQuery(event="1"), "no event"),
    ],
)
def test_invalid_query_raises_usage_error(indexed_project, query, message):
    with pytest.raises(UsageError, match=message):
        run_search(indexed_project.get_context(), query)


def test_invalid_image_and_missing_embeddings_raise_usage_error(indexed_project):
    with pytest.raises(UsageError, match="not a picture"):
        run_search(indexed_project.get_context(), SearchQuery(image=indexed_project.config))
    with pytest.raises(UsageError, match="no selected video has embeddings"):
        run_search(indexed_project.get_context("sampling.fps=1"), SearchQuery("a van"))
