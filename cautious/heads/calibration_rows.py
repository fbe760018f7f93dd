"""The rows that a density is calibrated on: training rows left out in turn, or a holdout."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from cautious._base.arrays import Index, Matrix, by_class, collect
from cautious._base.errors import CautiousError
from cautious._base.progress import blocks
from cautious._base.sums import row_log_sums
from cautious.density.downdate import Downdate
from cautious.density.kde import KernelDensity
from cautious.density.leave_out import LeaveOut
from cautious.density.rows import Rows
from cautious.kin.kin import Kin
from cautious.kin.links import leave_out
from cautious.kin.seen import occur_in
from cautious.kin.sketches import Traits

FLOOR_ROWS = 2048
_FLOOR_QUANTILE = 0.05


@dataclass(frozen=True, eq=False)
class CalibrationRows:
    """Either kind is scored without its kin among the training rows."""

    traits: Traits
    source: Rows | np.ndarray  # A holdout, or (n,) int64 positions among the density's rows.
    without: LeaveOut | None  # None if there is nothing to leave out.

    @classmethod
    def of_training(cls, kin: Kin, positions: np.ndarray) -> "CalibrationRows":
        """`kin` is among the density's rows."""
        queries = kin[positions]
        return cls(queries.rows.traits, positions, leave_out(kin, queries, positions))

    def __len__(self) -> int:
        return len(self.traits)

    def __getitem__(self, index: Index) -> "CalibrationRows":
        without = None if self.without is None else self.without[index]
        return CalibrationRows(self.traits[index], self.source[index], without)

    @property
    def classes(self) -> np.ndarray:
        return self.traits.classes.numpy()

    @property
    def left_out(self) -> LeaveOut:
        """`without`, which only the rows of a wrapped classifier's holdout lack."""
        assert self.without is not None
        return self.without

    @property
    def holdout(self) -> Rows | None:
        return self.source if isinstance(self.source, Rows) else None

    def rows(self, density: KernelDensity, index: Index = slice(None)) -> Rows:
        source = self.source[index]
        return source if isinstance(source, Rows) else density.rows[source]

    def log_densities(self, density: KernelDensity) -> Iterator[tuple[slice, Tensor]]:
        """Batches of (n, n_classes) float64."""
        for block in blocks(len(self), density.batch_size, "calibrating"):
            without = None if self.without is None else self.without[block]
            yield block, density.log_density(self.rows(density, block), without)

    def class_log_density(self, density: KernelDensity, number: int) -> Tensor:
        """(n,) float64 under the class `number` alone."""
        one_class, without = density.alone(number), self.left_out.of_rows(density.span(number))
        batches = (
            [one_class.log_density(self.rows(density, block), without[block])[:, 0]]
            for block in blocks(len(self), 4 * one_class.batch_size, "rescoring")
        )
        return collect(batches, len(self))[0]

    def downdate(
        self, density: KernelDensity, sample: np.ndarray, only: int | None = None
    ) -> Downdate:
        return Downdate(density, sample, self.source, self.left_out, only)

    def skipped(self, density: KernelDensity) -> csr_array:
        """(n, n_classes): how many rows of each class a row is scored without."""
        return self.left_out.counts(density.classes, len(density.counts))

    def log_totals(self, density: KernelDensity) -> Tensor:
        """(n,) float64: log p̂(x)."""
        batches = ([row_log_sums(batch)] for _, batch in self.log_densities(density))
        return collect(batches, len(self))[0]

    def seen(self, density: KernelDensity, x: Matrix, classes: np.ndarray) -> np.ndarray:
        """(n,) bool: rows that their class was fitted or calibrated on. Class -1 is unknown."""
        seen = np.zeros(len(classes), dtype=bool)
        held = by_class(self.classes, len(density.counts))
        for number, index in enumerate(by_class(classes + 1)[1:]):
            known = density.rows[density.span(number)]
            if self.holdout is not None and len(index):
                known = Rows.concat([known, self.holdout[held[number]]])
            for block in blocks(len(index), 8 * density.batch_size):
                queries = density.space.encode(x, index[block])
                found = occur_in(queries, known, density.space.normalize)
                seen[index[block]] = found.numpy(force=True)
        return seen


def nested_sample(
    counts: np.ndarray, rates: list[float], fewest: np.ndarray, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """From rows that are sorted into classes of `counts`: (n,) positions, at least `fewest` of each
    class, and (n_rates, n) bool, those that make up each of these shares of every class.

    A higher rate or minimum only adds rows.
    """
    rng, positions, shares = np.random.default_rng(seed), [], []
    for start, count, least in zip(counts.cumsum() - counts, counts, fewest, strict=True):
        rounding = rng.random()
        shares.append([math.floor(count * rate + rounding) for rate in rates])
        positions.append(start + rng.permutation(count)[: max(least, *shares[-1])])
    sizes = np.array([len(chosen) for chosen in positions])
    places = np.arange(sizes.sum()) - np.repeat(sizes.cumsum() - sizes, sizes)
    return np.concatenate(positions), places < np.repeat(shares, sizes, axis=0).T


def training_sample(density: KernelDensity, kin: Kin, size: int, seed: int) -> CalibrationRows:
    """About so many of the density's rows, with each class at its share."""
    rate, none = size / len(density.rows), np.zeros_like(density.counts)
    return CalibrationRows.of_training(kin, nested_sample(density.counts, [rate], none, seed)[0])


def measure_floor(density: KernelDensity, kin: Kin, seed: int) -> float:
    """log ε, from a sample of the training rows."""
    return floor_of(training_sample(density, kin, FLOOR_ROWS, seed).log_totals(density))


def floor_of(log_totals: Tensor) -> float:
    """log ε: the 5% quantile of training rows' total densities, each without its kin."""
    check_compared(log_totals)
    return torch.quantile(log_totals[log_totals.isfinite()], _FLOOR_QUANTILE).item()


def check_compared(log_densities: Tensor) -> None:
    """For (n,) training rows, each scored without its kin."""
    if not log_densities.isfinite().any():
        raise CautiousError(
            "the training rows are one sample, its copies or one group, so none is left to compare "
            "with. Add distinct rows or groups."
        )
