import pytest

from pipeline.common.progress import Progress
from pipeline.labels.marks import MarkStore
from pipeline.operations.export_events import EventExportOptions, export_events
from pipeline.reporting.clips import ClipOptions
from pipeline.reporting.report import refresh_latest_report
from pipeline.tables.reader import EventFilter, TableReader
from storage.fs.paths import resolve_path
from storage.store.layout import Store

pytestmark = pytest.mark.slow


def test_reports_marks_and_clips_with_everything_in_a_bucket(text_project, s3, tmp_path):
    text_project.add("gate/a.mp4")
    s3.upload_directory(text_project.archive, f"{s3.url}/archive")
    text_project.archive, text_project.store = f"{s3.url}/archive", f"{s3.url}/store"
    text_project.run()
    reader = TableReader(text_project.get_context())
    report = refresh_latest_report(reader.store, text_project.get_context())
    assert "data:image/jpeg" in resolve_path(report).read_text()

    for verdict, clips in (("true", 1), (None, 0)):
        MarkStore(reader.store).set_verdict(
            text_project.table("events")[0], reader.get_time_range, verdict
        )
        options = EventExportOptions(EventFilter(verdict="true"), clip_options=ClipOptions())
        result = export_events(
            text_project.get_context(), tmp_path / str(verdict), options, Progress()
        )
        assert result.clips == clips


def test_a_failed_listing_of_marks_is_an_error(s3):
    store = Store(resolve_path(f"{s3.url}/store"))
    s3.fs.pipe_file(f"{store.marks_directory}/aaaa.json", b"[]")
    assert MarkStore(store).content_hashes == {"aaaa"}
    with s3.simulate_outage(), pytest.raises(OSError, match="marks"):
        MarkStore(store)
