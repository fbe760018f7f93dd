"""The fused head: the KDE times a Gaussian for each class, behind a gate for unfamiliar rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from cautious._base.arrays import in_order
from cautious._base.progress import progress
from cautious.conformal.calibration import RowScores, Scored, Units
from cautious.density.downdate import Downdate
from cautious.density.gaussian import Gaussians
from cautious.density.kde import KernelDensity
from cautious.heads import shortlists
from cautious.heads.blend import Blend, Measures
from cautious.heads.calibration_rows import CalibrationRows
from cautious.heads.density_head import DensityHead
from cautious.heads.gate import Gate, Totals
from cautious.kin.kin import Kin
from cautious.kin.splits import folds

_MANY_UNITS, _GATE_FOLDS = 500, 10

Parts = Iterator[tuple[np.ndarray, Tensor]]  # Some rows' numbers, and a value for each class.


@dataclass(frozen=True, eq=False)
class FusedHead(DensityHead):
    density: KernelDensity
    gaussians: Gaussians
    blend: Blend
    gate: Gate
    plan: shortlists.Plan | None = None  # For leave-out among these very classes; not saved.
    n_totals = len(Totals._fields)

    def score(self, batch: Tensor) -> Scored:
        rows = self.density.space.encode(batch)
        distances = self.gaussians.distances(rows).double()
        return self.scored(Measures(self.density.log_density(rows), distances, self._counts))

    def scored(self, measures: Measures) -> Scored:
        evidence = self.blend.evidence(measures)
        return self.gated(evidence, Totals.of(evidence, measures.log_density, measures.distances))

    def gated(self, evidence: Tensor, totals: Totals) -> Scored:
        familiarity = self.gate.familiarity(totals)
        scores = self.gate.scores(evidence, totals, familiarity)
        return Scored(evidence, scores, familiarity, torch.stack(totals, 1))

    def held_scores(self, held: CalibrationRows) -> RowScores:
        if not ((plan := self.plan) and shortlists.pays(self.density, held)):
            return super().held_scores(held)
        lists = shortlists.Shortlists.of(
            self._distances(held), held, self.density, self.blend, plan.length
        )
        return lists.scores(lists.measured(held, self.density), self.blend, self.gated, plan)

    def held_batches(self, held: CalibrationRows) -> Iterator[tuple[np.ndarray, Scored]]:
        return ((index, self.scored(measures)) for index, measures in self.held_measures(held))

    def held_measures(self, held: CalibrationRows) -> Iterator[tuple[np.ndarray, Measures]]:
        for index, distances in _rebatched(self._distances(held), self.density.batch_size):
            part = held[index]
            log_density = self.density.log_density(part.rows(self.density), part.without)
            yield index, refitted(log_density, distances, part, self.density)

    def rescored(self, rows: RowScores) -> RowScores:
        scored = self.gated(rows.own[:, None], Totals(*rows.totals.T.contiguous()))
        assert scored.familiarity is not None
        return rows.replace(scores=scored.scores[:, 0], familiarity=scored.familiarity)

    def regated(self, rows: RowScores, units: Units, kin: Kin) -> tuple["FusedHead", RowScores]:
        """With the gate that these training rows call for, and their scores. `kin` is among them.

        A gate from few rows fits them more snugly than it would new ones, so each is then scored
        under a gate that was made without it and its kin.
        """
        usable = units.pooled.to(rows.own.device) & rows.totals[:, :2].isfinite().all(1)

        def gated_by(chosen: Tensor) -> FusedHead:
            return replace(self, gate=Gate.fit(Totals(*rows.totals[chosen].T.contiguous())))

        head = gated_by(usable) if usable.any() else self
        scores = head.rescored(rows)
        if units.pool_weights().sum() < _MANY_UNITS:
            fold = torch.from_numpy(folds(kin, _GATE_FOLDS)).to(usable.device)
            for own in fold == fold.unique()[:, None]:
                if (usable & ~own).any():
                    scores = scores.updated(own, gated_by(usable & ~own).rescored(rows[own]))
        return head, scores

    def one_class(self, held: CalibrationRows, number: int) -> tuple[Tensor, Tensor]:
        downdate = held.downdate(self.density, self.gaussians.covariance.sample, number)
        distances = all_distances(downdate, self.gaussians, len(held))
        log_density = held.class_log_density(self.density, number)[:, None]
        scored = self.scored(refitted(log_density, distances, held, self.density, number))
        assert scored.totals is not None
        return scored.evidence[:, 0], scored.totals

    def added(self, totals: Tensor, more: Tensor) -> Tensor:
        return torch.stack(Totals(*totals.T).plus(Totals(*more.T)), 1)

    def subtracted(self, totals: Tensor, gone: Tensor) -> tuple[Tensor, Tensor]:
        left, stale = Totals(*totals.T).minus(Totals(*gone.T))
        return torch.stack(left, 1), stale

    def with_class(self, density: KernelDensity, number: int) -> "FusedHead":
        return FusedHead(density, self.gaussians.with_class(density, number), self.blend, self.gate)

    def only(self, kept: np.ndarray) -> "FusedHead | None":
        """A class that shaped the covariance cannot just go: were its rows added again later,
        they would count as left out while the covariance still knew them.
        """
        if (gaussians := self.gaussians.only(self.density, kept)) is None:
            return None
        return FusedHead(self.density.only(kept), gaussians, self.blend, self.gate)

    @cached_property
    def _counts(self) -> Tensor:
        return torch.from_numpy(self.density.counts).to(self.density.device, torch.float64)

    def _distances(self, held: CalibrationRows) -> Parts:
        downdate = held.downdate(self.density, self.gaussians.covariance.sample)
        with progress(len(held), "calibrating") as bar:
            for index, distances in downdate.distances(self.gaussians):
                yield index, distances
                bar.update(len(index))


def _rebatched(parts: Parts, size: int) -> Parts:
    """The same rows, `size` at a time, which is what the KDE is fastest at."""
    index, values = next(parts)
    for more in chain(parts, [None]):
        if more is not None:
            index, values = np.concatenate([index, more[0]]), torch.cat([values, more[1]])
        while len(index) >= (1 if more is None else size):
            yield index[:size], values[:size]
            index, values = index[size:], values[size:]


def all_distances(downdate: Downdate, gaussians: Gaussians, total: int) -> Tensor:
    """(n, n_classes), in the queries' order."""
    parts = ((index, [values]) for index, values in downdate.distances(gaussians))
    return in_order(parts, total)[0]


def refitted(
    log_density: Tensor,
    distances: Tensor,
    held: CalibrationRows,
    density: KernelDensity,
    only: int | None = None,
) -> Measures:
    """The measures of left-out rows, where each class is as large as a refit would find it."""
    columns = slice(None) if only is None else slice(only, only + 1)
    whole = log_density.new_tensor(density.counts[columns])
    counts = whole - log_density.new_tensor(held.skipped(density)[:, columns].toarray())
    return Measures(log_density + (whole / counts.clamp(min=1)).log_(), distances.double(), counts)
