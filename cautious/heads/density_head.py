"""What the heads that learn from a density's rows have in common. Their classes can change."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np
from torch import Tensor

from cautious._base.arrays import Matrix, take
from cautious._base.sums import row_sums
from cautious.conformal.calibration import RowScores, Scored
from cautious.density.kde import KernelDensity
from cautious.heads.calibration_rows import CalibrationRows
from cautious.heads.head import Head

CONFORMITIES = ("fused", "contrast", "density")


class DensityHead(Head):
    """A row's score follows from its class's evidence and its `totals` over all classes."""

    density: KernelDensity

    def read(self, x: Matrix, block: slice) -> Tensor:
        return take(x, block, self.density.device)

    def batch_size(self, x: Any) -> int:
        return self.density.batch_size

    def probabilities(self, evidence: Tensor) -> Tensor:
        shares = (evidence - evidence.amax(1, keepdim=True)).nan_to_num_(0, neginf=-math.inf).exp_()
        return shares.div_(row_sums(shares)[:, None].clone())

    def honest_scores(
        self, x: Any, classes: np.ndarray, held: CalibrationRows | None = None
    ) -> RowScores:
        """With `held`, which has the rows themselves, `x` is not read."""
        return super().honest_scores(x, classes) if held is None else self.held_scores(held)

    def held_scores(self, held: CalibrationRows) -> RowScores:
        """Each row scored without its kin."""
        parts = (
            (index, RowScores.of(s, held.classes[index])) for index, s in self.held_batches(held)
        )
        return RowScores.in_order(parts, len(held))

    @abstractmethod
    def held_batches(self, held: CalibrationRows) -> Iterator[tuple[np.ndarray, Scored]]:
        """Some rows' numbers and their scores without their kin, until all have come."""

    @abstractmethod
    def rescored(self, rows: RowScores) -> RowScores:
        """With the scores that follow from the rows' own evidence and totals under this head."""

    @abstractmethod
    def one_class(self, held: CalibrationRows, number: int) -> tuple[Tensor, Tensor]:
        """The rows' evidence for a class, (n,), and their totals over that class alone."""

    @abstractmethod
    def added(self, totals: Tensor, more: Tensor) -> Tensor:
        """The totals over the classes of both."""

    @abstractmethod
    def subtracted(self, totals: Tensor, gone: Tensor) -> tuple[Tensor, Tensor]:
        """The totals without some classes, and (n,) bool: the rows that must be scored again."""

    def with_class(self, density: KernelDensity, number: int) -> Self:
        """For `density`, which is this head's with the new class `number`."""
        return replace(self, density=density)  # type: ignore[type-var]

    def only(self, kept: np.ndarray) -> Self | None:
        """With the classes where `kept`; None if the rest have left a trace in what it learned."""
        return replace(self, density=self.density.only(kept))  # type: ignore[type-var]
