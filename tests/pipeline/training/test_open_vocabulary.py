import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from colors import BLUE, GRAY, GREEN, RED, write_color_image, write_color_video
from project_fixture import ProjectFixture
from tiny_generators import write_generator, write_language_model

from pipeline.evaluation.evaluate import evaluate_scorers
from storage.errors import NightsiftError, UsageError

pytestmark = pytest.mark.slow

LABELS = "video,label,start_s,end_s\nn0.mp4,normal,,\nn1.mp4,normal,,\n"
LABELS += "r0.mp4,Fire,24,40\nr1.mp4,fire,,\n"
TRUTH = (
    "video,start_s,end_s,label\nn2.mp4,,,normal\nr2.mp4,24,40,fires\ng0.mp4,24,40,RoadAccidents\n"
)
FAST_SETTINGS = ("train.steps=60", "train.learning_rate=0.01", "train.validation_share=0")


def train_model(project, *settings, **options):
    return project.train(LABELS, *FAST_SETTINGS, *settings, method="open-vocabulary", **options)[
        "model"
    ]


def synthesize_model(project, *settings, **options):
    return train_model(
        project, *settings, continue_from="m@1", synthesizes=True, name="s", **options
    )


def rescore_rows(project, scorer, *settings, table="scores"):
    assert project.rescore(f"run.scorers={scorer}", *settings)["decoded"] == 0
    return [row for row in project.table(table) if row["scorer"] == scorer]


def evaluate_project(project, *scorers, **options):
    (truth := project.config.with_name("truth.csv")).write_text(TRUTH)
    return evaluate_scorers(project.get_context(), truth, scorers, **options).model_dump()


@pytest.fixture(scope="module")
def trained_project(tmp_path_factory, tiny_clip):
    project = ProjectFixture(tmp_path_factory.mktemp("vocabulary"), tiny_clip, scorers=["text"])
    with project.config.open("a") as file:
        file.write('[open_vocabulary]\nnormal = ["a yard", "a lane"]\nabnormal = ["theft"]\n')
        file.write("sees_change = false\n")  # the cuts would be the anomalies
    for index in range(3):
        write_color_video(project.archive / f"n{index}.mp4", (GRAY, 64))
        write_color_video(project.archive / f"r{index}.mp4", (GRAY, 24), (RED, 16), (GRAY, 24))
    write_color_video(project.archive / "g0.mp4", (GRAY, 24), (GREEN, 16), (GRAY, 24))
    project.run()
    train_model(project)
    return project


def test_trained_model_detects_and_classifies_anomalies(trained_project):
    rescore_rows(trained_project, "m")
    result = evaluate_project(trained_project, "m")
    assert result["base"] == {"classes": ["fires"], "videos": 1, "auc": 1.0, "ap": 1.0}
    assert result["novel"]["classes"] == ["RoadAccidents"]
    assert result["classes"]["fires"]["called"] == {"Fire": 1}
    assert result["top1"] == 0.5  # it has not been given the other name


def test_other_class_names_relabel_events_and_change_no_score(trained_project):
    before = rescore_rows(trained_project, "m", table="events")
    after = rescore_rows(trained_project, "m", "vocabulary.classes=[a van, a dog]", table="events")
    columns = ("event_id", "start_s", "end_s", "score")
    assert [[e[k] for k in columns] for e in after] == [[e[k] for k in columns] for e in before]
    assert after and {event["label"] for event in after} <= {"a van", "a dog"}
    assert all(0.5 <= event["probability"] <= 1 for event in after)


def test_scores_are_independent_of_block_size(trained_project, monkeypatch):
    expected = [row["score"] for row in rescore_rows(trained_project, "m")]
    monkeypatch.setattr("stages.training.model_scorer._BLOCK_SNIPPETS", 3)
    actual = [
        row["score"] for row in rescore_rows(trained_project, "m", "vocabulary.classes=other")
    ]
    assert actual == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("module", ["adapter", "knowledge", "text_prior", "sees_change", "prompt"])
def test_each_module_setting_changes_the_scores(trained_project, module):
    train_model(
        trained_project,
        f"open_vocabulary.{module}={str(module == 'sees_change').lower()}",
        name=module,
    )
    results = [
        [(r["score"], r["probability"]) for r in rescore_rows(trained_project, n)]
        for n in ("m", module)
    ]
    assert results[0] != results[1]


def test_synthesis_from_images_adds_a_novel_class_and_no_video(trained_project, tmp_path):
    write_color_image(tmp_path / "road_accident/a.PNG", GREEN)
    (tmp_path / "road_accident/._a.png").write_text("left by a Mac")
    write_color_video(tmp_path / "flood/night/b.mp4", (BLUE, 10))
    videos = trained_project.table("videos")
    model = synthesize_model(trained_project, pictures=str(tmp_path))
    assert model["synthetic"] == {"road_accident": 1, "flood": 1}
    scorer, names = f"s@{model['version']}", "vocabulary.classes=[fire, flood, road accident]"
    rows = [row for row in rescore_rows(trained_project, scorer, names) if row["video"] == "g0.mp4"]
    assert sorted(row["start_s"] for row in rows if row["score"] > 0.9) == [24, 32]
    result = evaluate_project(trained_project, scorer)
    assert result["novel"]["classes"] == ["RoadAccidents"]
    assert result["classes"]["RoadAccidents"]["called"] == {"road accident": 1}
    assert trained_project.table("videos") == videos


def test_synthesis_source_video_is_excluded_from_evaluation(trained_project, tmp_path):
    (tmp_path / "crash").mkdir()
    (tmp_path / "crash/a.mp4").write_bytes((trained_project.archive / "g0.mp4").read_bytes())
    scorer = (
        f"s@{synthesize_model(trained_project, 'train.steps=1', pictures=str(tmp_path))['version']}"
    )
    rescore_rows(trained_project, scorer)
    assert evaluate_project(trained_project, scorer)["videos"]["trained_on"] == 1


@pytest.fixture(scope="module")
def generator_settings(tmp_path_factory):
    directory = write_generator(tmp_path_factory.mktemp("generator"))
    options = "{ num_inference_steps = 1, height = 16, width = 16 }"
    return (
        *(f"synthesis.generator={directory}", f"synthesis.generator_options={options}"),
        *("synthesis.classes=flood", "synthesis.descriptions=2", "train.steps=1"),
    )


@pytest.fixture
def endpoint():
    class ChatHandler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.requests.append((self.path, self.headers["Authorization"], request))
            self.send_response(200 if request["model"] == "writer" else 404)
            self.end_headers()
            message = {"role": "assistant", "content": f"Water fills scene {request['seed']}.\n"}
            self.wfile.write(json.dumps({"choices": [{"message": message}]}).encode())

    with HTTPServer(("127.0.0.1", 0), ChatHandler) as server:
        server.requests = []
        server.setting = f"synthesis.endpoint=http://127.0.0.1:{server.server_port}/v1/"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_endpoint_and_generator_outputs_are_cached(
    trained_project, generator_settings, endpoint, monkeypatch
):
    monkeypatch.setenv("NIGHTSIFT_LLM_KEY", "sesame")
    settings = (*generator_settings, endpoint.setting, "synthesis.language_model=writer")
    assert synthesize_model(trained_project, *settings)["synthetic"] == {"flood": 2}
    cached_files = trained_project.files("synthetic/*/*/*")
    synthesize_model(trained_project, *settings)
    assert trained_project.files("synthetic/*/*/*") == cached_files
    expected = ("/v1/chat/completions", "Bearer sesame")
    assert [request[:2] for request in endpoint.requests] == [expected] * 2
    assert "flood" in endpoint.requests[0][2]["messages"][0]["content"]
    assert "Water fills scene 1." in [
        p.read_text() for p in trained_project.files("synthetic/descr*/*")
    ]
    assert not any("sesame" in path.read_text() for path in trained_project.files("**/*.json"))
    with pytest.raises(NightsiftError, match="404"):
        synthesize_model(trained_project, *settings, "synthesis.language_model=nobody")


@pytest.mark.parametrize("kind", ["t5", "gpt2"])
def test_local_language_model_describes_the_scenes(
    trained_project, generator_settings, tmp_path, kind
):
    before = trained_project.files("synthetic/descriptions/*")
    language_model = f"synthesis.language_model={write_language_model(tmp_path, kind)}"
    assert synthesize_model(trained_project, *generator_settings, language_model)["synthetic"] == {
        "flood": 2
    }
    texts = {
        path.read_text() for path in trained_project.files("synthetic/descr*/*").keys() - before
    }
    assert len(texts) == 2 and not any("security camera" in text for text in texts)


def test_invalid_synthesis_sources_are_rejected(trained_project, tmp_path):
    with pytest.raises(UsageError, match="--pictures DIR"):
        synthesize_model(trained_project)
    with pytest.raises(UsageError, match=r"synthesis\.generator"):
        synthesize_model(trained_project, "synthesis.classes=flood")
    with pytest.raises(UsageError, match="for each class"):
        synthesize_model(trained_project, pictures=str(tmp_path))
    (tmp_path / "flood").mkdir()
    (tmp_path / "flood/a.jpg").write_bytes(np.arange(99).tobytes())
    with pytest.raises(UsageError, match=r"a\.jpg is not a picture"):
        synthesize_model(trained_project, pictures=str(tmp_path))


def test_scorers_are_compared_on_the_same_videos_and_plotted(trained_project, tmp_path):
    rescore_rows(trained_project, "m")
    (truth := tmp_path / "truth.csv").write_text(f"{TRUTH}r0.mp4,24,40,fire\n")
    result = evaluate_scorers(
        trained_project.get_context(), truth, ["text", "m"], plots=tmp_path / "plots"
    ).model_dump()
    text, model = (scorer["videos"] for scorer in result["scorers"])
    assert (text["evaluated"], text["not_shared"], model["trained_on"]) == (3, 1, 1)
    assert result["auc"] == evaluate_project(trained_project, "text")["auc"]
    plot_names = {path.name.partition("-")[2] or path.name for path in tmp_path.rglob("*.png")}
    assert plot_names == {"roc.png", "recall.png", "r2.mp4.png", "g0.mp4.png", "n2.mp4.png"}
    with pytest.raises(UsageError, match="never written"):
        evaluate_project(trained_project, "m", plots=trained_project.archive / "plots")
