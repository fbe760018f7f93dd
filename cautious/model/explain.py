"""Why a label is in a set: the nearest training rows that carry it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from cautious._base.arrays import Matrix
from cautious._base.errors import CautiousError
from cautious.density.kde import KernelDensity
from cautious.density.nearest import nearest


class Support(NamedTuple):
    row: int  # Its place among the rows given to `fit`; those of `add_class` follow.
    distance: float  # Euclidean, after any scaling to unit length.
    path: str | None


@dataclass(frozen=True, eq=False)
class Paths:
    """The training rows' image files, as one text, so that a model loads without parsing them."""

    text: Tensor  # uint8: UTF-8, with a NUL after each path

    @classmethod
    def of(cls, paths: Any) -> "Paths":
        text = "".join(f"{path}\0" for path in (() if paths is None else paths))
        return cls(torch.from_numpy(np.frombuffer(bytearray(text, "utf-8", "surrogatepass"), "u1")))

    def __getitem__(self, row: int) -> str | None:
        if row + 1 >= len(self._starts):
            return None
        text = self.text[self._starts[row] : self._starts[row + 1] - 1]
        return text.numpy().tobytes().decode("utf-8", "surrogatepass") or None

    def __iter__(self) -> Iterator[str]:
        return iter(self.text.numpy().tobytes().decode("utf-8", "surrogatepass").split("\0"))

    def extended(self, first: int, more: "Paths") -> "Paths":
        """With `more` from row `first` on."""
        known = min(first, len(self._starts) - 1)
        gap = self.text.new_zeros(first - known if len(more.text) else 0)
        return Paths(torch.cat([self.text[: self._starts[known]], gap, more.text]))

    @cached_property
    def _starts(self) -> np.ndarray:
        return np.concatenate([[0], np.flatnonzero(self.text.numpy() == 0) + 1])


def supports(
    density: KernelDensity,
    x: Matrix,
    wanted: np.ndarray,
    labels: np.ndarray,
    paths: Paths,
    count: int,
) -> list[dict[Any, list[Support]]]:
    """wanted: (n, n_classes) bool, the labels to explain for each row of `x`."""
    if not count >= 1:
        raise CautiousError(f"count is {count!r}; ask for at least one row.")
    queries, names = density.space.encode(x), labels.tolist()
    found: list[dict[Any, list[Support]]] = [{} for _ in range(len(x))]
    for number in np.flatnonzero(wanted.any(0)).tolist():
        asking, rows = np.flatnonzero(wanted[:, number]), density.rows[density.span(number)]
        distances, places = nearest(queries[asking], rows, min(count, len(rows)))
        ids = density.ids[density.starts[number] + places.cpu()].tolist()
        for at, theirs, lengths in zip(asking, ids, distances.sqrt().tolist(), strict=True):
            found[at][names[number]] = [
                Support(row, length, paths[row])
                for row, length in zip(theirs, lengths, strict=True)
            ]
    return found
