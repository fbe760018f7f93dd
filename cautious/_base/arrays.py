"""Reading rows from arrays, tensors and stores, without copying the whole of them."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import fields, replace
from itertools import chain
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from cautious._base.errors import CautiousError
from cautious._base.feature_array import with_backbone

Index = slice | np.ndarray

LARGEST_VALUE = 1e15  # Sums of squares of such values still fit in float32.


class LazyRows(ABC):
    """A matrix whose rows are read on request."""

    shape: tuple[int, int]
    ndim = 2
    backbone: Any = None  # The `BackboneSpec` that made the rows, if it is known,
    trained: np.ndarray | None = None  # and (n,) bool: those whose images it was trained on.

    @abstractmethod
    def read(self, positions: np.ndarray) -> np.ndarray:
        """The rows at `positions`: (n,) int64."""

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Index) -> np.ndarray:
        if isinstance(index, slice):
            index = np.arange(*index.indices(len(self)))
        index = np.asarray(index)
        if index.ndim == 0:
            return self[index[None]][0]
        rows = self.read(np.flatnonzero(index) if index.dtype == bool else index)
        if self.backbone is None:
            return rows
        return with_backbone(
            rows, self.backbone, None if self.trained is None else self.trained[index]
        )

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype=dtype)


Matrix = np.ndarray | Tensor | LazyRows


class Subset(LazyRows):
    """Some rows of another matrix."""

    def __init__(self, matrix: Matrix, positions: np.ndarray) -> None:
        self.matrix, self.positions = matrix, positions
        self.shape = (len(positions), matrix.shape[1])
        self.backbone = getattr(matrix, "backbone", None)
        trained = getattr(matrix, "trained", None)
        self.trained = None if trained is None else trained[positions]

    def read(self, positions: np.ndarray) -> np.ndarray:
        return to_numpy(self.matrix[self.positions[positions]])


def to_numpy(values: Any) -> np.ndarray:
    if isinstance(values, Tensor):
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)
    return np.asarray(values)


def to_tensor(values: np.ndarray | Tensor) -> Tensor:
    if isinstance(values, Tensor):
        return values.detach()
    # torch takes neither read-only arrays nor negative strides.
    return torch.from_numpy(np.require(values, requirements=["C", "W", "E"]))


def take(matrix: Matrix, index: Index, device: torch.device) -> Tensor:
    """Rows of `matrix` on `device`, as float32 or float64, checked to be finite."""
    rows = to_tensor(matrix[index]).to(device).contiguous()
    rows = (
        rows.float() if rows.element_size() <= 2 or rows.dtype == torch.float32 else rows.double()
    )
    if len(rows) and not all(abs(bound.item()) <= LARGEST_VALUE for bound in rows.aminmax()):
        row, column = (~(rows.abs() <= LARGEST_VALUE)).nonzero()[0].tolist()
        position = np.arange(len(matrix))[index][row]
        while isinstance(matrix, Subset):
            position, matrix = matrix.positions[position], matrix.matrix
        raise CautiousError(
            f"row {position}, column {column} of the features is {rows[row, column].item():g}; "
            f"NaN, infinity and values beyond {LARGEST_VALUE:g} cannot be scored. "
            "Remove such rows or fill them in."
        )
    return rows


def collect(batches: Iterable[Iterable[Tensor]], total: int) -> list[Tensor]:
    """Joins each of a batch's tensors with its like from the others, to `total` rows.

    Results are copied into place as they come. Kept as they are, small tensors would lie between
    the batches' large temporaries, and the heap would grow by a temporary for every batch.
    """
    results: list[Tensor] = []
    start = 0
    for parts in map(list, batches):
        results = results or [part.new_empty(total, *part.shape[1:]) for part in parts]
        for result, part in zip(results, parts, strict=True):
            result[start : start + len(part)] = part
        start += len(parts[0])
    return results


def in_order(batches: Iterable[tuple[np.ndarray, Iterable[Tensor]]], total: int) -> list[Tensor]:
    """As `collect`, for batches that come in any order, each with its rows' places."""
    places, *results = collect(([torch.from_numpy(at), *parts] for at, parts in batches), total)
    order = places.argsort()
    return [result[order] for result in results]


def rebatched(
    parts: Iterator[tuple[np.ndarray, Tensor]], size: int
) -> Iterator[tuple[np.ndarray, Tensor]]:
    """The same rows' numbers and values, `size` at a time."""
    index, values = next(parts)
    for more in chain(parts, [None]):
        if more is not None:
            index, values = np.concatenate([index, more[0]]), torch.cat([values, more[1]])
        while len(index) >= (1 if more is None else size):
            yield index[:size], values[:size]
            index, values = index[size:], values[size:]


def by_class(classes: np.ndarray, n_classes: int = 0) -> list[np.ndarray]:
    """For each class number, the positions in `classes` that hold it, in order."""
    ends = np.bincount(classes, minlength=n_classes).cumsum()
    return np.split(np.argsort(classes, kind="stable"), ends[:-1])


def occurrences(*keys: np.ndarray) -> np.ndarray:
    """(n,) int64: for each row, how many rows agree with it in all of the (n,) `keys`."""
    joint = np.zeros(len(keys[0]), dtype=np.int64)
    for key in keys:
        distinct, numbers = np.unique(key, return_inverse=True)
        joint = np.unique(joint * len(distinct) + numbers, return_inverse=True)[1]
    return np.bincount(joint)[joint]


def spread_out(total: int, most: int) -> np.ndarray:
    """At most `most` evenly spaced positions below `total`."""
    return np.arange(0, total, max(1, -(-total // most)))


class Columns:
    """Base of dataclasses whose fields are tensors with one entry per row."""

    def tensors(self) -> dict[str, Tensor]:
        return {field.name: getattr(self, field.name) for field in fields(self)}  # type: ignore[arg-type]

    def __len__(self) -> int:
        return len(next(iter(self.tensors().values())))

    def __getitem__(self, index: Index | Tensor) -> Self:
        tensors = self.tensors().values()
        if isinstance(index, slice):
            return type(self)(*(tensor[index] for tensor in tensors))
        # `index_select` copies whole rows, several times faster than indexing does.
        chosen = to_tensor(index).to(next(iter(tensors)).device)
        chosen = chosen.nonzero()[:, 0] if chosen.dtype == torch.bool else chosen
        return type(self)(*(tensor.index_select(0, chosen) for tensor in tensors))

    def to(self, device: torch.device) -> Self:
        return type(self)(**{name: tensor.to(device) for name, tensor in self.tensors().items()})

    def inserting(self, at: int, more: Self) -> Self:
        return self.concat([self[:at], more, self[at:]])

    def updated(self, where: Tensor, new: Self) -> Self:
        """With the rows of `new`, in order, where (n,) bool says so."""
        places = where.nonzero()[:, 0]
        pairs = zip(self.tensors().values(), new.tensors().values(), strict=True)
        return type(self)(*(old.index_copy(0, places, part) for old, part in pairs))

    def put(self, index: Index, new: Self) -> None:
        """In place."""
        for old, part in zip(self.tensors().values(), new.tensors().values(), strict=True):
            if isinstance(index, slice):
                old[index] = part
            else:
                old.index_copy_(0, to_tensor(index).to(old.device), part)

    def compacted(self, kept: np.ndarray) -> Self:
        """The rows where (n,) bool says so. They move up in place, which spares a second table."""
        places = np.flatnonzero(kept)
        for start in range(len(places) if kept.all() else kept.argmin(), len(places), 4096):
            moving = places[start : start + 4096]
            self.put(slice(start, start + len(moving)), self[moving])
        return self[: len(places)]

    def replace(self, **changes: Tensor) -> Self:
        return replace(self, **changes)  # type: ignore[type-var]

    @classmethod
    def collect(cls, parts: Iterable[Self], total: int) -> Self:
        """`concat` for parts that are being computed; see `collect`."""
        return cls(*collect((part.tensors().values() for part in parts), total))

    @classmethod
    def in_order(cls, parts: Iterable[tuple[np.ndarray, Self]], total: int) -> Self:
        return cls(*in_order(((at, part.tensors().values()) for at, part in parts), total))

    @classmethod
    def concat(cls, parts: list[Self]) -> Self:
        names = parts[0].tensors()
        return cls(**{name: torch.cat([getattr(part, name) for part in parts]) for name in names})
