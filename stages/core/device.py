"""The device and numeric precision that models run with."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Literal, TypeVar

from storage.errors import UsageError

if TYPE_CHECKING:
    import torch

logger = logging.getLogger(__name__)
T = TypeVar("T")
R = TypeVar("R")
Device = Literal["auto", "cpu", "cuda"]
Precision = Literal["auto", "bf16", "float32"]


@dataclass(frozen=True)
class Hardware:
    """The compute resources of one worker."""

    device: Device = "auto"
    precision: Precision = "auto"
    decode_threads: int = 1
    model_threads: int = 1  # concurrent model calls
    gpu_index: int = 0

    def count_gpus(self) -> int:
        """Return the number of usable CUDA devices; raise UsageError if "cuda" finds none."""
        if self.device == "cpu":
            return 0
        import torch

        count = torch.cuda.device_count() if torch.cuda.is_available() else 0
        if self.device == "cuda" and not count:
            raise UsageError('run.device is "cuda", but torch finds no CUDA device')
        return count

    def get_torch_device(self) -> "torch.device":
        """Return this worker's device, and limit torch to one intra-op thread."""
        import torch

        get_initial_torch_thread_count()
        # Callers run a batch on each core, which is faster than splitting one across cores.
        torch.set_num_threads(1)
        gpu_count = self.count_gpus()
        return (
            torch.device("cuda", self.gpu_index % gpu_count) if gpu_count else torch.device("cpu")
        )

    def get_torch_dtype(self) -> "torch.dtype":
        """Return bf16 where the hardware supports it, else float32, which beats emulated bf16."""
        import torch

        device = self.get_torch_device()
        if device.type == "cuda":
            has_bf16 = torch.cuda.get_device_capability(device) >= (8, 0)
        else:
            capabilities = torch.cpu.get_capabilities()
            has_bf16 = any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16"))
        return torch.bfloat16 if has_bf16 and self.precision != "float32" else torch.float32

    def uses_int8(self) -> bool:
        """Return whether large matrix products use int8. With AMX or a GPU they are fast anyway."""
        import torch

        if self.precision != "auto" or self.get_torch_device().type != "cpu":
            return False
        capabilities = torch.cpu.get_capabilities()
        return bool(capabilities.get("avx512_vnni")) and not capabilities.get("amx_bf16")

    def get_precision(self, *, is_quantizable: bool) -> str:
        """Return "int8", "bf16" or "float32". Only vision transformers are quantizable."""
        import torch

        if is_quantizable and self.uses_int8():
            return "int8"
        return "bf16" if self.get_torch_dtype() == torch.bfloat16 else "float32"


@cache
def get_initial_torch_thread_count() -> int:
    """Return torch's thread count at the first call, which precedes any model's change to it."""
    import torch

    return torch.get_num_threads()


def get_cpu_count() -> int:
    """Return the number of CPUs that this process's affinity mask and cgroup quota allow."""
    from dask.system import cpu_count

    return cpu_count()


def run_with_oom_backoff(call: Callable[[Sequence[T]], list[R]], batch: Sequence[T]) -> list[R]:
    """Return `call(batch)`, splitting the batch in half whenever the GPU runs out of memory."""
    try:
        return call(batch)
    except RuntimeError as error:
        import torch

        if len(batch) == 1 or not isinstance(error, torch.OutOfMemoryError):
            raise
    # Outside the handler, whose traceback keeps the tensors alive.
    half = len(batch) // 2
    logger.warning("a batch of %d ran out of GPU memory, and is halved", len(batch))
    return run_with_oom_backoff(call, batch[:half]) + run_with_oom_backoff(call, batch[half:])
