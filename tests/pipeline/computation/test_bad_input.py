import errno
import os
from pathlib import Path

import av
import numpy as np
import pytest
from processes import wait_until
from project_fixture import ProjectFixture
from videos import overwrite_packets, write_video

from pipeline.execution import batch_runner, decode_pass
from stages.core.device import Hardware
from stages.video.reader import VideoReader
from storage.archive.file import ArchiveFile
from storage.errors import UsageError


def write_audio_file(path):
    with av.open(path, "w") as output:
        stream = output.add_stream("aac", 8000)
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 8000), np.float32), "fltp", "mono")
        frame.sample_rate = 8000
        output.mux([*stream.encode(frame), *stream.encode()])


def test_each_unreadable_file_fails_without_stopping_the_run(project):
    good = project.add("good.mp4")
    (project.archive / "empty.mp4").touch()
    (project.archive / "text.avi").write_text("not a video\n" * 50)
    (project.archive / "unfinished.mp4").write_bytes(good.read_bytes()[:1500])
    (project.archive / "concat.mp4").write_text("ffconcat version 1.0\nfile good.mp4\n")
    (project.archive / "list.ts").write_text(
        "#EXTM3U\n#EXT-X-TARGETDURATION:4\n#EXTINF:4,\ngood.mp4\n"
    )
    write_audio_file(project.archive / "sound.mp4")
    write_video(project.archive / "wide.mp4", 1, size=(8200, 16))
    write_video(project.archive / "long.mkv", times=[0, 49 * 3600])

    summary = project.run()
    assert summary["videos"] == {"total": 9, "processed": 1, "cached": 0, "failed": 8}
    assert summary["failed_now"] == 8
    assert {row["video"]: row["error"] for row in project.table("videos")} == {
        "good.mp4": None,
        "empty.mp4": "the file is empty",
        "text.avi": "not a video in a known container",
        "unfinished.mp4": "the MP4 index is missing or damaged: the recording was not finished",
        "concat.mp4": "a playlist, not a video",
        "list.ts": "a playlist, not a video",
        "sound.mp4": "the file has no video stream",
        "wide.mp4": "8200×16 is over the limit of 8192 pixels a side",
        "long.mkv": "longer than the limit of 48 hours a file",
    }
    assert {row["video"] for row in project.table("scores")} == {"good.mp4"}


def test_failed_file_is_retried_only_after_change_or_retry_failed(project):
    (project.archive / "bad.mp4").write_text("no")
    assert project.run()["failed_now"] == 1
    assert project.table("scores") == project.table("events") == []
    summary = project.run()
    assert (summary["failed_now"], summary["failed_earlier"], summary["videos"]["failed"]) == (
        0,
        1,
        1,
    )
    assert project.run(retry_failed=True)["failed_now"] == 1
    project.add("bad.mp4")
    assert project.run()["videos"] == {"total": 1, "processed": 1, "cached": 0, "failed": 0}


@pytest.mark.parametrize("successful_open_count", [0, 1, 2])
def test_read_error_is_transient(project, monkeypatch, successful_open_count):
    project.add("a.mp4")
    open_counter, original_open = iter(range(100)), ArchiveFile.open

    class FailingFile:
        def __init__(self, file):
            self.file, self.seek, self.tell = file, file.seek, file.tell

        def read(self, size):
            if size > 100:
                raise OSError(errno.EIO, "Input/output error")
            return self.file.read(size)

        def __enter__(self):
            return self

        def __exit__(self, *_):
            self.file.close()

    def open_with_error(self):
        return (
            original_open(self)
            if next(open_counter) < successful_open_count
            else FailingFile(original_open(self))
        )

    with monkeypatch.context() as patch:
        patch.setattr(ArchiveFile, "open", open_with_error)
        failures = project.run()["failures"]
    assert failures == [{"video": "a.mp4", "error": "could not be read: Input/output error"}]
    assert project.table("videos")[0]["status"] == "failed"
    assert project.run()["videos"]["processed"] == 1
    assert project.table("videos")[0]["status"] == "ok"


def test_corrupt_span_is_reported_and_not_scored(project):
    overwrite_packets(project.add("a.mp4", frames=60, options={"bf": "0"}), 23, 25)
    assert project.run()["failed_now"] == 0
    [video] = project.table("videos")
    assert (video["status"], video["frames"]) == ("partial", 60)
    assert video["error"] == "damaged or missing, and not scored: 2.3 to 3.0 s"
    scores = project.table("scores", scorer="combined")
    spans = [(row["start_frame"], row["end_frame"]) for row in scores]
    assert spans == [(0, 16), (16, 23), (30, 46), (46, 60)]


def test_file_that_grows_during_decoding_is_deferred(project, monkeypatch):
    project.add("a.mp4")
    get_metadata = VideoReader.get_metadata

    def grow_file(reader):
        project.add("a.mp4", frames=50)
        return get_metadata(reader)

    with monkeypatch.context() as patch:
        patch.setattr(VideoReader, "get_metadata", grow_file)
        summary = project.run()
    assert (summary["still_being_written"], summary["videos"]["total"]) == (1, 0)
    assert not project.files("cache/*/*/*")
    project.run()
    assert project.table("videos")[0]["frames"] == 50


def test_full_disk_aborts_run_without_partial_files(project, monkeypatch):
    project.add("a.mp4")

    def raise_disk_full(self, *_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("h5py.Group.create_dataset", raise_disk_full)
        with pytest.raises(OSError, match="No space"):
            project.run()
    assert not project.files("cache/embeddings/*/*.h5")
    assert not project.files(".unfinished/*")
    assert project.run()["videos"]["processed"] == 1


@pytest.mark.slow
def test_special_characters_in_names_are_published_and_other_files_ignored(project):
    names = ["a b/é 100%d #1 [x].mp4", "c/'\"<b>=1+1.MP4", "c/same.mp4", "d/same.mp4", "-x:y.mkv"]
    project.add(*names)
    project.add("latin.mp4").rename(
        Path(os.fsdecode(os.fsencode(project.archive) + b"/caf\xe9.mp4"))
    )
    for other_name in ("._same.mp4", ".DS_Store", "Thumbs.db", "same.srt", "same.jpg"):
        (project.archive / "c" / other_name).write_text("x")
    (project.archive / "c/loop").symlink_to(project.archive)
    (project.archive / "c/self.mp4").symlink_to("self.mp4")
    project.store = project.archive / "store"
    project.run()
    summary = project.run()
    assert (summary["videos"]["cached"], summary["ignored"]) == (6, 8)
    assert {row["video"] for row in project.table("events")} == {*names, "caf\\xe9.mp4"}


@pytest.mark.parametrize("frame_count", [1, 2, 3])
def test_video_shorter_than_a_snippet_is_scored(project, frame_count):
    project.add("a.mp4", frames=frame_count)
    project.run()
    [row] = project.table("scores", scorer="combined")
    assert (row["start_frame"], row["end_frame"]) == (0, frame_count)
    assert 0 < row["score"] < 1


@pytest.mark.slow
def test_shared_batches_do_not_mix_videos(tmp_path, tiny_xclip):
    batched, unbatched = (
        ProjectFixture(tmp_path / "a", tiny_xclip, scorers=["text"]),
        ProjectFixture(tmp_path / "b", tiny_xclip, scorers=["text"]),
    )
    for project, batch_frames in ((batched, 32), (unbatched, 1)):
        for index, frame_count in enumerate([5, 50, 17, 90, 3]):
            project.add(f"{index}.mp4", frames=frame_count)
        project.run(f"run.batch_frames={batch_frames}")
    scores = [[row["score"] for row in project.table("scores")] for project in (batched, unbatched)]
    assert np.allclose(*np.log(scores), atol=0.02)
    assert np.ptp(np.log(scores[0])) > 0.2


def test_invalid_locations_are_rejected_before_any_write(project):
    with pytest.raises(UsageError, match="no store at"):
        project.rescore()
    with pytest.raises(UsageError, match="no videos in"):
        project.run()
    project.store = project.archive
    with pytest.raises(UsageError, match="never written to"):
        project.run()
    assert not list(project.archive.iterdir())


def test_each_new_empty_file_is_a_new_failure(project):
    (project.archive / "1.mp4").touch()
    project.run()
    (project.archive / "2.mp4").touch()
    assert project.run()["failures"] == [{"video": "2.mp4", "error": "the file is empty"}]


def test_excessive_header_length_is_ignored(project):
    path = project.add("a.avi", codec="mpeg4")
    data = bytearray(path.read_bytes())
    offset = data.index(b"strh") + 40
    data[offset : offset + 4] = (2**30).to_bytes(4, "little")
    path.write_bytes(data)
    project.run()
    assert [(row["status"], row["frames"]) for row in project.table("videos")] == [("ok", 40)]


@pytest.mark.slow
def test_progress_is_reported_during_slow_table_stage(text_project, monkeypatch):
    progress_reports, run_table_stage = [], decode_pass.run_table_stage

    def run_after_progress_report(*arguments):
        report_count = len(progress_reports)
        wait_until(lambda: len(progress_reports) > report_count, timeout_s=30)
        return run_table_stage(*arguments)

    def execute_jobs(jobs, options):
        settings = options.decode_settings
        return batch_runner.run_jobs(jobs, settings, Hardware(), progress_reports.append)

    monkeypatch.setattr(decode_pass, "run_table_stage", run_after_progress_report)
    text_project.add("a.mp4")
    assert text_project.run(execute_jobs=execute_jobs)["computed"]["text"] == 1
