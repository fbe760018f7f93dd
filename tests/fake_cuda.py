"""A stand-in for a GPU: tensors on the CPU that claim to be on CUDA, and keep to its rules.

It finds mixed devices and `.numpy()` on the device. It says nothing about CUDA's kernels.
"""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CUDA = torch.device("cuda", 0)
_ASKED = {"device": CUDA, "is_cuda": True, "is_cpu": False}
_COPIES = ("copy_", "_has_compatible_shallow_copy_type")


def on_cuda(value):
    return isinstance(value, Tensor) and vars(value).get("_on_cuda", False)


def _placed(result, cuda):
    for tensor in tree_leaves(result):
        if isinstance(tensor, Tensor):
            vars(tensor)["_on_cuda"] = cuda
    return result


def _is_cuda(device):
    return isinstance(device, int) or torch.device(device).type == "cuda"


class FakeCuda(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(func, "__name__", "")
        first = args[0] if args else None
        if name == "__get__" and on_cuda(first) and func.__self__.__name__ in _ASKED:
            return _ASKED[func.__self__.__name__]
        if name == "__set__" and func.__self__.__name__ == "data":
            _placed(first, on_cuda(args[1]))
            return func(*args)
        if name in ("numpy", "__array__") and on_cuda(first) and not kwargs.get("force"):
            raise TypeError("can't convert a cuda tensor to numpy")
        if name in ("to", "cpu", "cuda"):
            return self._moved(name, args, kwargs)
        kwargs.pop("pin_memory", None)
        if (device := kwargs.get("device")) is not None and name != "_parse_to":
            result = func(*args, **kwargs | {"device": "cpu" if _is_cuda(device) else device})
            shared = result is first and on_cuda(first) != _is_cuda(device)
            return _placed(result.clone() if shared else result, _is_cuda(device))
        return self._computed(func, name, args, kwargs)

    def _moved(self, name, args, kwargs):
        tensor, *rest = args
        cuda, dtype = {"cpu": False, "cuda": True}.get(name, on_cuda(tensor)), kwargs.get("dtype")
        for value in [*rest, kwargs.get("device")]:
            if isinstance(value, Tensor):
                cuda, dtype = on_cuda(value), value.dtype
            elif isinstance(value, torch.dtype):
                dtype = value
            elif isinstance(value, str | torch.device):
                cuda = _is_cuda(value)
        layout = kwargs.get("memory_format", torch.preserve_format)
        copy = cuda != on_cuda(tensor)
        return _placed(tensor.to(dtype or tensor.dtype, copy=copy, memory_format=layout), cuda)

    def _computed(self, func, name, args, kwargs):
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        cuda = any(map(on_cuda, tensors))
        if name in ("__getitem__", "__setitem__"):
            # An index may be on the CPU, and a slice may be filled from anywhere.
            indices = tree_leaves(args[1])
            plain = all(isinstance(index, int | slice) for index in indices)
            tensors = [args[0], *filter(on_cuda, indices)]
            tensors += [] if plain else [value for value in args[2:] if isinstance(value, Tensor)]
            cuda = on_cuda(args[0])
        elif name in _COPIES or name.startswith("new_") or name.endswith("_as"):
            tensors, cuda = [], on_cuda(args[0])
        if len({on_cuda(tensor) for tensor in tensors if on_cuda(tensor) or tensor.ndim}) > 1:
            raise RuntimeError(f"{name} expected all tensors to be on the same device")
        result = func(*args, **kwargs)
        return _placed(result, True) if cuda else result


def install(monkeypatch):
    """Makes torch report one card, on which Triton cannot run."""
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device=None: (8, 0))
    monkeypatch.setattr(torch.cuda, "_lazy_init", lambda: None)
    monkeypatch.setenv("CC", "no compiler")
