"""Which device does the work, and what it is fast at."""

from collections.abc import Callable

import torch
from torch import Tensor

from cautious._base.errors import CautiousError

CPU = torch.device("cpu")


def pick_device(name: str | torch.device = "auto") -> torch.device:
    """The named device; "auto" is CUDA, else Apple's MPS, else the CPU."""
    present = {
        "cuda": torch.cuda.device_count(),
        "mps": int(torch.backends.mps.is_available()),
        "cpu": 1,
    }
    if name == "auto":
        name = next(kind for kind, count in present.items() if count)
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError):
        raise CautiousError(f"device is {name!r}; use auto, cpu, cuda, cuda:N or mps.") from None
    if (device.index or 0) >= present.get(device.type, 0):
        raise CautiousError(f"device {str(name)!r} is not available here; use auto or cpu.")
    return device


def scoring_device(name: str | torch.device = "auto") -> torch.device:
    """As `pick_device`, but never MPS, which lacks the float64 that scores are kept in."""
    device = pick_device(name)
    return device if device.type == "cuda" else CPU


def cpu_has(*instructions: str) -> bool:
    """Whether oneDNN can use any of these instruction sets."""
    capabilities = torch.cpu.get_capabilities()
    onednn = torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled
    return bool(onednn) and any(capabilities.get(name) for name in instructions)


def fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and cpu_has("avx512_bf16", "amx_bf16")


def within_memory(compute: Callable[[slice], Tensor], start: int, stop: int) -> Tensor:
    """`compute` over rows `start` to `stop`, in halves wherever the GPU runs out of memory."""
    try:
        return compute(slice(start, stop))
    except torch.OutOfMemoryError:
        if stop - start <= 1:
            raise CautiousError(
                "the GPU has no memory left for even one row; free some, or use device cpu."
            ) from None
    # Outside the handler, so that the failed attempt's tensors have been freed.
    middle = (start + stop) // 2
    return torch.cat([within_memory(compute, start, middle), within_memory(compute, middle, stop)])
