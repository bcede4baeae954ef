"""Settings of anomaly synthesis."""

from typing import Literal

from pydantic import Field, field_validator

from stages.core.settings import Section
from stages.core.weights import ModelReference
from stages.text.prompts import Phrase


class SynthesisSettings(Section):
    classes: tuple[Phrase, ...] = Field(default=(), max_length=200)
    """The classes to generate images of. Classes under --pictures need not be listed."""

    descriptions: int = Field(default=10, ge=1, le=200)
    """Number of scenes to describe and render per class."""

    language_model: Literal[""] | ModelReference = ""
    """Writes the descriptions: a transformers id or directory, or a model name at `endpoint`."""

    endpoint: str = ""
    """An OpenAI-compatible API, such as "http://localhost:8000/v1". Key: NIGHTSIFT_LLM_KEY."""

    generator: Literal[""] | ModelReference = ""
    """Renders the descriptions: a diffusers text-to-image or text-to-video id or directory."""

    generator_options: dict[str, bool | int | float | str] = Field(default_factory=dict)
    """Keyword arguments of the pipeline call, such as { num_inference_steps = 4 }."""

    videos: int = Field(default=10, ge=1, le=2048)
    """Synthetic videos per fine-tuning batch."""

    real_weight: float = Field(default=1.0, ge=0)
    """λ: the weight of the losses on real videos during fine-tuning."""

    @field_validator("endpoint")
    @classmethod
    def _validate_endpoint(cls, endpoint: str) -> str:
        if endpoint and not endpoint.startswith(("http://", "https://")):
            raise ValueError("expected a URL that starts with http:// or https://")
        return endpoint.rstrip("/")
