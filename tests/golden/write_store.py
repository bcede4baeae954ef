"""Write one golden store. make_stores.py runs this with an earlier commit on PYTHONPATH.

The imports name that commit's modules: they do not follow changes to the current ones.
"""

import dataclasses
import json
import shutil
import sys
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq
from pipeline.marks import Marks
from pipeline.progress import Progress
from pipeline.queries import Published, top_events
from pipeline.runner import run_jobs
from pipeline.update import Goal, update
from pipeline.workspace import Request
from stages.hardware import Hardware
from street import film, put, walkers
from tiny_models import write_model, write_owlvit, write_resnet

import pipeline
from pipeline.training import Course, train

VIDEO_DURATION_S = 22
# Video -> the span in which a large, fast object crosses the picture.
BASELINE_VIDEOS = {
    f"{camera}/2026-03-01_{hour}-00-00.mp4": None
    for camera in ("gate", "yard")
    for hour in (10, 12, 22)
}
ANOMALOUS_VIDEOS = {
    "gate/2026-03-02_11-00-00.mp4": (18, 22),  # one event spans this file and the next
    "gate/2026-03-02_11-00-22.mp4": (0, 4),
    "gate/2026-03-02_23-00-00.mp4": (5, 9),
    "yard/2026-03-02_01-00-00.mp4": (10, 14),
}
ANOMALY_BY_VIDEO = BASELINE_VIDEOS | ANOMALOUS_VIDEOS
VERDICT_BY_VIDEO = {"gate/2026-03-02_11-00-00.mp4": "true", "yard/2026-03-02_01-00-00.mp4": "false"}
OVERRIDES_BY_MODEL = {"full": [], "appearance": ["dual_consistency.sees_motion=false"]}
# Case -> the scorer and the other settings of a `rescore`.
RESCORE_CASES = {
    "combined_threshold": ("combined", ["events.threshold=0.3"]),
    "combined_prompts": ("combined", ['rules.prompts=["dog", "van"]']),
    "rules_prompts": ("rules", ['rules.prompts=["dog", "van"]', "events.threshold=0"]),
    "text_prompts": ("text", ['text.anomalies=["smoke", "flood"]', "events.threshold=0"]),
    "full_model": ("full", ["events.threshold=0"]),
    "appearance_model": ("appearance", ["events.threshold=0"]),
}
EVENT_COLUMNS = ["event_id", "video", "camera", "scorer", "start_s", "end_s", "verdict"]
SCORE_COLUMNS = ["video", "scorer", "start_frame", "score"]


def execute_jobs(jobs, settings, run_settings, progress):
    return run_jobs(jobs, settings, Hardware("cpu", "float32"))


def write_settings(directory):
    models = directory / "models"
    write_model(models / "xclip", "xclip")
    write_owlvit(models / "owlvit")
    write_resnet(models / "resnet.safetensors")
    path = directory / "nightsift.toml"
    path.write_text(
        f'embeddings.backbone = "{models}/xclip"\n'
        f'detector = {{ model = "{models}/owlvit", side = 40, kept_cells = 12 }}\n'
        f'crops = {{ model = "{models}/resnet.safetensors", side = 32 }}\n'
        'text = { anomalies = ["fire", "fighting"], normal = ["a street", "a yard"] }\n'
        'rules.prompts = ["bicycle", "car"]\n'
        "motion.height = 96\n"
        "baseline.minutes = 2\n"  # so that the first night settles the baseline
        "train.steps = 40\n"
        "dual_consistency.width = 16\n"
        'run = { device = "cpu", precision = "float32" }\n'
    )
    return path


def draw_anomaly(start_s, end_s, time_s):
    picture = walkers(time_s)
    if start_s <= time_s < end_s:
        put(picture, 10 + (time_s - start_s) * 24, 44, width=24, height=40)
    return picture


def write_footage(archive, anomaly_by_video):
    for video, span in anomaly_by_video.items():
        first_s = list(ANOMALY_BY_VIDEO).index(video) * VIDEO_DURATION_S
        draw = partial(draw_anomaly, first_s + span[0], first_s + span[1]) if span else walkers
        film(archive / video, draw, seconds=VIDEO_DURATION_S, first_s=first_s, fps=5)


def mark_events(request):
    published = Published(request)
    for event in top_events(request, None, 0)["events"]:
        if verdict := VERDICT_BY_VIDEO.get(event["video"]):
            Marks(published.store).mark(event, published.recording, verdict)


def train_models(request, labels_path):
    rows = [f"{v},{'running' if span else 'normal'}\n" for v, span in ANOMALY_BY_VIDEO.items()]
    labels_path.write_text("video,label\n" + "".join(rows))
    for name, overrides in OVERRIDES_BY_MODEL.items():
        course = Course("dual-consistency", str(labels_path), name)
        train(dataclasses.replace(request, overrides=overrides), course, execute_jobs, Progress())


def read_results(store, scorer=None):
    """Return the events and scores of `scorer`, or of all scorers."""
    events = top_events(Request(str(store)), scorer, 0)["events"]
    scores = pq.read_table(store / "tables/scores", columns=SCORE_COLUMNS).to_pylist()
    return {
        "events": [{column: event[column] for column in EVENT_COLUMNS} for event in events],
        "scores": [
            row | {"score": round(row["score"], 5)}
            for row in scores
            if scorer in (None, row["scorer"])
        ],
    }


def rescore_copy(store, scorer, overrides):
    copy = shutil.copytree(store, store.with_name("copy"))
    overrides = [f'run.scorers=["{scorer}"]', *overrides]
    update(Request(str(copy), None, overrides), Goal(), execute_jobs, Progress())
    results = read_results(copy, scorer)
    shutil.rmtree(copy)
    return {"scorer": scorer, "overrides": overrides, **results}


def main():
    directory = Path(sys.argv[1])
    assert Path(pipeline.__file__).is_relative_to(directory), pipeline.__file__
    archive, store = directory / "archive", directory / "store"
    request = Request(str(store), str(write_settings(directory)))
    goal = Goal(reads_archive=True, archive=str(archive))
    if hasattr(goal, "writes_report"):
        goal = dataclasses.replace(goal, writes_report=True)

    for anomaly_by_video in (BASELINE_VIDEOS, ANOMALOUS_VIDEOS):
        write_footage(archive, anomaly_by_video)
        update(request, goal, execute_jobs, Progress())
    mark_events(request)
    train_models(request, directory / "labels.csv")
    update(request, goal, execute_jobs, Progress())
    shutil.rmtree(archive)

    expected = {case: rescore_copy(store, *value) for case, value in RESCORE_CASES.items()}
    expected["published"] = read_results(store)
    (directory / "expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    main()
