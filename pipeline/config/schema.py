"""Every setting, with its default. Stages and methods declare their sections."""

import math
import re
import time
from collections.abc import Set
from datetime import date
from functools import cache
from os.path import commonprefix
from typing import Any, cast
from zoneinfo import ZoneInfo

from pydantic import Field, create_model, field_validator

from pipeline.config.archive_settings import ArchiveSettings, Timezone
from pipeline.config.run_settings import RunSettings
from stages.core.settings import Section
from stages.core.zones import ZoneSettings
from stages.features.detection.detector import RuleSettings
from stages.registry import get_methods, get_sections, stores_images
from stages.training.method import TrainSettings
from stages.video.sampling import SamplingSettings
from storage.errors import UsageError

# By the section whose `preset` is "paper": the defaults that the preset changes.
PAPER_PRESETS: dict[str, dict[str, dict[str, Any]]] = {
    "run": {
        "run": {"scorers": ["rules"]},
        "sampling": {"fps": 0, "snippet_frames": 16, "reuse_idle": False},
        "embeddings": {"backbone": "i3d"},
        "detector": {"model": "mdetr", "frames": 16, "target_frames": 16},
        "crops": {"side": 224},
        "train": {"learning_rate": 1e-4, "weight_decay": 0, "steps": 500},
        "dual_consistency": {
            "context": 0,
            "sees_confidence": False,
            "sees_motion": False,
            "smoothing": 0,
        },
    },
    "memory_prediction": {
        "frames": {"fps": 0, "width": 256, "height": 256, "colour": True},
        "memory_prediction": {"channels": 64, "slots": 2000, "residual": False},
    },
}


class CameraSettings(Section):
    """A [cameras.NAME] section: the overrides of one camera."""

    timezone: Timezone | None = None
    rules: RuleSettings | None = None
    zones: ZoneSettings | None = None


class BaselineSettings(Section):
    """The [baseline] section."""

    match: tuple[str, ...] = ()
    """Globs for the videos that show a camera's normal activity. Empty: any of its videos."""

    since: str = ""
    """Only videos from this date on."""

    until: str = ""
    """Only videos up to this date."""

    minutes: float = Field(default=120.0, gt=0)
    """Minutes of footage to select, sampled across all that is available at the time."""

    @field_validator("since", "until", mode="before")
    @classmethod
    def _convert_date_to_text(cls, value: Any) -> Any:
        return value.isoformat() if isinstance(value, date) else value  # TOML's unquoted dates


class RetentionSettings(Section):
    """The [retention] section."""

    images_days: float = Field(default=0.0, ge=0)
    """Days after recording until thumbnails, cached frames and reports are deleted. 0: never."""

    features_days: float = Field(default=0.0, ge=0)
    """Days until all features, logs and images are deleted. Scores and events stay. 0: never."""

    @property
    def images_cutoff(self) -> float:
        """The Unix time before which the images of a video are deleted, by its start."""
        return max(compute_cutoff(self.images_days), self.features_cutoff)

    @property
    def features_cutoff(self) -> float:
        """The Unix time before which the features of a video are deleted, by its start."""
        return compute_cutoff(self.features_days)

    def get_cutoff(self, stage: str) -> float:
        """Return the cutoff for the cache files of a pixel stage."""
        return self.images_cutoff if stores_images(stage) else self.features_cutoff


def compute_cutoff(days: float) -> float:
    """Return the Unix time `days` ago, or -inf for 0."""
    return time.time() - days * 86400 if days else -math.inf


class Settings(Section):
    """The pipeline's sections. `get_settings_class` adds those of the registry."""

    archive: ArchiveSettings = ArchiveSettings()
    cameras: dict[str, CameraSettings] = Field(default_factory=dict)
    run: RunSettings = RunSettings()
    sampling: SamplingSettings = SamplingSettings()
    baseline: BaselineSettings = BaselineSettings()
    retention: RetentionSettings = RetentionSettings()
    train: TrainSettings = TrainSettings()

    def get_section(self, name: str) -> Section:
        """Return the section called `name`. That of a method without settings is empty."""
        if name in type(self).model_fields:
            return cast(Section, getattr(self, name))
        if any(method.section_name == name for method in get_methods().values()):
            return Section()
        raise UsageError(f"no settings section is called '{name}'")

    def apply_camera_overrides(self, camera: str) -> "Settings":
        """Return the settings with the sections that `camera` overrides replaced."""
        overrides = self.cameras.get(camera, CameraSettings())
        sections = {"rules": overrides.rules, "zones": overrides.zones}
        return self.model_copy(update={name: s for name, s in sections.items() if s})

    def validate_camera_names(self, camera_names: Set[str]) -> None:
        """Raise UsageError for a configured camera whose name is a near miss of `camera_names`.

        Any other name is accepted: a camera may have settings before it has footage.
        """
        settings = {
            "cameras": set(self.cameras),
            "run.retired_cameras": {*self.run.retired_cameras},
        }
        for setting, names in settings.items():
            for name in sorted(names - camera_names):
                if similar := [camera for camera in camera_names - names if _is_typo(name, camera)]:
                    raise UsageError(
                        f"{setting}: correct or remove '{name}', which is not a camera. "
                        f"Did you mean '{min(similar)}'?"
                    )

    def get_timezone(self, camera: str) -> ZoneInfo:
        """Return the time zone of `camera`, which defaults to archive.timezone."""
        return ZoneInfo(
            self.cameras.get(camera, CameraSettings()).timezone or self.archive.timezone
        )


def _is_typo(name: str, camera: str) -> bool:
    """Return whether `name` is one edit from `camera`, ignoring case, separators and zero padding.

    `gate3` beside `gate2`, or `lot_b` beside `lot_a`, is another camera, not a typo.
    """
    words = [re.sub(r"(?<!\d)0+(?=\d)", "", text.casefold()) for text in (name, camera)]
    first_numbers, second_numbers = (re.findall(r"\d+|(?<![a-z])[a-z]$", word) for word in words)
    first, second = (re.sub(r"[\W_]", "", word) for word in words)
    for _ in range(2):  # remove the common prefix, then the common suffix
        length = len(commonprefix([first, second]))  # noqa: RUF071 (these are not paths)
        first, second = first[length:][::-1], second[length:][::-1]
    is_transposed = len(first) == 2 and first == second[::-1]
    return first_numbers == second_numbers and (is_transposed or max(len(first), len(second)) <= 1)


def get_settings_class() -> type[Settings]:
    """Return `Settings`, extended with a section for each registered stage and method."""
    return _create_settings_class(tuple(get_sections().items()))


@cache
def _create_settings_class(sections: tuple[tuple[str, type[Section]], ...]) -> type[Settings]:
    fields: dict[str, Any] = {name: (section, section()) for name, section in sections}
    return create_model("AllSettings", __base__=Settings, **fields)
