"""Random numbers that follow from a seed and a row's content, so that order changes nothing."""

from collections import Counter
from typing import Any

import numpy as np
import torch
from torch import Tensor
from xxhash import xxh3_64_intdigest

from cautious._base.inputs import row_hashes


def row_draws(rows: Any, seed: int, purpose: str) -> Tensor:
    """(n,) float64, uniform on (0, 1), and equal for equal rows. Each `purpose` has its own."""
    return _uniform(row_hashes(rows, _seed_for(purpose, seed)))


class TieBreaks:
    """The draws of one batch, which may come in parts. Each repeat of a row gets its own: with one
    between them, equal rows would pass or fail together, and could overspend a budget together.
    """

    def __init__(self, seed: int) -> None:
        self._seed = _seed_for("smoothing", seed)
        self._repeats: Counter[int] = Counter()

    def hashes(self, rows: Any) -> np.ndarray:
        return row_hashes(rows, self._seed)

    def draw(self, hashes: np.ndarray) -> Tensor:
        """(n,) float64, uniform on (0, 1), for the batch's next rows."""
        hashes = hashes.copy()
        for place, content in enumerate(hashes.tolist()):
            if repeat := self._repeats[content]:
                hashes[place] = xxh3_64_intdigest(repeat.to_bytes(8), content)
            self._repeats[content] += 1
        return _uniform(hashes)


def _seed_for(purpose: str, seed: int) -> int:
    return xxh3_64_intdigest(f"{purpose} {seed}".encode())


def _uniform(hashes: np.ndarray) -> Tensor:
    return torch.from_numpy(((hashes >> 12) + 0.5) / 2**52)
