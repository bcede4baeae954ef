"""The [run] section: what a run produces, and on what hardware."""

from typing import Literal

from pydantic import Field

from stages.core.device import Device, Precision
from stages.core.settings import Section


class RunSettings(Section):
    """The [run] section."""

    scorers: tuple[str, ...] = Field(default=("combined",), min_length=1)
    """"combined", "scene", "rules", "text", or the names of plugin scorers and trained models."""

    extract: tuple[str, ...] = ()
    """Stages to cache even if no scorer reads them: "frames", "embeddings", "motion", "cells"."""

    preset: Literal["default", "paper"] = "default"
    """"paper" starts from the dual-consistency paper's settings: 16 native frames, I3D, MDETR."""

    device: Device = "auto"
    """"auto" uses CUDA if it is available; or "cpu", "cuda"."""

    precision: Precision = "auto"
    """"auto" uses int8 and bf16 where they are faster; or "bf16", "float32"."""

    workers: int = Field(default=0, ge=0, le=1024)
    """Worker processes. 0: one for each GPU, else one for every four cores."""

    scheduler: str = ""
    """A Dask scheduler to run on, such as "tls://10.0.0.5:8786". Empty: this machine."""

    worker_wait_s: float = Field(default=120.0, ge=0)
    """Timeout while the cluster has no eligible worker."""

    batch_frames: int = Field(default=32, ge=1, le=4096)
    """Frames per model call."""

    stall_timeout_s: float = Field(default=300.0, gt=0, le=86400)
    """A video that makes no progress for this long is skipped until the next run."""

    silent_after_h: float = Field(default=24.0, ge=0)
    """A camera with no live footage for this many hours is reported as silent. 0: never."""

    retired_cameras: tuple[str, ...] = ()
    """Cameras from which no more footage is expected."""
