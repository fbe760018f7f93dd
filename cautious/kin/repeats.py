"""Telling new inputs from repeats of earlier ones, such as a camera's frames of one scene."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cautious._base.inputs import as_matrix, row_hashes
from cautious._base.progress import blocks
from cautious.density.rows import project
from cautious.kin.kin import Kin

_EQUAL_MEMORY, _NEAR_MEMORY = 65_536, 512  # So many of a stream's latest inputs are remembered.
# Of an input's squared distance from the nearest class's mean, or of a training row's if that is
# less. The second is a sensor's noise, and holds for strange inputs: all noise looks alike.
_NEAR, _VERY_NEAR = 0.2, 0.005


class Repeats:
    """Of a stream."""

    def __init__(self, kin: Kin | None) -> None:
        """`kin` is among the training rows. Without it, equal inputs may be equal by chance."""
        self._kin, self._next = kin, 0
        self._equal: OrderedDict[int, None] = OrderedDict()
        if kin is not None and kin.whitening is not None:
            self._near = np.zeros((_NEAR_MEMORY, len(kin.whitening.axes)))
            self._norms, self._usual = np.full(_NEAR_MEMORY, np.inf), _usual(kin)

    def new(self, rows: Any, strange: np.ndarray) -> np.ndarray:
        """(n,) bool: those that repeat no recent input. strange: (n,) bool."""
        kin = self._kin
        if kin is None or kin.by_chance:
            return np.ones(len(strange), dtype=bool)
        new = np.array([self._is_new(content) for content in row_hashes(rows).tolist()])
        if kin.whitening is not None:
            points, scales = (part.numpy() for part in _placed(kin, rows, self._usual))
            reaches = scales * np.where(strange, _VERY_NEAR, _NEAR)
            for place in np.flatnonzero(new):
                new[place] = self._is_far(points[place], reaches[place])
        return new

    def _is_new(self, content: int) -> bool:
        known = content in self._equal
        self._equal[content] = None
        self._equal.move_to_end(content)
        if len(self._equal) > _EQUAL_MEMORY:
            self._equal.popitem(last=False)
        return not known

    def _is_far(self, point: np.ndarray, reach: float) -> bool:
        norm = np.square(point).sum()
        # `einsum` uses no BLAS, whose idle threads would spin against torch's.
        if (self._norms - 2 * np.einsum("ij,j", self._near, point)).min() + norm < reach:
            return False
        self._near[self._next], self._norms[self._next] = point, norm
        self._next = (self._next + 1) % _NEAR_MEMORY
        return True


def new_in_batch(
    kin: Kin | None, rows: Any, count: int, strange: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """As `Repeats.new`, for `count` rows. `strange` is asked only where it matters, by position."""
    if kin is None or kin.by_chance:
        return np.ones(count, dtype=bool)
    new = np.isin(np.arange(count), np.unique(row_hashes(rows), return_index=True)[1])
    if kin.whitening is None:
        return new
    points, scales = _placed(kin, rows, _usual(kin))
    gaps = np.empty(count)
    for block in blocks(count, 512):
        distances = torch.cdist(points[block], points[: block.stop])
        distances[:, block] += torch.full_like(distances[:, block], torch.inf).triu_()
        gaps[block] = (distances.amin(1).square() / scales[block]).numpy()
    new &= ~(gaps < _VERY_NEAR)
    if len(near := np.flatnonzero(new & (gaps < _NEAR))):
        new[near] = strange(near)
    return new


def _usual(kin: Kin) -> float:
    lengths = kin.rows.traits.lengths
    return (lengths.median().item() or lengths.mean().item()) ** 2


def _placed(kin: Kin, rows: Any, usual: float) -> tuple[Tensor, Tensor]:
    """Where the rows lie, (n, n_axes) float64, and the (n,) scales of their squared distances.
    Rows of an odd length all lie in one place, so their scale is NaN, and they are near nothing.
    """
    assert kin.space is not None and kin.whitening is not None  # noqa: PT018
    encoded = kin.space.encode(as_matrix(rows))
    points, odd = project(encoded, kin.whitening.axes).cpu(), kin.space.is_odd(encoded)
    nearest = [torch.cdist(part, kin.rows.means).amin(1) for part in points.split(512)]
    scales = torch.cat(nearest).square().clamp(max=usual)
    return points, scales.masked_fill_(torch.from_numpy(odd), torch.nan)
