from dataclasses import replace
from itertools import count

import numpy as np
import pytest
from documentation import execute_code_block
from plugin_packages import activate_distributions

from nightsift import SPAN_COLUMNS, View, register_plugins
from nightsift.testing import ContractError, check_plugin, list_plugins
from storage.errors import UsageError

EXAMPLE = execute_code_block("plugins.md", containing="class Brightness")
BRIGHTNESS, DARK = (replace(plugin, name=f"test_{plugin.name}") for plugin in EXAMPLE["PLUGINS"])


@pytest.mark.slow
@pytest.mark.parametrize("name", [plugin.name for plugin in list_plugins()])
def test_registered_declaration_satisfies_contract(name, tiny_xclip, tiny_owlvit, tiny_resnet):
    overrides = [
        *(f"embeddings.backbone={tiny_xclip}", "text.anomalies=fire", "text.normal=a yard"),
        *(f"detector.model={tiny_owlvit}", "detector.side=40", "detector.kept_cells=12"),
        *(f"crops.model={tiny_resnet}", "crops.side=32", "rules.prompts=[bicycle,car]"),
        *("motion.height=64", "frames.width=80", "frames.height=48", "dual_consistency.width=16"),
    ]
    # Looked up now: other tests reload the registry, which rebuilds the stages of `combined`.
    for plugin in list_plugins():
        if plugin.name == name:
            check_plugin(plugin, overrides)


@pytest.mark.parametrize("name", ["THUMBNAIL", "COLOR"])
def test_documented_network_satisfies_contract(name):
    check_plugin(execute_code_block("plugins.md", containing="ColorDetector")[name])


def test_documented_method_satisfies_contract(tmp_path):
    with activate_distributions(tmp_path), register_plugins(EXAMPLE["BRIGHTNESS"]):
        check_plugin(execute_code_block("plugins.md", containing="EXPOSURE")["EXPOSURE"])


def make_pixel_stage(compute_rows):
    class Model:
        view = View((8, 8))

        def __call__(self, snippets, inputs):
            return [compute_rows(snippet) for snippet in snippets]

    return replace(BRIGHTNESS, load=lambda *_: Model())


def make_scorer(change_columns):
    def compute_scores(inputs):
        spans = {name: inputs["motion"][name][:] for name in SPAN_COLUMNS}
        return spans | {"score": np.zeros(len(spans["end_s"]))} | change_columns(spans)

    return replace(DARK, reads=("motion",), load=lambda *_: compute_scores)


CALL_COUNTER = count()
VIOLATIONS = {
    "span_row": make_pixel_stage(lambda s: {"mean": np.zeros(1)}),
    "expected 1 row": make_pixel_stage(lambda s: s.span_row() | {"mean": np.zeros(3)}),
    "needs 'frame_count'": make_pixel_stage(lambda s: s.span_row() | {"frame_x": np.zeros(8)}),
    "order of calls": make_pixel_stage(lambda s: s.span_row() | {"n": [next(CALL_COUNTER)]}),
    "from 0 to 1": make_scorer(lambda spans: {"score": spans["end_s"] + 1}),
    "not in its schema": make_scorer(lambda spans: {"lable": spans["end_s"]}),
    "do not fit its schema": make_scorer(lambda spans: {"score": ["high"] * len(spans["end_s"])}),
    "one length": make_scorer(lambda spans: {"score": [0.5]}),
    "disjoint": make_scorer(lambda spans: {"end_s": spans["end_s"] + 1}),
    "equal outputs": make_scorer(lambda s: {"box_frame": s["end_frame"] + next(CALL_COUNTER)}),
}


@pytest.mark.parametrize("message", VIOLATIONS)
def test_contract_violation_is_reported(message):
    with pytest.raises(ContractError, match=message):
        check_plugin(VIOLATIONS[message], ["motion.height=64", "motion.fps=2"])


def test_listing_unknown_distribution_is_an_error():
    with pytest.raises(UsageError, match="no installed plugin distribution is called 'absent'"):
        list_plugins("absent")
