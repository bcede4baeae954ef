"""Stage declarations. A declaration imports no torch and no PyAV; its `load` function does."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypeVar

import pyarrow as pa
from numpy.typing import NDArray

from stages.core.arrays import ArrayRows, Columns, SnippetInputs
from stages.core.device import Hardware
from stages.core.schemas import compute_logit
from stages.core.settings import Section
from stages.core.types import Snippet, View
from stages.core.weights import Weights

S = TypeVar("S", bound=Section)

MIN_BASELINE_DURATION_S = 60  # a shorter baseline does not represent a camera's normal footage

# Both return a table's columns by name. Omitted columns are null.
TransformFunction = Callable[[Mapping[str, Columns]], Mapping[str, Any]]
FitFunction = Callable[[Iterable[Mapping[str, Columns]]], Mapping[str, Any]]


@dataclass(frozen=True)
class StageContext:
    """The resources that are passed to a stage's `load` function."""

    hardware: Hardware
    weights: Mapping[str, Weights]  # by stage name: this stage's, and its `shared_weights`
    # By section name: the settings of this stage, of its inputs and of its `extra_sections`.
    sections: Mapping[str, Any] = field(default_factory=dict)


class SnippetModel(Protocol):
    """A loaded pixel stage."""

    view: View

    def __call__(
        self, snippets: Sequence[Snippet], inputs: Sequence[SnippetInputs]
    ) -> list[ArrayRows]:
        """Return the rows of each snippet. Called from several threads, with mixed videos."""


def get_model_precision(model: object) -> str | None:
    """Return the optional `precision` attribute of a model, which its cache files record."""
    return getattr(model, "precision", None)


@dataclass(frozen=True, kw_only=True)
class Signal:
    """How the `combined` scorer calibrates and weights a scorer. Levels are after `transform`."""

    # From one video's scores to a scale on which their upper tail is about exponential.
    transform: Callable[[NDArray[Any]], NDArray[Any]] = compute_logit
    false_alarm_weight: float = 0.3  # its share of the false alarms, relative to other signals
    # The tail that is used while the baseline is too short to fit one.
    default_level: float = 1.0  # reached once an hour
    default_scale: float = 0.5
    min_level: float = 0.0  # on a quiet camera, lower values are noise
    is_fallback: bool = False  # supplies the label and box of signals with `uses_fallback`
    uses_fallback: bool = False  # for the label and box columns that it leaves null


@dataclass(frozen=True, kw_only=True)
class Stage(Generic[S]):
    """The fields that all kinds of stage declare."""

    name: str
    version: int  # increment it when the same settings give a different output
    settings: type[S]  # the settings that affect the output
    section: str = ""  # their section in the settings file, if it is not `name`
    unkeyed_settings: tuple[str, ...] = ()  # those of a shared section that do not affect it
    extra_sections: Callable[[S], tuple[str, ...]] | None = None  # other sections that do
    reads: tuple[str, ...] | Callable[[S], tuple[str, ...]] = ()  # the names of its inputs
    weights_setting: str | None = None  # the setting that names its model
    shared_weights: tuple[str, ...] = ()  # earlier stages whose model it also runs
    validate_weights: Callable[[Mapping[str, Weights]], None] | None = None  # called at planning
    # If False, its version, settings and baseline may change without invalidating a trained model.
    is_model_feature: bool = True

    @property
    def section_name(self) -> str:
        """The name of its section in the settings file."""
        return self.section or self.name

    def get_input_names(self, settings: S) -> tuple[str, ...]:
        """Return the names of the stages and models that it reads under `settings`."""
        return self.reads(settings) if callable(self.reads) else self.reads


@dataclass(frozen=True, kw_only=True)
class PixelStage(Stage[S]):
    """Consumes snippets during the decode pass, and writes arrays to HDF5.

    It may read earlier pixel stages, whether they run in the same pass or are cached.
    """

    load: Callable[[S, StageContext], SnippetModel]
    is_compressed: bool = False  # worthwhile for arrays with many zero bits
    is_extractable: bool = True  # run.extract accepts it
    stores_images: bool = False  # retention.images_days applies to its files
    # Each of these is true of exactly one stage.
    feeds_search: bool = False  # the search index is built from its vectors
    is_importable: bool = False  # imported features replace its output


@dataclass(frozen=True, kw_only=True)
class TableStage(Stage[S]):
    """A pure function from one video's caches to a Parquet table.

    One whose schema is `SCORES_SCHEMA` is a scorer.
    """

    schema: pa.Schema
    load: Callable[[S, StageContext], TransformFunction]
    is_published: bool = False  # as a table with the stage's name
    is_calibrated: bool = False  # a scorer whose scores map to false alarms per hour
    signal: Signal = field(default_factory=Signal)  # applies to a scorer in combined.signals


@dataclass(frozen=True, kw_only=True)
class CameraStage(Stage[S]):
    """A pure function from the caches of a camera's baseline videos to one Parquet table."""

    schema: pa.Schema
    load: Callable[[S, StageContext], FitFunction]
