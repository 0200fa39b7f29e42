"""Choosing a device, and the number format that a training step uses on it.

Nothing that is scored or predicted runs in bf16. One or two labels in a hundred would change, so
the report, `predict` on another machine and an export would disagree.
"""

import functools

import torch

from imgcls.models.gpu import has_gpu


def best_device() -> torch.device:
    return torch.device("cuda" if has_gpu() else "cpu")


def worker_device() -> torch.device:
    """For a task that has one GPU or one core, whatever `OMP_NUM_THREADS` says."""
    torch.set_num_threads(1)
    return best_device()


@functools.cache
def fast_dtype(device_type: str) -> torch.dtype:
    """Emulated bf16 is slower than fp32, so it is used only where the hardware has it."""
    if device_type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float16
    native = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    allowed = torch.ops.mkldnn._is_mkldnn_bf16_supported()  # not under ONEDNN_MAX_CPU_ISA=AVX2
    return torch.bfloat16 if native and allowed else torch.float32


def mixed_precision(device: torch.device, training: bool, half: bool = False) -> torch.autocast:
    """With `half`, a GPU scores in fp16, which has as many digits as its convolutions."""
    scoring = torch.float16 if half and device.type == "cuda" else torch.float32
    dtype = fast_dtype(device.type) if training else scoring
    if dtype == torch.float32:
        return torch.autocast(device.type, enabled=False)
    return torch.autocast(device.type, dtype)
