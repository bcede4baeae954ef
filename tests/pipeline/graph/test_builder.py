import pickle

import numpy as np
import pytest
from documentation import execute_code_block
from hypothesis import given
from hypothesis import strategies as st
from plugin_packages import activate_distributions

from benchmarks.support.footage import FPS, add_noise_and_clock, encode_video
from pipeline.config.loader import apply_overrides
from pipeline.execution.executor import InProcessExecutor
from pipeline.graph.builder import Graph
from stages.core.networks import BackbonePlugin
from stages.core.schemas import SCORES_SCHEMA
from stages.core.settings import Section
from stages.core.stage import PixelStage, TableStage
from stages.core.types import SPAN_COLUMNS, View
from stages.registry import register_plugins
from stages.video.reader import VideoReader
from storage.errors import NightsiftError, UsageError
from storage.store.layout import Store

# Each setting, and the first stage whose key it changes.
FIRST_CHANGED_STAGE = {
    "sampling.fps=2": 0,
    "sampling.snippet_frames=16": 0,
    f"embeddings.backbone=some/model@{'0' * 40}": 0,
    "text.anomalies=flood": 1,
    "text.normal=a lake": 1,
    "events.threshold=0.9": 2,
    "events.merge_gap_s=9": 2,
    "events.threshold=0.5": 3,
    "run.device=cpu": 3,
    "run.batch_frames=64": 3,
    "archive.camera=gate": 3,
}


def compute_keys(overrides):
    graph = Graph(apply_overrides({}, overrides), Store.open("none", must_exist=False), {}, None)
    graph.add_scorers(["text"])
    return [step.cache.key for step in graph.steps.values()]


@given(
    st.lists(st.sampled_from(list(FIRST_CHANGED_STAGE)), unique_by=lambda text: text.split("=")[0])
)
def test_setting_changes_keys_of_its_stage_and_downstream(overrides):
    first = min((FIRST_CHANGED_STAGE[override] for override in overrides), default=3)
    changed = [a != b for a, b in zip(compute_keys([]), compute_keys(overrides), strict=True)]
    assert changed == [stage >= first for stage in range(3)]
    assert compute_keys(overrides) == compute_keys(overrides[::-1])


def test_default_keys_are_stable():
    """A change here makes every user recompute their archive."""
    assert compute_keys([]) == ["212419929e0de4fc", "05fdf7a515881a70", "a7b3645b7ee69cf3"]


class PicklingExecutor(InProcessExecutor):
    def execute_jobs(self, jobs, options):
        return super().execute_jobs(pickle.loads(pickle.dumps(jobs)), options)


def run_pickled(project, *overrides):
    return project.open_project(*overrides, executor=PicklingExecutor()).run().model_dump()


@pytest.fixture
def darkness_plugin(tmp_path_factory):
    example = execute_code_block("plugins.md", containing="class Brightness")
    no_plugins = activate_distributions(tmp_path_factory.mktemp("empty"))
    with no_plugins, register_plugins(*example["PLUGINS"]):
        yield


@pytest.mark.slow
@pytest.mark.usefixtures("darkness_plugin")
def test_unpicklable_plugin_stages_share_the_decode(text_project, monkeypatch):
    passes, iter_snippets = [], VideoReader.iter_snippets
    monkeypatch.setattr(
        VideoReader, "iter_snippets", lambda *args: passes.append(1) or iter_snippets(*args)
    )
    text_project.add("a.mp4", "b.mp4")
    computed = run_pickled(text_project, "run.scorers=[text,dark]")["computed"]
    assert computed == {"embeddings": 2, "text": 2, "events": 2, "brightness": 2, "dark": 2}
    assert len(passes) == 2

    def read_brightness(white):
        rows = [row for row in text_project.table("scores") if row["scorer"] == "dark"]
        return [(1 - row["score"]) * white for row in rows]

    expected_brightness = read_brightness(255)
    computed = run_pickled(text_project, "run.scorers=dark", "dark.white=300")["computed"]
    assert computed == {"brightness": 0, "dark": 2, "events": 2}
    assert read_brightness(300) == pytest.approx(expected_brightness, abs=0.01)


def test_unpickled_steps_have_the_same_stages_settings_and_keys():
    settings = apply_overrides({}, ["rules.prompts=car", "events.threshold=0.9"])
    graph = Graph(settings, Store.open("none", must_exist=False), {}, lambda _: ("a",))
    graph.add_scorers(["combined", "text"])  # with calibrated and uncalibrated events
    steps = list(graph.steps.values())
    for step, restored in zip(steps, pickle.loads(pickle.dumps(steps)), strict=True):
        assert restored.stage is step.stage
        assert (restored.key, restored.baseline) == (step.key, step.baseline)
        assert restored.sections == step.sections


@pytest.mark.slow
def test_trained_model_scores_with_unpickled_steps(text_project):
    text_project.configure(
        "events.threshold", "frames = { width = 80, height = 48 }\nevents.threshold"
    )
    text_project.configure('["text"]', '["scene"]\nmotion.height = 64')
    text_project.add("a.mp4")
    text_project.run()
    text_project.train("", "train.steps=2", method="memory-prediction")
    assert run_pickled(text_project, "run.scorers=m")["computed"] == {
        "errors": 1,
        "m": 1,
        "events": 1,
    }


class CellsReader:
    view = View((8, 8), fps=2)

    def __call__(self, snippets, inputs):
        return [
            snippet.span_row() | {"cells_frame": rows["cells"]["frame_index"]}
            for snippet, rows in zip(snippets, inputs, strict=True)
        ]


def load_cells_frame(settings, context):
    def score(inputs):
        stored = inputs["reader"]
        spans = {name: stored[name][:] for name in SPAN_COLUMNS}
        return spans | {"score": stored["cells_frame"][:] / 1000}

    return score


@pytest.mark.parametrize("batch_frames", [8, 4096])
@pytest.mark.slow
def test_stage_with_separate_frame_rate_reads_reused_rows(rules_project, batch_frames):
    common = {"version": 1, "settings": Section}
    reader = PixelStage(name="reader", reads=("cells",), load=lambda *_: CellsReader(), **common)
    scorer = TableStage(
        name="cells_frame", reads=("reader",), schema=SCORES_SCHEMA, load=load_cells_frame, **common
    )
    planes = (np.full((360, 426), 110, np.uint8) for _ in range(12 * FPS))
    encode_video(add_noise_and_clock(planes), rules_project.archive / "idle.mp4")

    with register_plugins(reader, scorer):
        rules_project.run("run.scorers=[cells_frame,rules]", f"run.batch_frames={batch_frames}")

    scores = rules_project.table("scores")
    assert any(row["reused"] for row in scores if row["scorer"] == "rules")
    frames = [round(row["score"] * 1000) for row in scores if row["scorer"] == "cells_frame"]
    assert frames == sorted({row["frame"] for row in rules_project.table("detections")})


def test_too_many_rules_error_names_the_limit():
    prompts = [f"object {index}" for index in range(100)]
    assert len(apply_overrides({"rules": {"prompts": prompts[:64]}}, []).rules.prompts) == 64
    with pytest.raises(UsageError, match=r"^rules.prompts has 100 rules; the limit is 64$"):
        apply_overrides({"rules": {"prompts": prompts}}, [])


def build_graph(*overrides, scorers):
    store = Store.open("none", must_exist=False)
    graph = Graph(apply_overrides({}, overrides), store, {}, lambda _: ())
    graph.add_scorers(scorers)
    return graph


def test_stage_cycle_is_an_error():
    reader = TableStage(
        name="reader",
        version=1,
        settings=Section,
        reads=("combined",),
        schema=SCORES_SCHEMA,
        load=None,
    )
    with (
        register_plugins(reader),
        pytest.raises(UsageError, match="combined -> reader -> combined"),
    ):
        build_graph("combined.signals=reader", scorers=["combined"])


@pytest.mark.usefixtures("darkness_plugin")
def test_extract_accepts_only_extractable_pixel_stages():
    assert "brightness" in build_graph("run.extract=brightness", scorers=["scene"]).steps
    for name in ("crops", "dark", "farmes"):
        with pytest.raises(UsageError, match=f"run.extract: '{name}' is not one of .*frames"):
            build_graph(f"run.extract={name}", scorers=["scene"])


def test_network_plugin_is_keyed_by_version_and_weights_and_survives_pickling(tmp_path):
    def build_step(version, reference):
        plugin = BackbonePlugin(name="custom", version=version, load=lambda *_: None)
        with register_plugins(plugin):
            step = build_graph(f"embeddings.backbone={reference}", scorers=[]).add_stage(
                "embeddings"
            )
            assert pickle.loads(pickle.dumps(step)).weights["embeddings"].plugin is plugin
        return step

    for name in ("first", "second"):
        (tmp_path / name).write_text(name)
    references = ["custom", f"custom:{tmp_path}/first", f"custom:{tmp_path}/second"]
    steps = [build_step(version, reference) for version in (1, 2) for reference in references]
    assert len({step.key for step in steps}) == 6
    paths = [step.weights["embeddings"].resolve_optional_path() for step in steps[:2]]
    assert paths == [None, tmp_path / "first"]
    with pytest.raises(NightsiftError, match="'custom' is not registered on this worker"):
        pickle.loads(pickle.dumps(steps[0]))
    with pytest.raises(UsageError, match="'custom:' names no installed plugin"):
        build_graph(f"embeddings.backbone={references[1]}", scorers=["text"])
