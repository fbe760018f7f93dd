"""What the heads that learn from a density's rows have in common. Their classes can change."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from cautious._base.arrays import Matrix, in_order, take
from cautious._base.sums import masked, row_sums
from cautious.conformal.calibration import RowScores, Scored, Units
from cautious.conformal.scores import log_add, top_two
from cautious.density.kde import KernelDensity
from cautious.density.rows import Rows
from cautious.heads.blend import Measures
from cautious.heads.calibration_rows import CalibrationRows, check_compared
from cautious.heads.gate import Totals
from cautious.heads.head import Head
from cautious.kin.kin import Kin
from cautious.kin.splits import folds

_GATE_FOLDS = 10
_SLACK = 1e-3  # In nats, for scores that were made on another device.

Measured = Iterator[tuple[np.ndarray, Measures]]  # Some rows' numbers, and their measures.


@dataclass(frozen=True, eq=False)
class DensityHead(Head):
    """A row's score follows from its class's evidence and its `Totals` over all classes.

    A minor class is judged against those totals, but is not in them. So it moves no other score.
    """

    density: KernelDensity
    n_totals = len(Totals._fields)
    snug_units: ClassVar[int] = 0  # A gate from fewer is too snug a fit for its own rows.

    @abstractmethod
    def measures(self, rows: Rows) -> Measures: ...

    @abstractmethod
    def held_measures(self, held: CalibrationRows, only: int | None = None) -> Measured:
        """Without each row's kin, under all classes or `only` one."""

    @abstractmethod
    def evidence(self, measures: Measures) -> Tensor: ...

    @abstractmethod
    def judged(self, evidence: Tensor, log_sums: Tensor, totals: Totals) -> tuple[Tensor, Tensor]:
        """The scores, and the familiarity. `log_sums` is what each evidence is a share of."""

    @abstractmethod
    def with_gate(self, totals: Totals, odd: Tensor) -> Self:
        """For training rows' `totals`. The `odd` ones are strays, or of minor classes."""

    def read(self, x: Matrix, block: slice) -> Tensor:
        return take(x, block, self.density.device)

    def batch_size(self, x: Any) -> int:
        return self.density.batch_size

    def probabilities(self, evidence: Tensor) -> Tensor:
        shares = (evidence - evidence.amax(1, keepdim=True)).nan_to_num_(0, neginf=-math.inf).exp_()
        return shares.div_(row_sums(shares)[:, None].clone())

    def score(self, batch: Tensor) -> Scored:
        return self.scored(self.measures(self.density.space.encode(batch)))

    def held_batches(self, held: CalibrationRows, x: Any) -> Iterator[tuple[np.ndarray, Scored]]:
        return ((index, self.scored(measures)) for index, measures in self.held_measures(held))

    def scored(self, measures: Measures) -> Scored:
        evidence, minor = self.evidence(measures), self.density.minor_mask
        return self.gated(evidence, Totals.of(evidence, measures, minor), minor)

    def gated(self, evidence: Tensor, totals: Totals, minor: Tensor | None) -> Scored:
        """minor: bool, which broadcasts to the evidence. Such a class is at most the runner-up."""
        ranked, log_sums = evidence, totals.log_sum[:, None]
        if minor is not None:
            second = top_two(masked(evidence, minor))[2]
            ranked = torch.where(minor, evidence.minimum(second[:, None]), evidence)
            log_sums = torch.where(minor, log_add(evidence, log_sums), log_sums)
        scores, familiarity = self.judged(evidence, log_sums, totals)
        return Scored(ranked, scores, familiarity, torch.stack(totals, 1), evidence)

    def rescored(self, rows: RowScores) -> RowScores:
        """With the scores that follow from the rows' own evidence and totals under this head."""
        minor = self.density.minor_mask
        own = None if minor is None else minor[rows.classes, None]
        scored = self.gated(rows.own[:, None], Totals.among(rows), own)
        assert scored.familiarity is not None
        return rows.replace(scores=scored.scores[:, 0], familiarity=scored.familiarity)

    def regated(self, rows: RowScores, units: Units, kin: Kin) -> tuple[Self, RowScores]:
        """With the gate that these training rows call for, and their scores. `kin` is theirs.

        A gate from few rows fits them more snugly than it would new ones, so each is then scored
        under a gate that was made without it and its kin.
        """
        usable, stray = units.pooled.to(rows.own.device), units.stray.to(rows.own.device)
        check_compared(rows.top)
        head = self.gated_by(rows[usable], stray[usable])
        scores = head.rescored(rows)
        if units.pool_weights().sum() < self.snug_units:
            fold = torch.from_numpy(folds(kin, _GATE_FOLDS)).to(usable.device)
            for own in fold == fold.unique()[:, None]:
                other = head.gated_by(rows[usable & ~own], stray[usable & ~own])
                scores = scores.updated(own, other.rescored(rows[own]))
        return head, scores

    def gated_by(self, rows: RowScores, stray: Tensor) -> Self:
        """With a gate from those of the training `rows` that had others to be compared with."""
        odd = stray | torch.from_numpy(self.density.minor).to(stray)[rows.classes]
        usable = rows.totals[:, :2].isfinite().all(1)
        return self.with_gate(Totals.among(rows[usable]), odd[usable]) if usable.any() else self

    def with_class(self, density: KernelDensity, number: int) -> Self:
        """For `density`, which is this head's with the new class `number`."""
        return replace(self, density=density)

    def only(self, kept: np.ndarray) -> Self:
        """With the classes where `kept`. It must be fitted again if it `is_shaped_by` the rest."""
        return replace(self, density=self.density.only(kept))

    def is_shaped_by(self, classes: np.ndarray) -> bool:
        """Whether these classes, (n_classes,) bool, have left a trace in what it learned."""
        return False

    def gaining(self, rows: RowScores, held: CalibrationRows, number: int) -> RowScores:
        """For `rows` that were scored before the class `number` came. `rescored` completes them."""
        new, totals = self._one_class(held, number)
        return rows.replace(
            classes=rows.classes + (rows.classes >= number),
            best=torch.where(new > rows.top, number, rows.best + (rows.best >= number)),
            top=rows.top.maximum(new),
            second=rows.second.maximum(rows.top.minimum(new)),
            totals=torch.stack(Totals.among(rows).plus(totals), 1),
        )

    def losing(
        self, rows: RowScores, held: CalibrationRows, number: int
    ) -> tuple[RowScores, np.ndarray]:
        """As `gaining`, for a class that goes. Also (n,) bool: the rows to which it mattered so
        much that they must be scored again.
        """
        gone, totals = self._one_class(held, number)
        totals, stale = Totals.among(rows).minus(totals)
        classes, best = (old - (old > number).long() for old in (rows.classes, rows.best))
        rows = rows.replace(classes=classes, best=best, totals=torch.stack(totals, 1))
        return rows, (stale | (gone >= rows.second - _SLACK)).numpy(force=True)

    def _one_class(self, held: CalibrationRows, number: int) -> tuple[Tensor, Totals]:
        """What the class brings to the rows' best guesses, (n,), and to their totals."""
        minor = torch.tensor(self.density.minor[[number]], device=self.density.device)
        measures = Measures(*in_order(self.held_measures(held, number), len(held)))
        totals = Totals.of(self.evidence(measures), measures, minor)
        return totals.log_sum, totals
