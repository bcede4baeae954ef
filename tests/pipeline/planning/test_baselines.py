"""Baselines and the `scene` signal, on synthetic footage of a fixed camera."""

import shutil

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from street import (
    BACKGROUND_TEXTURE,
    HEIGHT,
    WALKING_SPEED_PX_PER_S,
    WIDTH,
    draw_object,
    make_runner_renderer,
    render_walkers,
    write_scene_video,
)
from videos import remux_video

from pipeline.monitoring.status import get_store_status
from stages.video.reader import VideoReader
from storage.errors import UsageError

NIGHT, RUNNER = "gate/2026-03-01_22-00-00.mp4", "gate/2026-03-01_23-00-00.mp4"

pytestmark = pytest.mark.slow


@pytest.fixture
def project(project):
    project.configure("motion.height = 64", f"motion.height = {HEIGHT}")
    project.configure("events.threshold = 0.0", 'combined.signals = ["scene"]')
    write_scene_video(project.archive / NIGHT, seconds=70)
    return project


def list_events(project):
    return [(row["video"], row["start_s"], row["end_s"]) for row in project.table("events")]


def get_baseline_state(summary):
    return summary["baselines"]["gate"]["state"]


def test_first_run_detects_runner_with_signal_label_and_box(project):
    write_scene_video(project.archive / RUNNER, make_runner_renderer(8, 12))
    assert get_baseline_state(project.run()) == "provisional"
    [event] = project.table("events")
    assert (event["scorer"], event["signal"], event["label"]) == (
        "combined",
        "scene",
        "fast movement",
    )
    assert list_events(project) == [(RUNNER, pytest.approx(8, abs=0.5), pytest.approx(12, abs=0.5))]
    assert (
        event["x0"] < (event["box_frame"] / 10 - 8) * 4 * WALKING_SPEED_PX_PER_S + 4 < event["x1"]
    )
    assert 50 < event["y0"] < 67 < event["y1"] < 84
    assert {row["scorer"] for row in project.table("scores")} == {"combined", "scene"}
    assert not any(project.run()["computed"].values())


def test_evaluate_reports_localization_and_event_metrics(project, tmp_path):
    write_scene_video(project.archive / RUNNER, make_runner_renderer(8, 12))
    project.run()
    masks = np.zeros((200, HEIGHT, WIDTH), bool)
    for frame in range(80, 120):
        masks[frame, 60:74, round((frame - 80) * 3.2) :][:, :8] = True
    np.savez(tmp_path / "masks.npz", **{RUNNER.removesuffix(".mp4"): masks})
    result = project.open_project().evaluate(tmp_path / "masks.npz").model_dump()
    assert (result["events"], result["false_alarms_per_hour"], result["event_recall"]) == (1, 0, 1)
    assert min(result["auc"], result["tbdc"]) > 0.98 and result["rbdc"] > 0.85
    assert result["rescaled_per_video"]["delta_s"] > 0.5
    np.savez(tmp_path / "masks.npz", **{RUNNER.removesuffix(".mp4"): masks[:, ::-1]})
    result = project.open_project().evaluate(tmp_path / "masks.npz", scorers="scene").model_dump()
    assert result["rbdc"] < 0.1


def test_usual_motion_depends_on_image_region(project):
    def make_lane_renderer(runner_row):
        def draw_frame(time_s):
            frame = BACKGROUND_TEXTURE.copy()
            draw_object(frame, time_s * WALKING_SPEED_PX_PER_S % WIDTH, 20)
            draw_object(frame, time_s * 4 * WALKING_SPEED_PX_PER_S % WIDTH, runner_row)
            return frame

        return draw_frame

    write_scene_video(project.archive / NIGHT, make_lane_renderer(60), seconds=70)
    project.run()
    write_scene_video(project.archive / RUNNER, make_lane_renderer(20), seconds=4)
    project.run()
    assert [video for video, *_ in list_events(project)] == [RUNNER]


def test_zones_and_refit_need_no_footage(project):
    write_scene_video(project.archive / RUNNER, make_runner_renderer(8, 12))
    project.run()
    shutil.rmtree(project.archive)
    assert project.rescore("cameras.gate.zones.ignore=[0,0.5,1,1]")["outdated"] == 0
    assert not list_events(project)
    assert get_baseline_state(project.train_scene(match=[NIGHT])) == "chosen"
    assert len(list_events(project)) == 1
    assert not any(project.rescore()["computed"].values())
    with pytest.raises(UsageError, match="holds 20 s of the camera 'gate'"):
        project.train_scene(match=[RUNNER])
    with pytest.raises(UsageError, match="not pixels"):
        project.rescore("zones.ignore=[[0,0,160,20]]")


def test_false_alarm_rate_sets_threshold_and_recomputes_only_list_events(project):
    project.run()
    computed = project.rescore("events.false_alarms_per_hour=100")["computed"]
    assert [stage for stage, count in computed.items() if count] == ["events"]
    with pytest.raises(UsageError, match="not both"):
        project.rescore("events.false_alarms_per_hour=100", "events.threshold=0.7")


def test_other_signals_score_until_baseline_is_long_enough(project):
    (project.archive / NIGHT).unlink()
    project.configure('combined.signals = ["scene"]', "events.threshold = 0.0")
    project.add("gate/a.mp4", "gate/b.mp4", frames=1)
    assert get_baseline_state(project.run()) == "too little footage"
    assert {row["scorer"] for row in project.table("scores")} == {"combined", "rules", "text"}
    assert all(
        e["signal"] in ("rules", "text") and e["x1"] > e["x0"] for e in project.table("events")
    )
    assert len(project.table("events")) == 2
    write_scene_video(project.archive / "gate/c.mp4", seconds=60, fps=2)
    assert get_baseline_state(project.run()) == "provisional"
    assert len({row["video"] for row in project.table("scores") if row["scorer"] == "scene"}) == 3


def test_static_night_baseline_is_replaced_by_day_and_old_scores_are_kept(project):
    write_scene_video(project.archive / NIGHT, lambda time_s: BACKGROUND_TEXTURE / 8, seconds=70)
    write_scene_video(
        project.archive / "gate/2026-03-03_22-00-00.mp4", lambda time_s: BACKGROUND_TEXTURE / 8
    )
    project.run()
    before = project.table("scores", NIGHT)
    write_scene_video(
        project.archive / "gate/2026-03-02_12-00-00.mp4", seconds=60
    )  # between the nights
    write_scene_video(project.archive / "gate/2026-03-04_12-00-00.mp4", first_s=3)
    assert get_baseline_state(project.run()) == "settled"
    assert (list_events(project), project.table("scores", NIGHT)) == ([], before)
    assert not any(project.run()["computed"].values())


def test_refit_applies_from_its_start_date(project):
    project.run()
    before = project.table("scores", NIGHT)
    write_scene_video(
        project.archive / "gate/2026-03-05_22-00-00.mp4",
        lambda t: render_walkers(3 * t),
        seconds=61,
    )
    project.run()
    assert list_events(project)
    project.train_scene(since="2026-03-05")
    assert (list_events(project), project.table("scores", NIGHT)) == ([], before)


def test_status_reports_alarm_rate_drift(project):
    def draw_periodic_runner(time_s):
        return make_runner_renderer(time_s // 6 * 6, time_s // 6 * 6 + 2.5)(time_s)

    project.run()
    assert not get_store_status(project.get_context()).model_dump()["cameras"]["gate"][
        "has_drifted"
    ]
    write_scene_video(project.archive / "gate/2026-03-02_22-00-00.mp4", seconds=60, first_s=5)
    project.train_scene(match=[NIGHT])
    write_scene_video(
        project.archive / "gate/2026-03-05_22-00-00.mp4", draw_periodic_runner, seconds=60
    )
    project.run()
    camera = get_store_status(project.get_context()).model_dump()["cameras"]["gate"]
    assert (camera["has_drifted"], camera["alarms_per_hour_before"]) == (True, 0)


def test_single_intruder_in_static_baseline_is_detected(project):
    def draw_frame(time_s):
        frame = BACKGROUND_TEXTURE.copy()
        if 24 <= time_s < 28:
            draw_object(frame, (time_s - 24) * 4 * WALKING_SPEED_PX_PER_S, 60)
        return frame

    write_scene_video(project.archive / NIGHT, draw_frame, seconds=200)
    project.run()
    assert list_events(project) == [(NIGHT, pytest.approx(24, abs=1), pytest.approx(28, abs=1))]


def test_fit_after_transient_error_equals_clean_fit(project, monkeypatch, tmp_path):
    write_scene_video(project.archive / NIGHT, seconds=40)
    write_scene_video(project.archive / RUNNER, make_runner_renderer(8, 12), seconds=40)
    iter_snippets = VideoReader.iter_snippets

    def iter_failing_snippets(reader, *arguments):
        if reader._file.name.endswith(RUNNER):
            raise OSError(5, "Input/output error")
        return iter_snippets(reader, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(VideoReader, "iter_snippets", iter_failing_snippets)
        assert project.run()["failed_now"] == 1
    project.run()
    repaired, project.store = project.table("scores"), tmp_path / "clean"
    project.run()
    assert repaired == project.table("scores") != []


def test_baseline_is_refitted_after_file_is_overwritten_or_cache_is_corrupt(project):
    write_scene_video(project.archive / NIGHT, lambda time_s: BACKGROUND_TEXTURE / 8, seconds=70)
    project.run()
    write_scene_video(project.archive / NIGHT, lambda time_s: BACKGROUND_TEXTURE / 8, seconds=80)
    project.run()
    for path in project.files("cache/motion/*/*.h5"):
        with h5py.File(path) as file:
            offset = file["frame_share"].id.get_chunk_info(0).byte_offset
        with path.open("r+b") as file:
            file.seek(offset)
            file.write(b"123456")
    write_scene_video(project.archive / "gate/2026-03-02_12-00-00.mp4", seconds=60)
    summary = project.run()
    assert (get_baseline_state(summary), summary["outdated"], list_events(project)) == (
        "settled",
        0,
        [],
    )


def test_chosen_baseline_survives_camera_rename_and_settings_change(project):
    write_scene_video(project.archive / RUNNER, make_runner_renderer(8, 12))
    project.run()
    project.train_scene(match=[NIGHT])
    (project.archive / "gate").rename(project.archive / "door")
    summary = project.run("baseline.minutes=30")
    assert summary["baselines"]["door"]["state"] == "chosen"
    assert not any(summary["computed"].values())


def test_regenerate_fits_calibration_on_regenerated_scores(project):
    project.run()
    expected = project.table("scores")
    [path] = project.files("cache/scene/*/*.parquet")
    table = pq.read_table(path)
    wrong_scores = pa.array(np.linspace(0.5, 0.999, len(table)), table["score"].type)
    pq.write_table(table.set_column(table.column_names.index("score"), "score", wrong_scores), path)
    assert project.regenerate("usual_motion")["computed"]["calibration"] == 1
    assert project.table("scores") == expected


def test_pinned_baseline_is_fitted_after_its_record_was_merged(project):
    project.run()
    project.train_scene(match=[NIGHT])
    path = project.archive / NIGHT
    remux_video(path, path.with_suffix(".mkv"))
    path.unlink()
    project.run()
    assert len(project.table("videos")) == 1
    summary = project.rescore("zones.ignore=[0,0.5,1,1]")
    assert (summary["computed"]["calibration"], summary["outdated"]) == (1, 0)


def test_events_outlive_lost_scores_while_baseline_is_too_short(project):
    overrides = "run.scorers=scene", "events.threshold=0"
    for index, video in enumerate((NIGHT, RUNNER)):
        write_scene_video(project.archive / video, seconds=32, first_s=index, fps=2)
    project.run(*overrides)
    expected = list_events(project)
    (project.archive / NIGHT).unlink()
    for directory in ("cache", "tables/scores"):
        shutil.rmtree(project.store / directory)
    for path in project.files("inventory*.parquet"):
        path.unlink()
    project.run(*overrides)
    assert list_events(project) == expected != []
