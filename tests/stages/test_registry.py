import re
import subprocess
import sys
from dataclasses import replace

import pytest
from plugin_packages import activate_distributions, write_distribution

from nightsift import SCORES_SCHEMA, BackbonePlugin, Section, TableStage
from pipeline.config.loader import apply_overrides, render_settings_template
from pipeline.config.schema import Settings
from stages import registry
from stages.registry import PluginError, register_plugins

SCORER = TableStage(name="custom", version=1, settings=Section, schema=SCORES_SCHEMA, load=None)
SCORER_SOURCE = """
from nightsift import SCORES_SCHEMA, Section, TableStage
PLUGINS = TableStage(name="{}", version=1, settings=Section, schema=SCORES_SCHEMA, load=None)
"""


class CustomSettings(Section):
    level: int = 1
    """A custom level."""


class RequiredSettings(Section):
    level: int


def test_entry_point_may_be_a_single_declaration(tmp_path):
    write_distribution(tmp_path, "first-plugin", SCORER_SOURCE.format("custom"))
    with activate_distributions(tmp_path):
        assert "custom" in registry.get_scorer_names()
        assert registry.find_plugin_origin("custom") == "first-plugin"
    assert "custom" not in registry.get_scorer_names()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import missing_dependency", "cannot load .*missing_dependency.*uninstall bad-plugin"),
        ("def broken(:", "cannot load the entry point 'bad_plugin:PLUGINS'"),
        ("", "cannot load .*PLUGINS"),
        ("PLUGINS = ['dark']", "expected a PixelStage.*got str"),
        (SCORER_SOURCE.format("scene"), "the name 'scene' is already used by nightsift"),
        (SCORER_SOURCE.format("custom"), "the name 'custom' is already used by another-plugin"),
    ],
    ids=["import", "syntax", "attribute", "type", "built_in_name", "plugin_name"],
)
def test_invalid_plugin_error_names_its_distribution(tmp_path, source, message):
    write_distribution(tmp_path, "another-plugin", SCORER_SOURCE.format("custom"))
    write_distribution(tmp_path, "bad-plugin", source)
    with (
        activate_distributions(tmp_path),
        pytest.raises(PluginError, match=f"^plugin bad-plugin: {message}"),
    ):
        registry.get_stages()


@pytest.mark.parametrize(
    ("plugin", "message"),
    [
        (replace(SCORER, name="../up"), "must match"),
        (replace(SCORER, name="videos"), "the name 'videos' is already used"),
        (replace(SCORER, name="combined"), "the name 'combined' is already used"),
        (replace(SCORER, name="detector"), "the section 'detector' is already used"),
        (replace(SCORER, settings=CustomSettings, section="zones"), "the section 'zones'"),
        (replace(SCORER, settings=RequiredSettings), "custom.level has no default"),
        (replace(SCORER, settings=dict), "must be a subclass of Section"),
        (BackbonePlugin(name="i3d", version=1, load=None), "the name 'i3d' is already used"),
        *(
            (replace(SCORER, settings=CustomSettings, section=name), f"the section '{name}'")
            for name in Settings.model_fields
        ),
    ],
)
def test_invalid_declaration_is_rejected(plugin, message):
    with pytest.raises(PluginError, match=message), register_plugins(plugin):
        pass


def test_plugin_settings_are_validated_and_appear_in_the_template():
    with register_plugins(replace(SCORER, settings=CustomSettings)):
        assert apply_overrides({}, ["custom.level=3"]).custom.level == 3
        template = render_settings_template()
    assert "[custom]\n## A custom level.\n# level = 1" in template
    assert "## None" not in template


def test_plugin_version_depends_on_version_and_source_but_not_on_location(tmp_path):
    def get_version(directory_name, source, version):
        write_distribution(tmp_path / directory_name, "first-plugin", source, version)
        with activate_distributions(tmp_path / directory_name):
            return registry.get_plugin_versions()["first-plugin"]

    source = SCORER_SOURCE.format("custom")
    original = get_version("original", source, "1.0")
    assert re.fullmatch(r"1\.0\+[0-9a-f]+", original)
    assert get_version("moved", source, "1.0") == original
    assert get_version("edited", source + "# edited", "1.0") != original
    assert get_version("upgraded", source, "1.1") != original


def test_built_in_capabilities():
    with_baseline = {
        name: registry.depends_on_baseline(name, apply_overrides({}, []).get_section)
        for name in ("combined", "scene", "rules", "text", "a-model")
    }
    assert [name for name in with_baseline if not with_baseline[name]] == ["text", "a-model"]
    assert registry.get_scorer_names()[:4] == ["combined", "scene", "rules", "text"]
    assert registry.get_extractable_stage_names()[:4] == ["embeddings", "cells", "motion", "frames"]
    assert [*filter(registry.stores_images, [*registry.get_stages(), "errors"])] == ["frames"]
    assert registry.get_search_stage().name == registry.get_import_stage().name == "embeddings"
    assert {*registry.get_non_feature_prefixes()} == {
        *("rules.", "zones.", "scfm.", "detections.", "thresholds.", "usual_motion.", "scene.")
    }


@pytest.mark.slow
def test_loading_the_registry_imports_no_heavy_library():
    code = "import sys, stages.registry as r; r.get_plugin_versions(); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "av", "cv2", "scipy", "transformers", "prefect"} & {*modules}
