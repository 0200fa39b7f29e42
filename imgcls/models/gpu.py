"""Whether this process can use a GPU, told without importing torch where there plainly is none."""

import functools
import threading
import warnings

from imgcls.errors import describe
from imgcls.hardware import may_have_gpu

ORDERS_AT_ONCE = 4  # on one GPU: the others read and write while one computes
TURN = threading.RLock()
"""Held while a thread computes on the GPU, so that its memory and its clock are that thread's."""


@functools.cache
def gpu_problem() -> str | None:
    """A real kernel is tried: torch counts an old card as available, and has no code for it."""
    if not may_have_gpu():
        return "it has no NVIDIA or AMD driver"
    import torch

    try:
        with warnings.catch_warnings(action="ignore"):
            torch.ones(2, device="cuda").sum().item()
    except Exception as error:
        return describe(error)
    return None


def has_gpu() -> bool:
    return may_have_gpu() and not gpu_problem()


def local_gpus() -> int:
    if not has_gpu():
        return 0
    import torch

    return torch.cuda.device_count()


def unusable(where: str, problem: str) -> str:
    return f"torch cannot use the GPU of {where}, so its cores do the work: {problem}"
