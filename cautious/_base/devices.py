"""Which device does the work, and what it is fast at."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from threading import Lock
from typing import Any

import torch
from torch import Tensor

from cautious._base.errors import CautiousError, cause, warn

CPU = torch.device("cpu")


def pick_device(name: str | torch.device = "auto") -> torch.device:
    """The named device; "auto" is CUDA if it works, else Apple's MPS, else the CPU."""
    present = {
        "cuda": torch.cuda.device_count(),
        "mps": int(torch.backends.mps.is_available()),
        "cpu": 1,
    }
    if name == "auto":
        if present["cuda"] and (fault := _fault(None)):
            warn(f"the GPU cannot be used ({fault}), so the CPU does the work.")
            return CPU
        name = next(kind for kind, count in present.items() if count)
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError):
        raise CautiousError(f"device is {name!r}; use auto, cpu, cuda, cuda:N or mps.") from None
    if (device.index or 0) >= present.get(device.type, 0):
        raise CautiousError(f"device {str(name)!r} is not available here; use auto or cpu.")
    if device.type == "cuda" and (fault := _fault(device.index)):
        raise CautiousError(
            f"device {str(name)!r} cannot be used ({fault}); install a torch that suits the card "
            "and its driver, or use device cpu."
        )
    return device


def _fault(index: int | None) -> str | None:
    """Why a card runs no kernel. It is counted even if it or its driver is too old for torch."""
    try:
        _run_a_kernel(index)
    except (RuntimeError, AssertionError) as error:
        return cause(error)
    return None


@cache
def _run_a_kernel(index: int | None) -> None:
    torch.ones(1, device="cuda" if index is None else f"cuda:{index}").add_(1).item()


def is_device_fault(error: BaseException) -> bool:
    """Whether torch failed for the machine's reasons, and not for its input's."""
    words = ("cuda", "cublas", "cudnn", "nvidia", "out of memory", "allocate memory")
    return isinstance(error, RuntimeError) and any(word in str(error).lower() for word in words)


class _FullPrecision:
    """torch's switches are global, so they are put back when the last thread is done."""

    def __init__(self) -> None:
        self._lock, self._users = Lock(), 0
        self._before: list[tuple[Any, str]] = []

    @contextmanager
    def __call__(self) -> Iterator[None]:
        """Inside, float32 is not rounded to TF32 or bfloat16, whatever the program has chosen."""
        backends: Any = torch.backends
        cudnn, mkldnn = backends.cudnn, backends.mkldnn
        switches = backends, cudnn, cudnn.conv, backends.cuda.matmul, mkldnn.conv, mkldnn.matmul
        with self._lock:
            # From the top down, so that a switch that only inherits its value is never written.
            for switch in () if self._users else switches:
                if switch.fp32_precision != "ieee":
                    self._before.append((switch, switch.fp32_precision))
                    switch.fp32_precision = "ieee"
            self._users += 1
        try:
            with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
                yield
        finally:
            with self._lock:
                self._users -= 1
                while self._before and not self._users:
                    switch, value = self._before.pop()
                    switch.fp32_precision = value


full_precision = _FullPrecision()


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
