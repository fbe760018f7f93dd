"""The fused head: the KDE times a Gaussian for each class, behind a gate for unfamiliar rows."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from cautious._base.arrays import collect, in_order, rebatched
from cautious._base.progress import blocks, progress
from cautious._base.tensor_file import Contents, Tensors, expect
from cautious.conformal.calibration import RowScores
from cautious.density.covariance import Scatter
from cautious.density.downdate import Downdate
from cautious.density.gaussian import Gaussians
from cautious.density.kde import KernelDensity
from cautious.density.rows import Rows
from cautious.heads import shortlists
from cautious.heads.blend import Blend, Measures
from cautious.heads.calibration_rows import TUNING_ROWS, CalibrationRows, check_compared
from cautious.heads.density_head import DensityHead, Measured
from cautious.heads.gate import Gate, Scale, Totals
from cautious.kin.kin import Kin

_TUNING_VALUES, _FEWEST_ROWS = 1 << 23, 512  # In rows times classes; but at least so many rows.
# Shrinkages, tried outwards from 1. A table's small columns can matter, so it may go lower.
_LOWER, _LOWER_FOR_TABLES, _HIGHER = (0.3,), (0.3, 0.1, 0.01, 0.001, 0.0001), (3.0, 10.0)
_TOLERANCE = 0.002  # Nats of cross-entropy that count as a tie.


@dataclass(frozen=True, eq=False)
class FusedHead(DensityHead):
    gaussians: Gaussians
    blend: Blend
    gate: Gate
    plan: shortlists.Plan | None = None  # For leave-out among these very classes; not saved.
    key, snug_units = "fused", 500

    @classmethod
    def fit(
        cls, density: KernelDensity, kin: Kin, seed: int, quick: bool = False
    ) -> tuple[Self, CalibrationRows, Measures]:
        """On a sample of training rows that are left out in turn, which is returned with its
        measures. If `quick`, embeddings keep the first shrinkage.
        """
        size = min(TUNING_ROWS, max(_FEWEST_ROWS, _TUNING_VALUES // len(density.counts)))
        held, scatter = CalibrationRows.sample(density, kin, size, seed), Scatter.of(density, seed)
        parts = ([held[at].log_density(density)] for at in blocks(len(held), density.batch_size))
        (log_density,) = collect(parts, len(held))
        check_compared(log_density.amax(1))
        measures = _refitted(log_density, log_density, held, density)
        _ = density.means  # Every trial needs them all, and the downdate some.
        downdate = Downdate(density, scatter.sample, held.table, held.places, held.left_out)

        def trial(shrinkage: float) -> tuple[float, Gaussians, Blend, Measures]:
            gaussians = Gaussians.of(density, scatter.covariance(shrinkage))
            parts = ((index, [values]) for index, values in downdate.distances(gaussians))
            tried = measures._replace(distances=in_order(parts, len(held))[0].double())
            blend, loss = Blend.fit(tried.without(density.minor_mask), held.classes)
            return loss, gaussians, blend, tried

        best = first = trial(1.0)
        tie = max(_TOLERANCE, 2 / len(held))  # Few rows would favour some choice by chance.
        table = density.space.wide and not density.space.normalize
        for way in (_LOWER_FOR_TABLES if table else _LOWER, _HIGHER):
            for shrinkage in (
                way if best is first and first[0] > tie and (table or not quick) else ()
            ):
                if (other := trial(shrinkage))[0] < best[0] - tie:
                    best = other
                elif not table:
                    break
        _, gaussians, blend, measures = best
        totals = Totals.of(blend.evidence(measures), measures, density.minor_mask)
        head = cls(density, gaussians, blend, Gate.fit(totals, totals.log_sum.isinf()))
        plan = shortlists.shortest(head, blend, measures, held.classes)
        return replace(head, plan=plan), held, measures

    def measures(self, rows: Rows) -> Measures:
        distances = self.gaussians.distances(rows).double()
        return Measures(self.density.log_density(rows), distances, self._counts)

    def held_measures(self, held: CalibrationRows, only: int | None = None) -> Measured:
        size = self.density.batch_size_for(only)
        for index, distances in rebatched(self._distances(held, only), size):
            log_density = (part := held[index]).log_density(self.density, only)
            yield index, _refitted(log_density, distances, part, self.density, only)

    def held_scores(self, held: CalibrationRows, x: Any = None) -> RowScores:
        plan = self.plan if (pays := shortlists.pays(self.density, held)) else None
        if pays and shortlists.is_holdout(self.density, held):  # It may be unlike the others.
            sample = held[np.random.default_rng(0).permutation(len(held))[:_FEWEST_ROWS]]
            measures = Measures(*in_order(self.held_measures(sample), len(sample)))
            plan = shortlists.shortest(self, self.blend, measures, sample.classes)
        if plan is None:
            return super().held_scores(held)
        return shortlists.scores(self, self.blend, plan, held, self._distances(held))

    def evidence(self, measures: Measures) -> Tensor:
        return self.blend.evidence(measures)

    def judged(self, evidence: Tensor, log_sums: Tensor, totals: Totals) -> tuple[Tensor, Tensor]:
        familiarity = self.gate.familiarity(totals)
        return self.gate.scores(evidence - log_sums, familiarity), familiarity

    def with_gate(self, totals: Totals, odd: Tensor) -> Self:
        gate = Gate.fit(totals, odd)
        return replace(self, gate=gate if len(self.density.counts) > 1 else gate.for_one_class())

    def with_class(self, density: KernelDensity, number: int) -> Self:
        gaussians = self.gaussians.with_class(density, number)
        return replace(self, density=density, gaussians=gaussians, plan=None)

    def only(self, kept: np.ndarray) -> Self:
        gaussians = self.gaussians.only(self.density, kept)
        return replace(self, density=self.density.only(kept), gaussians=gaussians, plan=None)

    def is_shaped_by(self, classes: np.ndarray) -> bool:
        """Were such a class's rows added again later, they would count as left out while the
        covariance still knew them.
        """
        return bool(classes[self.density.classes[self.gaussians.covariance.sample]].any())

    def pack(self, tensors: Tensors) -> Contents:
        *scales, (first, second) = vars(self.gate).values()
        tensors["fused.scales"] = torch.tensor(scales, dtype=torch.float64)
        levels = {"first_level": first, "second_level": second}
        return asdict(self.blend) | self.gaussians.pack("fused", tensors) | levels

    @classmethod
    def unpack(cls, contents: Contents, tensors: Tensors, density: Any) -> Self:
        numbers = {name: float(value) for name, value in contents[cls.key].items()}
        blend = Blend(numbers["kde"], numbers["distance"], numbers["spread"])
        scales = tensors["fused.scales"]
        sound = all(map(math.isfinite, numbers.values())) and min(blend.kde, blend.distance) > 0
        expect(sound and (scales[:, 0].isfinite() & (scales[:, 1] > 0)).all(), "its gate is off")
        one, two, three, four = map(Scale._make, scales.tolist())
        gate = Gate(one, two, three, four, (numbers["first_level"], numbers["second_level"]))
        return cls(density, Gaussians.unpack("fused", numbers, tensors, density), blend, gate)

    @cached_property
    def _counts(self) -> Tensor:
        return torch.from_numpy(self.density.counts).to(self.density.device, torch.float64)

    def _distances(
        self, held: CalibrationRows, only: int | None = None
    ) -> Iterator[tuple[np.ndarray, Tensor]]:
        sample = self.gaussians.covariance.sample
        downdate = Downdate(self.density, sample, held.table, held.places, held.left_out, only)
        with progress(len(held), "calibrating") as bar:
            for index, distances in downdate.distances(self.gaussians):
                yield index, distances
                bar.update(len(index))


def _refitted(
    log_density: Tensor,
    distances: Tensor,
    held: CalibrationRows,
    density: KernelDensity,
    only: int | None = None,
) -> Measures:
    """The measures of left-out rows, where each class is as large as a refit would find it."""
    columns = slice(None) if only is None else slice(only, only + 1)
    skipped = held.left_out.counts(density.classes, len(density.counts))[:, columns]
    whole = log_density.new_tensor(density.counts[columns])
    counts = whole - log_density.new_tensor(skipped.toarray())
    return Measures(log_density + (whole / counts.clamp(min=1)).log_(), distances.double(), counts)
