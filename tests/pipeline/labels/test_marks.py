import pytest

from pipeline.labels.marks import MarkStore, VideoTimeRange
from pipeline.tables.reader import TableReader, list_top_events
from storage.errors import NightsiftError
from storage.store.layout import Store

FILES = {name: VideoTimeRange(name, name * 4, start, 60) for name, start in (("a", 0), ("b", 60))}


def make_event(start_s, end_s, *continues_in, video="a"):
    empty_columns = dict.fromkeys(["scorer", "signal", "label", "x0", "box_video"])
    return empty_columns | {
        "video": video,
        "start_s": start_s,
        "end_s": end_s,
        "continues_in": continues_in,
    }


def get_spans(store, content="aaaa"):
    return [(m.start_s, m.end_s, m.verdict) for m in MarkStore(store).get_marks(content)]


@pytest.fixture
def store(tmp_path):
    return Store.open(tmp_path, must_exist=False)


def test_a_later_mark_replaces_its_own_span_only(store):
    marks = MarkStore(store)
    marks.set_verdict(make_event(10, 30), FILES.get, "false")
    marks.set_verdict(make_event(15, 20), FILES.get, "true")
    assert get_spans(store) == [(10, 15, "false"), (15, 20, "true"), (20, 30, "false")]
    marks.set_verdict(make_event(0, 20), FILES.get, None)
    assert get_spans(store) == [(20, 30, "false")]
    marks.set_verdict(make_event(20, 30), FILES.get, None)
    assert not MarkStore(store).content_hashes


@pytest.mark.parametrize(
    ("span", "verdict"),
    [
        ((9, 21), "true"),
        ((0, 60), "true"),
        ((12, 13), "true"),
        ((19, 25), None),
        ((41, 51), "false"),
        ((30, 60), None),
    ],
)
def test_an_event_that_has_moved_takes_the_verdict_of_its_span(store, span, verdict):
    MarkStore(store).set_verdict(make_event(10, 20), FILES.get, "true")
    MarkStore(store).set_verdict(make_event(40, 50), FILES.get, "false")
    assert MarkStore(store).get_verdict(make_event(*span), FILES.get) == verdict


def test_withdrawing_a_search_result_restores_the_marks_that_it_replaced(store):
    MarkStore(store).set_verdict(make_event(10, 20) | {"scorer": "text"}, FILES.get, "false")
    expected, search_result = MarkStore(store).get_marks("aaaa"), make_event(5, 25)
    assert MarkStore(store).list_foreign_marks(search_result, FILES.get) == expected
    for verdict in ("false", "true"):
        MarkStore(store).set_verdict(search_result, FILES.get, verdict)
        assert get_spans(store) == [(5, 25, verdict)]
    for removed_count in (1, 0):
        assert MarkStore(store).withdraw_verdict(search_result, FILES.get) == removed_count
        assert MarkStore(store).get_marks("aaaa") == expected


def test_withdrawing_keeps_the_mark_of_a_neighbour(store):
    first, second = (make_event(*span) | {"scorer": "text"} for span in ((10, 20), (19, 30)))
    marks = MarkStore(store)
    marks.set_verdict(first, FILES.get, "true")
    assert marks.withdraw_verdict(second, FILES.get) == 0
    marks.set_verdict(second, FILES.get, "false")
    assert marks.withdraw_verdict(second, FILES.get) == 1
    assert get_spans(store) == [(10, 20, "true")]
    assert marks.withdraw_verdict(first, FILES.get) == 1
    assert get_spans(store) == []


def test_an_event_over_two_files_marks_both(store):
    MarkStore(store).set_verdict(make_event(50, 70, "b"), FILES.get, "true")
    assert (get_spans(store), get_spans(store, "bbbb")) == ([(50, 60, "true")], [(0, 10, "true")])
    assert MarkStore(store).get_verdict(make_event(0, 9, video="b"), FILES.get) == "true"


def test_marks_are_written_while_a_run_holds_the_store(store):
    with store.acquire_lock(on_wait=pytest.fail):
        MarkStore(store).set_verdict(make_event(1, 2), FILES.get, "true")
    assert get_spans(store) == [(1, 2, "true")]


@pytest.mark.parametrize("name", ["aaaa.json", "backup/aaaa.json"])
@pytest.mark.parametrize(
    "damage", [None, b"", b"[{", b"{}", b"\xff\0", b'[{"start_s":1,"end_s":2,"verdict":"trud"}]']
)
def test_a_damaged_or_deleted_copy_loses_no_mark(store, name, damage):
    MarkStore(store).set_verdict(make_event(1, 2), FILES.get, "true")
    path = store.marks_directory / name
    expected = path.read_bytes()
    path.unlink() if damage is None else path.write_bytes(damage)
    assert get_spans(store) == [(1, 2, "true")]
    assert MarkStore(store).repair() == [path]
    assert path.read_bytes() == expected
    assert MarkStore(store).repair() == []


def test_a_damaged_file_without_a_backup_is_never_overwritten(store):
    store.marks_directory.mkdir()
    (store.marks_directory / "aaaa.json").write_text("[{")
    assert MarkStore(store).repair() == []
    with pytest.raises(NightsiftError, match=r"aaaa\.json is damaged"):
        MarkStore(store).set_verdict(make_event(3, 4), FILES.get, "true")
    assert (store.marks_directory / "aaaa.json").read_text() == "[{"


def test_copy_merges_marks_and_keeps_those_of_the_target(store):
    marks = MarkStore(store)
    marks.set_verdict(make_event(10, 30), FILES.get, "false")
    marks.set_verdict(make_event(15, 20, video="b"), FILES.get, "true")
    for _ in range(2):
        marks.copy("aaaa", "bbbb")
        marks.copy("unmarked", "cccc")
        assert get_spans(store, "bbbb") == [(10, 15, "false"), (15, 20, "true"), (20, 30, "false")]
    assert get_spans(store) == [(10, 30, "false")]
    assert marks.content_hashes == MarkStore(store).content_hashes == {"aaaa", "bbbb"}


def test_delete_removes_every_copy(store):
    marks = MarkStore(store)
    marks.set_verdict(make_event(1, 2), FILES.get, "true")
    marks.delete("aaaa")
    assert marks.get_marks("aaaa") == get_spans(store) == []
    assert not list(store.marks_directory.rglob("*.json"))


def test_marks_follow_the_recording_through_new_scores_and_names(text_project):
    def get_verdicts():
        return {
            e["video"]: e["verdict"]
            for e in list_top_events(text_project.get_context(), None, 0).model_dump()["events"]
        }

    text_project.add("gate/a.mp4", metadata={"creation_time": "2026-03-01T10:00:00Z"})
    text_project.run()
    reader = TableReader(text_project.get_context())
    MarkStore(reader.store).set_verdict(
        text_project.table("events")[0], reader.get_time_range, "true"
    )
    (text_project.archive / "gate/a.mp4").rename(text_project.archive / "gate/b.mp4")
    text_project.run('text.anomalies=["smoke"]')
    assert get_verdicts() == {"gate/b.mp4": "true"}
    text_project.add("gate/b.mp4", metadata={"creation_time": "2026-03-02T10:00:00Z"})
    text_project.run()
    assert get_verdicts() == {"gate/b.mp4": None, "gate/b.mp4~20260301T100000Z": "true"}
