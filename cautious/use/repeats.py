"""Telling a stream's new inputs from its repeats, such as a camera's frames of one scene."""

from collections import OrderedDict
from typing import Any

import numpy as np

from cautious._base.arrays import to_numpy
from cautious._base.inputs import as_matrix, row_hashes
from cautious.density.rows import project
from cautious.kin.kin import Kin

_EQUAL_MEMORY, _NEAR_MEMORY = 65_536, 512  # So many of the latest inputs are remembered.
# Of a training row's squared distance from its class's mean. The second is a sensor's noise.
_NEAR, _VERY_NEAR = 0.2, 0.005


class Repeats:
    def __init__(self, kin: Kin | None) -> None:
        """`kin` is among the training rows. Without it, equal inputs may be equal by chance."""
        self._kin, self._next = kin, 0
        self._equal: OrderedDict[int, None] = OrderedDict()
        if kin is not None and kin.whitening is not None:
            self._unit = kin.rows.traits.lengths.median().item()
            self._near = np.zeros((_NEAR_MEMORY, len(kin.whitening.axes)))
            self._norms = np.full(_NEAR_MEMORY, np.inf)

    def new(self, rows: Any, strange: np.ndarray) -> np.ndarray:
        """(n,) bool: those that repeat no recent input. `strange` ones, (n,) bool, must be nearer
        to repeat one: to a model, all noise looks alike.
        """
        kin = self._kin
        if kin is None or kin.by_chance:
            return np.ones(len(strange), dtype=bool)
        new = np.array([self._is_new(content) for content in row_hashes(rows).tolist()])
        if kin.whitening is not None and kin.space is not None:
            encoded = kin.space.encode(as_matrix(rows))
            points = to_numpy(project(encoded, kin.whitening.axes)) / (self._unit or 1)
            for place in np.flatnonzero(new):
                new[place] = self._is_far(points[place], _VERY_NEAR if strange[place] else _NEAR)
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
