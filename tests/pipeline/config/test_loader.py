import re
import shutil

import pytest

from pipeline.api import Project
from pipeline.config.context import CommandOptions, resolve_context
from pipeline.config.loader import apply_overrides, read_config, render_settings_template
from storage.errors import UsageError


def test_template_contains_every_default(tmp_path):
    path = tmp_path / "all.toml"
    path.write_text(render_settings_template())
    assert (
        apply_overrides(read_config(path), []).model_dump() == apply_overrides({}, []).model_dump()
    )
    body = render_settings_template().split("\n", 1)[1]
    path.write_text(re.sub(r"(?m)^# ", "", body))
    values = read_config(path)
    assert values.pop("cameras") == {
        "gate": {
            "timezone": "Asia/Tokyo",
            "rules": {"prompts": ("person",)},
            "zones": {"ignore": ((0, 0, 0.4, 0.08),)},
        }
    }
    assert values == apply_overrides({}, []).model_dump(exclude={"cameras"})


@pytest.mark.parametrize(
    ("text", "expected_prompts"),
    [
        ('["a fire", "smoke"]', ("a fire", "smoke")),
        ("[a fire, smoke]", ("a fire", "smoke")),
        ("a fire", ("a fire",)),
        ('"fire, or smoke"', ("fire, or smoke",)),
    ],
)
def test_override_parses_lists_with_and_without_quotes(text, expected_prompts):
    assert apply_overrides({}, [f"text.anomalies={text}"]).text.anomalies == expected_prompts


@pytest.mark.parametrize("name", ["101", "007", "1.10", "1_000", "true", "2026-03-01", "gate"])
def test_override_keeps_bare_word_as_string(name):
    assert apply_overrides({}, [f"archive.camera={name}"]).archive.camera == name


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("events.treshold=1", "Did you mean 'events.threshold'"),
        ("event.threshold=1", "Did you mean 'events.threshold'"),
        ("run.threshold=1", "Did you mean 'events.threshold'"),
        ("threshold=1", "section.key=VALUE"),
        ("events.threshold=50", "events.threshold = 50"),
        ("events.threshold=nan", "finite"),
        ("text.anomalies=[]", "at least 1"),
        ("text.anomalies=fire,smoke", "write a list"),
        ("cameras.gate.rules.prompt=car", "Did you mean 'cameras.gate.rules.prompts'"),
        ("archive.timezone=Europe/Pariss", "Europe/Paris'"),
        ("archive.pattern=(?P<cam>.*)", "named groups"),
    ],
)
def test_invalid_override_is_named_in_error(override, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        apply_overrides({}, [override])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_config_is_read_in_common_encodings(tmp_path, encoding):
    path = tmp_path / "a.toml"
    path.write_bytes('[text]\r\nanomalies = ["fumée"]\r\n'.encode(encoding))
    assert read_config(path) == {"text": {"anomalies": ("fumée",)}}


def test_store_remembers_config_but_not_overrides(project, tiny_xclip, monkeypatch):
    shutil.copytree(tiny_xclip, project.config.parent / "model")
    project.config.write_text(
        'embeddings.backbone = "model"\ntext.anomalies = ["flood"]\nrun.scorers = "text"\n'
    )
    project.add("a.mp4")
    project.run()
    project.run("text.anomalies=fire")
    project.config.unlink()
    monkeypatch.chdir(project.archive)
    summary = Project(project.store, write_report=False).run()
    assert not any(summary.computed.values())
    assert {row["label"] for row in project.table("scores")} == {"flood"}


@pytest.mark.slow
def test_config_with_unloadable_model_is_not_remembered(project, tmp_path):
    project.add("a.mp4")
    project.run()
    (tmp_path / "bert").mkdir()
    (tmp_path / "bert/config.json").write_text('{"model_type": "bert"}')
    project.config = project.config.with_name("other.toml")
    project.config.write_text('embeddings.backbone = "bert"')
    with pytest.raises(UsageError, match="is a 'bert' model"):
        project.run()
    assert Project(project.store, write_report=False).run().videos.cached == 1


@pytest.mark.slow
def test_misspelled_camera_is_rejected_and_unseen_camera_is_accepted(project):
    project.add("walkway/a.mp4", "cam1/a.mp4", "lot_a/a.mp4", "north_gate/a.mp4")
    for name in ("wlakway", "Walkway", "cam01"):
        with pytest.raises(UsageError, match=f"remove '{name}', which is not a camera. Did you"):
            project.run(f"cameras.{name}.timezone=Asia/Tokyo")
    names = ["cam2", "dock", "lot_b", "south_gate"]
    overrides = (f"cameras.{name}.timezone=Asia/Tokyo" for name in names)
    assert project.run(*overrides)["unseen_cameras"] == names


@pytest.mark.slow
def test_remembered_config_is_read_again(project):
    project.add("gate/a.mp4")
    project.run()
    project.configure("threshold = 0.0", "threshold = 1.0")
    assert Project(project.store, write_report=False).rescore().events == 0
    project.config.unlink()
    assert resolve_context(CommandOptions(str(project.store))).settings.events.threshold == 1
