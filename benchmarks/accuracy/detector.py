"""The AUC on Ped2 that is lost by keeping only some of the default detector's cells."""

import tempfile
from pathlib import Path

from benchmarks.support.arguments import add_data_directory
from benchmarks.support.experiment import Experiment
from benchmarks.support.ped2 import TRAIN_BASELINE
from stages.models.owlvit import VOCABULARY

_RULES = ["bicycle", "skateboard", "cart", "car", "truck", "backpack"]
_ALL_CELLS = "detector.kept_cells=240"

add_arguments = add_data_directory


def run_benchmark(arguments):
    """Print each rule's AUC from the kept cells and from all cells."""
    assert not set(_RULES) & set(VOCABULARY)
    ped2 = arguments.data_directory / "ped2"
    with tempfile.TemporaryDirectory() as store:
        experiment = Experiment(ped2, Path(store), [*TRAIN_BASELINE, "run.scorers=rules"])
        for rule in _RULES:
            aucs = []
            for overrides in ([], [_ALL_CELLS]):
                experiment.open_project(f"rules.prompts={rule}", *overrides).run()
                aucs.append(100 * experiment.evaluate_scorer(ped2 / "truth.csv", "rules")["auc"])
            print(f"{rule}: AUC {aucs[0]:.1f} from the kept cells, {aucs[1]:.1f} from all")
