"""The conformal rank: p-values and thresholds from sorted calibration scores."""

import math
from bisect import bisect_right
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor


def p_value(at_most: Any, rows: Any, units: Any) -> Any:
    """The p-value of a score with `at_most` of `rows` calibration scores at or below it.

    `units` is how many of the rows are independent; if all are, this is (at_most + 1) / (rows + 1).
    With copies it is the hierarchical p-value of Lee, Barber and Willett (2023) for equal groups.
    For integers or tensors. It is one division of exact integers, so it equals α exactly
    where the fractions are equal.
    """
    return (rows + at_most * units) / (rows * (units + 1))


@cache
def rank(alpha: float, rows: int, units: int) -> int:
    """Which smallest score is the threshold: floor(α(n + 1)) for independent rows, 0 for none.

    Counting the p-values that are at most α keeps a set equal to {y : p_y > α} whatever rounding
    α itself went through.
    """
    if rows < rows_needed(alpha):
        return 0
    return max(1, bisect_right(range(rows), alpha, key=lambda count: p_value(count, rows, units)))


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
        scores, order = scores.sort()
        self.scores = scores[strata[order].argsort(stable=True)]
        numbers = strata.numpy(force=True)
        self.rows = np.bincount(numbers, minlength=n_strata)
        units = np.bincount(numbers, weights.numpy(force=True), n_strata).round()
        self.units = units.astype(np.int64).clip(np.minimum(self.rows, 1), self.rows)
        self.starts = self.rows.cumsum() - self.rows

    def thresholds(self, alphas: np.ndarray) -> Tensor:
        """(n_strata,) float64 for (n_strata,) α: -∞ for a stratum with too few rows."""
        cases = zip(alphas.tolist(), self.rows.tolist(), self.units.tolist(), strict=True)
        ranks = np.array([rank(*case) for case in cases])
        padded = torch.cat([self.scores.new_tensor([-math.inf]), self.scores])
        return padded[np.where(ranks > 0, self.starts + ranks, 0)]

    def p_values(self, scores: Tensor, draws: Tensor | None = None) -> Tensor:
        """(n, n_columns) float64: each column against its stratum, or all against the only one.

        With `draws`, (n,) uniform, ties are broken at random: smoothed p-values are exactly
        uniform, and can fall below 1 / (rows + 1).
        """
        sizes = np.maximum(self.rows, 1), self.units
        rows, units = (torch.as_tensor(size, device=scores.device).double() for size in sizes)
        at_most = self._counts(scores, "right")
        p = p_value(at_most, rows, units)
        if draws is not None:
            below = self._counts(scores, "left").mul_(units / (rows * (units + 1)))
            return p.sub_(below).mul_(draws[:, None]).add_(below)
        if (self.units < self.rows).any():  # As `rank`, which never gives up the lowest score.
            p = torch.where((at_most == 0) & (units > 0), 1 / (rows + 1), p)
        return p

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
            steps = np.arange(max(1, self.rows[strata].max()))
            inside = steps < self.rows[strata, None]
            table = padded[np.where(inside, self.starts[strata, None] + steps, len(self.scores))]
            tables.append((slice(None) if len(strata) == len(sizes) else strata, table))
        return tables
