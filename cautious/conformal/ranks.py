"""The conformal rank: p-values and thresholds from sorted calibration scores."""

import math
from bisect import bisect_right
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cautious._base.arrays import to_numpy

_TICKS = 10**6  # Weights are summed in millionths, as whole numbers.


def p_value(at_most: Any, units: Any, ticks: int = 1) -> Any:
    """The p-value of a score with `at_most / ticks` of `units` calibration units at or below it.

    A unit is an independent row, or a group or a set of copies, whose weight of 1 is shared among
    its rows (Lee, Barber and Willett 2023). For integers or tensors. It is one division of exact
    integers, so it equals α exactly where the fractions are equal.
    """
    return (ticks + at_most) / (ticks * (units + 1))


def one_unit_less(p: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Exactly the p-values that one unit less at or below each score would give."""
    return p_value(np.rint(p * _TICKS * (units + 1)) - 2 * _TICKS, units, _TICKS)


@cache
def rank(alpha: float, units: int) -> int:
    """How many of the p-values that so many units can give are at most α: floor(α(n + 1))."""
    return bisect_right(range(units), alpha, key=lambda count: p_value(count, units))


@cache
def rows_needed(alpha: float) -> int:
    """The fewest calibration rows that give a finite threshold."""
    return 1 + bisect_right(range(1, 2**62), False, key=lambda rows: 1 / (rows + 1) <= alpha)


class Ranks:
    """Calibration scores, sorted within strata: the classes, or one stratum for all."""

    def __init__(
        self, scores: Tensor, weights: Tensor, strata: Tensor | None = None, n_strata: int = 1
    ) -> None:
        """scores, weights: (n,) float64, where m copies weigh 1/m each; strata: (n,) int64."""
        strata = torch.zeros_like(scores, dtype=torch.int64) if strata is None else strata
        order = scores.argsort()
        order = order[strata[order].argsort(stable=True)]
        self.scores = scores[order]
        numbers, shares = strata[order].numpy(force=True), weights[order].numpy(force=True)
        self.rows = np.bincount(numbers, minlength=n_strata)
        sums = np.bincount(numbers, shares, n_strata)
        self.units = sums.round().astype(np.int64).clip(np.minimum(self.rows, 1), self.rows)
        self.starts = self.rows.cumsum() - self.rows
        # For each score, the weight up to it in its stratum, whose weights sum to its units.
        reached = (shares * (self.units[numbers] / sums[numbers])).cumsum()
        reached -= np.concatenate([[0], reached])[self.starts][numbers]
        self._strata, self._reached = numbers, np.rint(reached * _TICKS).clip(1)
        self._weighted = bool((shares != 1).any())

    @property
    def floors(self) -> np.ndarray:
        """(n_strata,) float64: the p-value of a score below all others."""
        return p_value(0, self.units)

    @property
    def finite(self) -> np.ndarray:
        """(n_strata,) bool: those that have scores, and none of -∞."""
        padded = torch.cat([self.scores, self.scores.new_zeros(1)])
        return (self.rows > 0) & (padded[torch.from_numpy(self.starts)] > -math.inf).numpy(
            force=True
        )

    def thresholds(self, alphas: np.ndarray) -> Tensor:
        """(n_strata,) float64 for (n_strata,) α: -∞ for a stratum with too few rows.

        Counting the p-values that are at most α keeps a set equal to {y : p_y > α} whatever
        rounding α itself went through. With enough rows but too few units, no p-value is that
        small, and the lowest score serves.
        """
        passed = self._p_at_scores <= alphas[self._strata]
        places = (
            self.starts + 1 + np.bincount(self._strata, passed, len(self.rows)).astype(np.int64)
        )
        padded = torch.cat([self.scores.new_tensor([-math.inf]), self.scores])
        return padded[np.where(p_value(0, self.rows) <= alphas, places, 0)]

    def p_values(self, scores: Tensor, draws: Tensor | None = None) -> Tensor:
        """(n, n_columns) float64: each column against its stratum, or all against the only one.

        With `draws`, (n,) uniform, ties are broken at random: smoothed p-values are exactly
        uniform, and can fall below 1 / (units + 1).
        """
        units = torch.as_tensor(self.units, device=scores.device).double()
        ticks = _TICKS if self._weighted else 1
        p = p_value(self._weights(scores, "right"), units, ticks)
        if draws is None:
            return p
        below = self._weights(scores, "left").div_(ticks * (units + 1))
        return p.sub_(below).mul_(draws[:, None]).add_(below)

    def own_p(self, scores: np.ndarray, strata: np.ndarray) -> np.ndarray:
        """(n,) p-values, where each score is ranked in its own stratum."""
        ours = to_numpy(self.scores)
        values = np.unique(np.concatenate([ours, scores]), return_inverse=True)[1]
        keys = np.concatenate([self._strata, strata]) * len(values) + values
        counts = np.searchsorted(keys[: len(ours)], keys[len(ours) :], "right")
        return p_value(self._weight_table[0][counts + strata], self.units[strata], _TICKS)

    def steps(self, stratum: int) -> tuple[np.ndarray, np.ndarray, float]:
        """Its sorted scores, the p-value from each on, and that below them all."""
        own = slice(self.starts[stratum], self.starts[stratum] + self.rows[stratum])
        return to_numpy(self.scores[own]), self._p_at_scores[own], self.floors[stratum]

    @cached_property
    def _p_at_scores(self) -> np.ndarray:
        return p_value(self._reached, self.units[self._strata], _TICKS)

    def _weights(self, scores: Tensor, side: str) -> Tensor:
        """`_counts`, or with unequal weights those of the scores that it counts, in ticks."""
        counts = self._counts(scores, side)
        if not self._weighted:
            return counts
        table, firsts = (torch.from_numpy(part).to(scores.device) for part in self._weight_table)
        return table[counts.long().add_(firsts)]

    @cached_property
    def _weight_table(self) -> tuple[np.ndarray, np.ndarray]:
        """The weights reached, with a 0 at the start of each stratum, and where those are."""
        return np.insert(self._reached, self.starts, 0), self.starts + np.arange(len(self.rows))

    def _counts(self, scores: Tensor, side: str) -> Tensor:
        """How many calibration scores are below ("left") or at most ("right") each score."""
        if len(self.rows) == 1:
            table = self.scores.to(scores.device)
            return torch.searchsorted(table, scores.double().contiguous(), side=side).double()
        counts = torch.zeros(scores.shape[::-1], dtype=torch.float64, device=scores.device)
        for strata, table in self._tables:
            columns = scores.T[strata].double().contiguous()
            counts[strata] = torch.searchsorted(
                table.to(scores.device), columns, side=side
            ).double()
        return counts.T

    @cached_property
    def _tables(self) -> list[tuple[np.ndarray | slice, Tensor]]:
        """Strata of like size, and their scores side by side, padded with +∞."""
        tables: list[tuple[np.ndarray | slice, Tensor]] = []
        padded = torch.cat([self.scores, self.scores.new_tensor([math.inf])])
        sizes = np.log(np.maximum(self.rows, 1) / self.rows.max()) // -math.log(8)
        for size in np.unique(sizes):
            strata = np.flatnonzero(sizes == size)
            steps = np.arange(self.rows[strata].max(initial=1))
            inside = steps < self.rows[strata, None]
            table = padded[np.where(inside, self.starts[strata, None] + steps, len(self.scores))]
            tables.append((slice(None) if len(strata) == len(sizes) else strata, table))
        return tables
