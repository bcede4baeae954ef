"""Settings of the `open-vocabulary` method and of its scorer."""

from pydantic import Field

from stages.core.settings import Section
from stages.text.prompts import DEFAULT_ANOMALIES, DEFAULT_NORMAL_PHRASES, Phrase


class OpenVocabularySettings(Section):
    normal: tuple[Phrase, ...] = Field(
        default=DEFAULT_NORMAL_PHRASES, min_length=1, max_length=1000
    )
    """Knowledge phrases for normal scenes and actions."""

    abnormal: tuple[Phrase, ...] = Field(default=DEFAULT_ANOMALIES, min_length=1, max_length=200)
    """Knowledge classes for anomalies. Label classes are added; common ones expand to phrases."""

    adapter: bool = True
    """Enable the temporal adapter."""

    sigma: float = Field(default=5.0, gt=0, le=20)
    """σ: the adapter's time scale, in the paper's steps of 16 frames at 30 fps."""

    knowledge: bool = True
    """Enable semantic knowledge injection, with its loss and the text prior."""

    text_prior: bool = True
    """Add the `text` scorer's logit for the knowledge, so that the detector learns a residual."""

    sees_change: bool = True
    """Add the rate of change of the frames' similarity to the knowledge, a proxy for speed."""

    prompt: bool = True
    """Enable the learnable prompt."""

    width: int = Field(default=128, ge=8, le=4096)
    """Size of the detector's hidden layer."""

    detection_weight: float = Field(default=1.0, ge=0)
    """Weight of the detection loss."""

    class_weight: float = Field(default=1.0, ge=0)
    """Weight of the classification loss."""

    similarity_weight: float = Field(default=1.0, ge=0)
    """Weight of the similarity loss."""


class VocabularySettings(Section):
    classes: tuple[Phrase, ...] = Field(default=(), max_length=1000)
    """Labels for an open-vocabulary model's events. Empty: its trained and knowledge classes."""
