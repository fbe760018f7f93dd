"""The rows that a density is calibrated on: training rows left out in turn, or a holdout."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cautious._base.arrays import Matrix, by_class, collect
from cautious._base.errors import CautiousError
from cautious._base.progress import blocks
from cautious.density.copies import LeaveOut, copy_weights, occur_in
from cautious.density.kde import KernelDensity
from cautious.density.rows import Rows

_FLOOR_QUANTILE = 0.05
_FLOOR_ROWS = 2048


@dataclass(frozen=True)
class Members(LeaveOut):
    positions: Tensor  # (n,) int64: a training row's place in its class; 0 for a holdout


@dataclass(frozen=True, eq=False)
class Panel:
    """Either kind is scored without its group and its near-copies among the training rows."""

    members: Members
    holdout: Rows | None

    @classmethod
    def of_training(
        cls, density: KernelDensity, classes: np.ndarray, places: np.ndarray
    ) -> "Panel":
        """The training rows at `places` within `classes`, both (n,) int64."""
        index = density.starts[classes] + places
        radii = density.radii(density.rows[index], classes)
        numbers, positions = (torch.from_numpy(a).to(density.device) for a in (classes, places))
        return cls(Members(numbers, radii, density.groups[index], positions), None)

    @classmethod
    def of_holdout(
        cls, density: KernelDensity, rows: Rows, classes: np.ndarray, groups: np.ndarray
    ) -> "Panel":
        radii = density.radii(rows, classes)
        numbers, codes = (torch.from_numpy(a).to(density.device) for a in (classes, groups))
        if density.discrete:
            radii.fill_(-math.inf)
        return cls(Members(numbers, radii, codes, torch.zeros_like(numbers)), rows)

    def __len__(self) -> int:
        return len(self.members)

    def __getitem__(self, index: Tensor) -> "Panel":
        return Panel(self.members[index], None if self.holdout is None else self.holdout[index])

    def renumbered(self, numbers: np.ndarray) -> "Panel":
        """With class i now class `numbers[i]`."""
        classes = self.members.classes
        return Panel(
            self.members.replace(classes=classes.new_tensor(numbers)[classes]), self.holdout
        )

    def extended(self, other: "Panel") -> "Panel":
        holdouts = [rows for rows in (self.holdout, other.holdout) if rows is not None]
        members = Members.concat([self.members, other.members])
        return Panel(members, Rows.concat(holdouts) if holdouts else None)

    def rows(self, density: KernelDensity, index: slice | np.ndarray) -> Rows:
        if self.holdout is not None:
            return self.holdout[index]
        classes, places = self.members.classes[index], self.members.positions[index]
        return density.rows[density.starts[classes.numpy(force=True)] + places.numpy(force=True)]

    def log_densities(self, density: KernelDensity) -> Iterator[tuple[slice, Tensor]]:
        """Batches of (n, n_classes) float64."""
        for block in blocks(len(self), density.batch_size, "calibrating"):
            yield block, density.log_density(self.rows(density, block), self.members[block])

    def totals(self, density: KernelDensity) -> Tensor:
        """(n,) float64: log p̂(x)."""
        batches = ([batch.logsumexp(1)] for _, batch in self.log_densities(density))
        return collect(batches, len(self))[0]

    def weights(self, density: KernelDensity) -> Tensor:
        """(n,) float64: 1/m for a row that is one of m copies, or in a group of m, in its class."""
        members = self.members
        if density.discrete:
            members = members.replace(radii=torch.full_like(members.radii, -math.inf))
        weights = torch.ones_like(members.radii)
        for index in by_class(members.classes.numpy(force=True)):
            if len(index) > 1:
                weights[index] = copy_weights(self.rows(density, index), members[index])
        return weights

    def seen(self, density: KernelDensity, features: Matrix, classes: np.ndarray) -> np.ndarray:
        """(n,) bool: rows that their class was fitted or calibrated on. Class -1 is unknown."""
        seen = np.zeros(len(classes), dtype=bool)
        held = by_class(self.members.classes.numpy(force=True), len(density.counts))
        for number, index in enumerate(by_class(classes + 1)[1:]):
            known = density.class_rows(number)
            if self.holdout is not None and len(index):
                known = Rows.concat([known, self.holdout[held[number]]])
            for block in blocks(len(index), 8 * density.batch_size):
                queries = density.space.encode(features, index[block])
                seen[index[block]] = occur_in(queries, known).numpy(force=True)
        return seen


def log_floor(density: KernelDensity, seed: int) -> float:
    """log ε: the 5% quantile of the leave-one-out total density, over a sample of training rows."""
    index = np.sort(np.random.default_rng(seed).permutation(len(density.rows))[:_FLOOR_ROWS])
    classes = np.searchsorted(density.starts, index, side="right") - 1
    totals = Panel.of_training(density, classes, index - density.starts[classes]).totals(density)
    totals = totals[totals.isfinite()]
    if not len(totals):
        raise CautiousError(
            "the training rows are one sample, its copies or one group, so none is left to compare "
            "with. Add distinct rows or groups."
        )
    return totals.quantile(_FLOOR_QUANTILE).item()
