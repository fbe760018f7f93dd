"""The rows that a head is calibrated on: training rows left out in turn, or others."""

import math
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from cautious._base.arrays import Index
from cautious._base.errors import CautiousError
from cautious.density.kde import KernelDensity
from cautious.density.leave_out import LeaveOut
from cautious.density.rows import Rows
from cautious.density.stack import Stack
from cautious.kin.kin import Kin
from cautious.kin.links import leave_out
from cautious.kin.sketches import Traits

TUNING_ROWS = 2048


@dataclass(frozen=True, eq=False)
class CalibrationRows:
    table: Stack  # It begins with the density's rows, if there is a density.
    places: np.ndarray  # (n,) int64 in `table`
    classes: np.ndarray  # (n,) int64
    without: LeaveOut | None = None  # Each one's kin among the density's rows, if it may have any.

    @classmethod
    def of_training(cls, density: KernelDensity, kin: Kin, places: np.ndarray) -> "CalibrationRows":
        """`kin` is among the density's rows."""
        table = Stack((density.rows,), density.space)
        return cls(table, places, density.classes[places], leave_out(kin, kin[places], places))

    @classmethod
    def sample(cls, density: KernelDensity, kin: Kin, size: int, seed: int) -> "CalibrationRows":
        """About so many training rows to tune on, with each class at its share."""
        rate, none = size / len(density.rows), np.zeros_like(density.counts)
        return cls.of_training(density, kin, nested_sample(density.counts, rate, none, seed)[0])

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, index: Index) -> "CalibrationRows":
        without = None if self.without is None else self.without[index]
        return CalibrationRows(self.table, self.places[index], self.classes[index], without)

    @property
    def rows(self) -> Rows:
        return self.table[self.places]

    @property
    def left_out(self) -> LeaveOut:
        assert self.without is not None
        return self.without

    def kin_among(self, kin: Kin, groups: np.ndarray, new: np.ndarray) -> Kin:
        """As `Kin.among`, where `kin` is among the density's rows."""
        if (own := self.places < len(kin)).all():
            return kin[self.places]
        others = kin.among(None, self.classes[~own], groups[~own], self[~own].rows, new[~own])
        traits = Traits.concat([others.rows.traits, kin.rows.traits[self.places[own]]])
        return (kin if own.any() else others).holding(traits[own.argsort(kind="stable").argsort()])

    def log_density(self, density: KernelDensity, only: int | None = None) -> Tensor:
        """(n, n_classes) float64, or (n, 1) under `only` one class."""
        if only is None:
            return density.log_density(self.rows, self.without)
        return density.alone(only).log_density(self.rows, self.left_out.of_rows(density.span(only)))


def nested_sample(
    counts: np.ndarray, rate: float, fewest: np.ndarray, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """From rows that are sorted into classes of `counts`: (n,) positions, at least `fewest` of each
    class, and (n,) bool, those that make up this share of every class.
    """
    rng, positions, shares = np.random.default_rng(seed), [], []
    for start, count, least in zip(counts.cumsum() - counts, counts, fewest, strict=True):
        shares.append(math.floor(count * rate + rng.random()))
        positions.append(start + rng.permutation(count)[: max(least, shares[-1])])
    sizes = np.array([len(chosen) for chosen in positions])
    places = np.arange(sizes.sum()) - np.repeat(sizes.cumsum() - sizes, sizes)
    return np.concatenate(positions), places < np.repeat(shares, sizes)


def check_compared(log_densities: Tensor) -> None:
    """For (n,) training rows, each scored without its kin."""
    if not log_densities.isfinite().any():
        raise CautiousError(
            "the training rows are one sample, its copies or one group, so none is left to compare "
            "with. Add distinct rows or groups."
        )
