"""Find anomalies in video archives.

Names are imported on first use, so importing this package loads no other library.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pipeline.api import Project as Project
    from pipeline.common.progress import Progress as Progress
    from pipeline.execution.executor import Executor as Executor
    from pipeline.results.evaluation import EvaluationResult as EvaluationResult
    from pipeline.results.run import DryRun as DryRun
    from pipeline.results.run import RunSummary as RunSummary
    from pipeline.results.run import TrainingSummary as TrainingSummary
    from pipeline.results.search import SearchResult as SearchResult
    from stages.core.arrays import build_frame_rows as build_frame_rows
    from stages.core.arrays import compute_frame_spans as compute_frame_spans
    from stages.core.device import Hardware as Hardware
    from stages.core.networks import BackbonePlugin as BackbonePlugin
    from stages.core.networks import DetectorPlugin as DetectorPlugin
    from stages.core.schemas import SCORES_SCHEMA as SCORES_SCHEMA
    from stages.core.settings import Section as Section
    from stages.core.stage import CameraStage as CameraStage
    from stages.core.stage import PixelStage as PixelStage
    from stages.core.stage import Signal as Signal
    from stages.core.stage import StageContext as StageContext
    from stages.core.stage import TableStage as TableStage
    from stages.core.types import SPAN_COLUMNS as SPAN_COLUMNS
    from stages.core.types import Snippet as Snippet
    from stages.core.types import View as View
    from stages.core.weights import ModelReference as ModelReference
    from stages.registry import register_plugins as register_plugins
    from stages.training.method import Method as Method
    from stages.training.method import StoredModel as StoredModel
    from stages.training.method import TrainingContext as TrainingContext
    from stages.training.method import TrainingExample as TrainingExample
    from stages.training.method import TrainingResult as TrainingResult
    from storage.errors import NightsiftError as NightsiftError
    from storage.errors import UsageError as UsageError

_NAMES_BY_MODULE = {
    "pipeline.api": ["Project"],
    "pipeline.common.progress": ["Progress"],
    "pipeline.execution.executor": ["Executor"],
    "pipeline.results.evaluation": ["EvaluationResult"],
    "pipeline.results.run": ["DryRun", "RunSummary", "TrainingSummary"],
    "pipeline.results.search": ["SearchResult"],
    "stages.core.arrays": ["build_frame_rows", "compute_frame_spans"],
    "stages.core.device": ["Hardware"],
    "stages.core.networks": ["BackbonePlugin", "DetectorPlugin"],
    "stages.core.schemas": ["SCORES_SCHEMA"],
    "stages.core.settings": ["Section"],
    "stages.core.stage": ["CameraStage", "PixelStage", "Signal", "StageContext", "TableStage"],
    "stages.core.types": ["SPAN_COLUMNS", "Snippet", "View"],
    "stages.core.weights": ["ModelReference"],
    "stages.registry": ["register_plugins"],
    "stages.training.method": [
        "Method",
        "StoredModel",
        "TrainingContext",
        "TrainingExample",
        "TrainingResult",
    ],
    "storage.errors": ["NightsiftError", "UsageError"],
}
_MODULES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'nightsift' has no attribute '{name}'")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return sorted(_MODULES)
