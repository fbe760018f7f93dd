"""The container of models and feature stores: safetensors with a version and a checksum."""

import errno
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor
from xxhash import xxh3_64

from cautious._base.arrays import Columns
from cautious._base.devices import is_device_fault
from cautious._base.errors import CautiousError, cause
from cautious._base.files import replacing

_CONTENTS = "contents"  # The JSON lives in a tensor, because a header is limited to 100 MB.
_MATRICES = ("values", "directions", "totals")
_DTYPES = {
    **dict.fromkeys(["classes", "best", "groups", "contents", "sites", "eras"], torch.int64),
    "owners": torch.int64,
    **dict.fromkeys(["pooled", "stray", "wrong", "strangers"], torch.bool),
    "directions": torch.int8,
}
Contents = dict[str, Any]
Tensors = dict[str, Tensor]


class Unusable(CautiousError):
    """A file is missing, damaged or of another kind, as opposed to merely too new."""


def write(path: Path, kind: str, version: int, contents: Any, tensors: dict[str, Tensor]) -> None:
    text = torch.frombuffer(bytearray(json.dumps(contents), "ascii"), dtype=torch.uint8)
    tensors = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
    tensors[_CONTENTS] = text
    # safetensors refuses tensors that share memory.
    storages = set()
    for name, tensor in tensors.items():
        if (storage := tensor.data_ptr()) in storages:
            tensors[name] = tensor.clone()
        storages.add(storage)
    header = {"cautious": kind, "version": str(version), "checksum": _checksum(tensors)}
    with replacing(path) as draft:
        try:
            save_file(tensors, draft, header)
        except SafetensorError as error:  # Its text has a temporary path, and the system's number.
            found = re.search(r"os error (\d+)", str(error))
            number = int(found[1]) if found else errno.EIO
            raise OSError(number, os.strerror(number)) from error


def holds(path: Path, kind: str) -> bool:
    try:
        with safe_open(path, "pt", backend="pread") as file:
            return (file.metadata() or {}).get("cautious") == kind
    except (SafetensorError, OSError):
        return False


@contextmanager
def reading(
    path: Path, kind: str, newest: int, remedy: str, mapped: bool = False
) -> Iterator[tuple[Any, dict[str, Tensor]]]:
    """A file's JSON contents and its tensors, verified against its checksum.

    `mapped` tensors change or vanish if the file is written over, so only a file that has a name
    of its own for good may be mapped.

    Whatever the block finds to be missing or inconsistent is reported as damage to the file.
    """
    if not path.is_file():
        raise Unusable(f"there is no {kind} at {path}; check the path, or {remedy}.")
    try:
        with safe_open(path, "pt", backend="mmap" if mapped else "pread") as file:
            header = file.metadata() or {}
            if header.get("cautious") != kind:
                raise Unusable(f"{path} is not a {kind} from cautious; {remedy}.")
            if int(header["version"]) > newest:
                raise CautiousError(
                    f"{path} has format version {header['version']}, and this release reads up to "
                    f"{newest}; upgrade cautious."
                )
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        expect(_checksum(tensors) == header["checksum"], "its checksum does not match")
        yield json.loads(tensors.pop(_CONTENTS).numpy().tobytes()), tensors
    except CautiousError:
        raise
    except (
        SafetensorError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        RuntimeError,
    ) as error:
        if is_device_fault(error):
            raise CautiousError(
                f"{path} could not be loaded on this machine ({cause(error)}); free some memory, "
                "or use another device."
            ) from error
        raise Unusable(
            f"{path} is damaged or is not a {kind} ({cause(error)}); restore it, or {remedy}."
        ) from error


def expect(condition: object, problem: str) -> None:
    """For checks inside `reading`."""
    if not condition:
        raise ValueError(problem)


def named(prefix: str, columns: Columns) -> dict[str, Tensor]:
    return {f"{prefix}.{name}": tensor for name, tensor in columns.tensors().items()}


def table[Table: Columns](kind: type[Table], prefix: str, tensors: dict[str, Tensor]) -> Table:
    """The inverse of `named`, checked. `values` is a matrix of any type."""
    result = kind(**{field.name: tensors[f"{prefix}.{field.name}"] for field in fields(kind)})  # type: ignore[arg-type]
    for name, tensor in result.tensors().items():
        sound = tensor.ndim == 1 + (name in _MATRICES) and len(tensor) == len(result) > 0
        if name != "values":
            sound = (
                sound
                and tensor.dtype == _DTYPES.get(name, torch.float64)
                and not (tensor.is_floating_point() and tensor.isnan().any())
            )
        expect(sound, f"{prefix}.{name} has the wrong shape or type, or holds NaN")
    return result


def within(numbers: Tensor, limit: int) -> bool:
    """Whether `numbers` can index a sequence of length `limit`."""
    if numbers.dtype != torch.int64 or not numbers.numel():
        return numbers.dtype == torch.int64
    lowest, highest = numbers.aminmax()
    return bool(lowest >= 0 and highest < limit)


def _checksum(tensors: dict[str, Tensor]) -> str:
    digest = xxh3_64()
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.numpy().reshape(-1).view("u1").data)
    return digest.hexdigest()
