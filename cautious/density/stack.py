"""Several tables of rows that are read as one, without the copy that joining them would take."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from cautious._base.arrays import by_class
from cautious._base.inputs import as_matrix, count_rows, some_rows
from cautious.density.rows import Decoded, Rows, Space


@dataclass(frozen=True, eq=False)
class Stack:
    blocks: tuple[Any, ...]  # Each is `Rows`, or features as they were given.
    encoding: Space | None = None  # Given features are encoded in it as they are read.

    @property
    def space(self) -> Space:
        assert self.encoding is not None
        return self.encoding

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __getitem__(self, places: np.ndarray) -> Rows:
        """places: (n,) int64. A run of `Rows` is not copied."""
        if len(parts := self.parts(places)) == 1:
            return self._rows(*parts[0][1:])
        joined = self.space.empty(len(places))
        for at, block, local in parts:
            joined.put(at, self._rows(block, local))
        return joined

    def features(self, places: np.ndarray) -> Any:
        """As they were given, if they all come from one such block."""
        parts = self.parts(places)
        if len(parts) == 1 and not isinstance(parts[0][1], Rows):
            return some_rows(*parts[0][1:])
        return Decoded(self.space, self[places])

    @cached_property
    def _starts(self) -> np.ndarray:
        return np.cumsum([0, *map(count_rows, self.blocks)])

    def parts(self, places: np.ndarray) -> list[tuple[np.ndarray, Any, np.ndarray]]:
        """For each block that has some: where they are in `places`, the block, and where in it."""
        starts = self._starts
        owners = by_class(np.searchsorted(starts, places, "right") - 1)
        parts = zip(owners, self.blocks, starts, strict=False)
        return [(at, block, places[at] - start) for at, block, start in parts if len(at)]

    def _rows(self, block: Any, places: np.ndarray) -> Rows:
        if isinstance(block, Rows):
            run = (np.diff(places) == 1).all()
            return block[slice(places[0], places[-1] + 1) if run else places]
        return self.space.encode(as_matrix(block), places)
