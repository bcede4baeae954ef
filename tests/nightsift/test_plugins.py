"""The example plugin and the examples of docs/plugins.md, from installation to removal."""

import json
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest
from documentation import REPOSITORY_ROOT, execute_code_block, read_code_block
from plugin_packages import activate_distributions, write_distribution
from processes import make_python_path_env
from project_fixture import run_cli_subprocess

from nightsift import UsageError, register_plugins
from nightsift.testing import check_plugin, list_plugins
from stages.video.encode import write_mp4

pytestmark = pytest.mark.slow

EXAMPLE_DIRECTORY = REPOSITORY_ROOT / "examples" / "nightsift-darkness"
EXAMPLE_SOURCE = (EXAMPLE_DIRECTORY / "nightsift_darkness" / "__init__.py").read_text()
# The example under other names, since it may be installed, with a published table.
REMOVABLE_SOURCE = EXAMPLE_SOURCE.replace('"dark"', '"dim"').replace('"brightness"', '"luma"')
REMOVABLE_SOURCE += """
import pyarrow as pa
from dataclasses import replace

LEVELS = TableStage(
    name="levels", version=1, settings=Section, reads=("luma",), is_published=True,
    schema=pa.schema({"level": pa.float64()}),
    load=lambda *_: lambda inputs: {"level": inputs["luma"]["mean"][:]},
)
PLUGINS = [BRIGHTNESS, LEVELS, replace(DARK, reads=("luma", "levels"))]
"""


@pytest.fixture(scope="module")
def installation_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("site-packages")
    options = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--target", directory]
    subprocess.run(
        [sys.executable, "-m", "pip", "install", *options, EXAMPLE_DIRECTORY], check=True
    )
    return directory


@pytest.fixture
def example_plugin(installation_directory):
    with activate_distributions(installation_directory):
        yield


def write_blackout_video(path, duration_s, blackout_s):
    def render_frame(time_s):
        return np.full((48, 64, 3), 10 if blackout_s[0] <= time_s < blackout_s[1] else 200, "uint8")

    write_mp4(path, ((index / 5, render_frame(index / 5)) for index in range(5 * duration_s)))


def run_json_command(*arguments, **options):
    result = run_cli_subprocess(*arguments, "--json", **options)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_documentation_quotes_the_example_package():
    for language, containing, path in [
        ("python", "class Brightness", "nightsift_darkness/__init__.py"),
        ("python", "list_plugins", "tests/test_contract.py"),
        ("toml", "entry-points", "pyproject.toml"),
    ]:
        block = read_code_block("plugins.md", language, containing)
        assert block in (EXAMPLE_DIRECTORY / path).read_text()


@pytest.mark.usefixtures("example_plugin")
def test_example_satisfies_contract():
    plugins = list_plugins("nightsift-darkness")
    assert [plugin.name for plugin in plugins] == ["brightness", "dark"]
    for plugin in plugins:
        check_plugin(plugin)


@pytest.mark.usefixtures("example_plugin")
@pytest.mark.parametrize("signals", ["[dark]", "[scene,dark]"])
def test_scorer_without_label_or_box_is_a_signal_of_combined(text_project, signals):
    write_blackout_video(text_project.archive / "a.mp4", duration_s=240, blackout_s=(80, 84.8))
    settings = "run.scorers=combined", "events.threshold=0.5", "motion.height=64", "motion.fps=1"
    text_project.run(*settings, f"combined.signals={signals}")
    [event] = text_project.table("events")
    assert (event["scorer"], event["signal"], event["label"]) == ("combined", "dark", "")
    assert (event["start_s"], event["end_s"]) == pytest.approx((80, 84.8), abs=1.6)
    assert "dark" in {row["scorer"] for row in text_project.table("scores")}


def test_documented_commands_run_on_real_workers(installation_directory, tmp_path):
    (tmp_path / "archive").mkdir()
    write_blackout_video(tmp_path / "archive" / "a.mp4", duration_s=8, blackout_s=(3.2, 6.4))
    options = {"cwd": tmp_path, "env": make_python_path_env(installation_directory)}
    _, *lines = read_code_block("plugins.md", "sh", containing="pip install").splitlines()
    run, rescore, combine = (
        run_json_command(*shlex.split(line, comments=True)[1:], **options) for line in lines
    )
    assert (run["decoded"], run["computed"]["brightness"], run["events"]) == (1, 1, 1)
    assert rescore["computed"] == {"brightness": 0, "dark": 1, "events": 1}
    assert (combine["decoded"], combine["computed"]["combined"]) == (0, 1)


def test_documented_networks_replace_the_built_in_ones(text_project):
    example = execute_code_block("plugins.md", containing="ColorDetector")
    text_project.add("a.mp4")
    settings = "embeddings.backbone=thumbnail", "detector.model=color", "run.extract=embeddings"
    with register_plugins(example["THUMBNAIL"], example["COLOR"]):
        computed = text_project.run(*settings, "run.scorers=rules", "rules.prompts=red")["computed"]
        assert (computed["embeddings"], computed["cells"]) == (1, 1)
        assert (
            text_project.run(*settings, "run.scorers=rules", "rules.prompts=green")["decoded"] == 0
        )
        assert {row["rule"] for row in text_project.table("detections")} == {"green"}
        with pytest.raises(UsageError, match="'thumbnail' has no text encoder"):
            text_project.run(*settings, "run.scorers=text")


@pytest.mark.usefixtures("example_plugin")
def test_documented_method_trains_and_scores(text_project):
    write_blackout_video(text_project.archive / "a.mp4", duration_s=32, blackout_s=(8, 9.6))
    with register_plugins(execute_code_block("plugins.md", containing="EXPOSURE")["EXPOSURE"]):
        text_project.run("run.scorers=dark")
        text_project.train("", method="exposure")
        text_project.rescore("run.scorers=m", "events.threshold=0.5")
    [event] = [row for row in text_project.table("events") if row["scorer"] == "m"]
    assert event["start_s"] == pytest.approx(8)
    with pytest.raises(UsageError, match="m@1 needs the method 'exposure'"):
        text_project.rescore("run.scorers=m")


@pytest.fixture
def uninstalled_project(text_project, tmp_path):
    """A store whose settings file, caches and tables refer to a plugin that is gone."""
    write_distribution(tmp_path / "packages", "removable", REMOVABLE_SOURCE)
    text_project.configure('["text"]', '["scene"]\nmotion.height = 64\ndim.white = 250')
    text_project.add("a.mp4", "b.mp4")
    with activate_distributions(tmp_path / "packages"):
        text_project.run("run.scorers=[scene,dim]")
    return text_project


def test_store_works_after_plugin_is_uninstalled(uninstalled_project, tmp_path):
    project, store_option = uninstalled_project, ("--store", uninstalled_project.store)

    def read_plugin_rows():
        rows = [*project.table("scores"), *project.table("events")]
        return [row for row in rows if row["scorer"] == "dim"], len(
            project.table("levels", "a.mp4")
        )

    expected_rows = read_plugin_rows()
    assert all(expected_rows)
    project.add("c.mp4")
    assert project.run()["decoded"] == 1
    project.verify()
    project.gc()
    assert read_plugin_rows() == expected_rows
    run_json_command("status", *store_option)
    run_json_command("events", *store_option)
    run_json_command("report", *store_option, "--out", tmp_path / "report.html")

    with activate_distributions(tmp_path / "packages"):
        assert project.run("run.scorers=dim")["computed"] == {
            "luma": 1,
            "levels": 1,
            "dim": 1,
            "events": 1,
        }


@pytest.mark.parametrize("command", ["status", "events", "report", "verify"])
def test_command_works_when_run_scorers_names_uninstalled_plugin(uninstalled_project, command):
    project = uninstalled_project
    project.configure('["scene"]', '["dim"]')
    expected_scores = project.table("scores")
    run_json_command(command, "--store", project.store, cwd=project.store.parent)
    assert project.table("scores") == expected_scores


def test_unpublish_removes_rows_of_uninstalled_plugin(uninstalled_project):
    assert {row["scorer"] for row in uninstalled_project.table("scores")} == {"dim"}
    run_json_command("unpublish", "dim", "--store", uninstalled_project.store)
    assert uninstalled_project.table("scores") == uninstalled_project.table("events") == []


def test_forget_removes_rows_of_uninstalled_plugin(uninstalled_project):
    tables_directory = uninstalled_project.store / "tables"
    shutil.copytree(tables_directory / "levels", tables_directory / "backup")
    uninstalled_project.forget(match=("a.mp4",))
    assert uninstalled_project.table("backup", "a.mp4")
    for table in ("scores", "events", "levels"):
        assert {row["video"] for row in uninstalled_project.table(table)} == {"b.mp4"}


def test_selecting_uninstalled_scorer_or_misspelled_section_is_an_error(uninstalled_project):
    project = uninstalled_project
    for overrides in (["run.scorers=dim"], ["run.scorers=combined", "combined.signals=dim"]):
        with pytest.raises(UsageError, match=r"no scorer is called 'dim'.*install that plugin"):
            project.run(*overrides)
    with pytest.raises(UsageError, match=r"unknown setting 'dim\.white'"):
        project.run("dim.white=1")
    project.configure("motion.height", "motoin.height")
    with pytest.raises(UsageError, match=r"Did you mean 'motion\.height'"):
        project.run()
    project.config.unlink()  # the values that the manifest remembers also have the section
    run_json_command("status", "--store", project.store)
