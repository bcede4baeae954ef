"""The declaration of a trained method. It imports no torch: `train` and the stages' `load` do."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, Protocol

from numpy.typing import NDArray
from pydantic import Field

from stages.core.arrays import ArrayRows, Columns
from stages.core.device import Hardware
from stages.core.settings import Section
from stages.core.stage import S, Stage
from stages.core.types import Snippet, View
from stages.core.weights import Weights

FeatureShapes = Mapping[str, list[int]]  # feature name -> its shape for one snippet
StepCallback = Callable[[int], None]  # called with the number of each completed step


class TrainSettings(Section):
    seed: int = Field(default=0, ge=0, lt=2**32)
    """The same seed, labels and settings give the same model."""

    steps: int = Field(default=200, ge=1)
    """Maximum number of optimizer steps. A method may override the defaults of this section."""

    batch: int = Field(default=64, ge=2, le=4096)
    """Windows per batch: half normal, half anomalous."""

    learning_rate: float = Field(default=3e-4, gt=0)
    """AdamW's learning rate."""

    warmup_steps: int = Field(default=0, ge=0)
    """The learning rate rises linearly from 0 over this many steps."""

    patience: int = Field(default=0, ge=0)
    """Stop after this many of the 20 validations without a lower loss. 0 never stops early."""

    weight_decay: float = Field(default=0.01, ge=0)
    """AdamW's weight decay."""

    validation_share: float = Field(default=0.2, ge=0, le=0.5)
    """Fraction of each class's videos held out for validation; 20 or more also select the step."""

    refit: bool = True
    """After validation, train again on all videos for the selected number of steps."""

    window: int = Field(default=64, ge=1, le=4096)
    """Maximum number of snippets in one window of a video."""


class Checkpoint(Protocol):
    """Storage for the resumable state of one training phase."""

    def read(self) -> bytes | None:
        """Return the data last written, or None."""

    def write(self, data: bytes) -> None:
        """Replace the stored data."""


@dataclass(frozen=True)
class TrainingExample:
    """A label on the snippets [start_snippet, end_snippet) of a video."""

    video: str  # content hash
    snippet_count: int  # of the whole video
    start_snippet: int
    end_snippet: int
    is_anomalous: bool
    label: str = ""  # the anomaly's class, if given


@dataclass(frozen=True)
class SyntheticClip:
    """The embeddings of a synthetic anomaly."""

    label: str
    source_hash: str  # of the image or clip that was embedded
    rows: ArrayRows  # laid out as in the embeddings cache


@dataclass(frozen=True)
class SyntheticData:
    """Synthetic anomalies to fine-tune on, in addition to the examples."""

    clips: Sequence[SyntheticClip]
    videos_per_batch: int
    real_weight: float  # λ: the weight of the losses on real videos


@dataclass(frozen=True)
class TrainingContext(Generic[S]):
    """The settings, data access and callbacks that `Method.train` receives."""

    method_settings: S
    settings: TrainSettings
    hardware: Hardware
    # Takes `TrainingExample.video`, and yields the cached columns of each stage in `reads`.
    open_video: Callable[[str], AbstractContextManager[Mapping[str, Columns]]]
    get_checkpoint: Callable[[str], Checkpoint]  # takes the phase name
    start_phase: Callable[[str, int], StepCallback]  # takes the phase name and step count
    parent_weights: bytes | None = None  # of the model that is continued
    parent_card: Mapping[str, Any] = field(default_factory=dict)
    weights: Mapping[str, Weights] = field(default_factory=dict)  # of the stages in `reads`
    synthetic: SyntheticData | None = None


@dataclass(frozen=True)
class TrainingResult:
    """The output of `Method.train`."""

    weights: bytes  # safetensors
    shapes: FeatureShapes
    validation_videos: set[str]
    metrics: dict[str, Any]
    card_fields: Mapping[str, Any] = field(default_factory=dict)  # added to the model card


@dataclass(frozen=True)
class StoredModel(Generic[S]):
    """One version of a trained model."""

    name: str
    settings: S
    weights: Path
    card: Mapping[str, Any]


class PredictionRenderer(Protocol):
    """Renders a model's intermediate images for `evaluate --plots`."""

    view: View  # the frames that `snippet` must hold

    def render_panels(
        self, snippet: Snippet, frame_index: int, background: str
    ) -> Mapping[str, NDArray[Any]]:
        """Return images of one frame by title, each (height, width, channels) in [0, 1]."""


@dataclass(frozen=True, kw_only=True)
class Method(Generic[S]):
    """A trainable anomaly detection method."""

    name: str
    version: int  # increment it when existing models would score differently
    settings: type[S]
    # The stages that training reads. Labels are mapped to the first one's snippets.
    reads: Callable[[S], tuple[str, ...]]
    train: Callable[[TrainingContext[S], Sequence[TrainingExample]], TrainingResult]
    # The stages that score with a model; the last is the scorer.
    build_stages: Callable[[StoredModel[S]], list[Stage[Any]]]
    # Raises UsageError for unsuitable weights, before any feature is computed.
    validate_weights: Callable[[Mapping[str, Weights]], None] | None = None
    needs_anomalies: bool = True  # False: it trains on normal footage, and needs no labels
    # Overrides the defaults of [train], given the method's settings and the example count.
    get_train_defaults: Callable[[S, int], Mapping[str, Any]] | None = None
    # Overrides the defaults of `settings` in a store of imported features.
    imported_defaults: Mapping[str, Any] = field(default_factory=dict)
    supports_synthesis: bool = False  # `train` uses `TrainingContext.synthetic`
    load_prediction_renderer: Callable[[StoredModel[S], Hardware], PredictionRenderer] | None = None

    @property
    def section_name(self) -> str:
        """The name of the method's section in the settings file."""
        return self.name.replace("-", "_")
