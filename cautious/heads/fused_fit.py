"""Fitting the fused head, on a sample of the training rows that are each left out in turn."""

from dataclasses import replace

import torch

from cautious._base.arrays import collect
from cautious.conformal.calibration import RowScores
from cautious.density.covariance import Scatter
from cautious.density.gaussian import Gaussians
from cautious.density.kde import KernelDensity
from cautious.heads import shortlists
from cautious.heads.blend import Blend, Measures
from cautious.heads.calibration_rows import (
    FLOOR_ROWS,
    CalibrationRows,
    check_compared,
    training_sample,
)
from cautious.heads.fused import FusedHead, all_distances, refitted
from cautious.heads.gate import Gate, Totals
from cautious.kin.kin import Kin

_TUNING_VALUES, _FEWEST_ROWS = 1 << 23, 512  # In rows times classes; but at least so many rows.
# Shrinkages, tried outwards from 1. A table's small columns can matter, so it may go lower.
_LOWER, _LOWER_FOR_TABLES, _HIGHER = (0.3,), (0.3, 0.1, 0.01, 0.001, 0.0001), (3.0, 10.0)
_TOLERANCE = 0.002  # Nats of cross-entropy that count as a tie.


def fit_fused(density: KernelDensity, kin: Kin, seed: int) -> FusedHead:
    """`kin` is among the density's rows."""
    return fit_measured(density, kin, seed)[0]


def fit_measured(
    density: KernelDensity, kin: Kin, seed: int, quick: bool = False
) -> tuple[FusedHead, CalibrationRows, Measures]:
    """Also the sample that it was fitted on. If `quick`, embeddings keep the first shrinkage."""
    size = min(FLOOR_ROWS, max(_FEWEST_ROWS, _TUNING_VALUES // len(density.counts)))
    held, scatter = training_sample(density, kin, size, seed), Scatter.of(density, seed)
    classes = held.traits.classes.to(density.device)
    (log_density,) = collect(([part] for _, part in held.log_densities(density)), len(held))
    check_compared(log_density.amax(1))
    measures = refitted(log_density, log_density, held, density)
    _ = density.means  # Every trial needs them all, and the downdate some.
    downdate = held.downdate(density, scatter.sample)

    def trial(shrinkage: float) -> tuple[float, Gaussians, Blend, torch.Tensor]:
        gaussians = Gaussians.of(density, scatter.covariance(shrinkage))
        distances = all_distances(downdate, gaussians, len(held)).double()
        blend, loss = Blend.fit(measures._replace(distances=distances), classes)
        return loss, gaussians, blend, distances

    best = first = trial(1.0)
    tie = max(_TOLERANCE, 2 / len(held))  # Few rows would favour some choice by chance.
    table = density.space.wide and not density.space.normalize
    for way in (_LOWER_FOR_TABLES if table else _LOWER, _HIGHER):
        for shrinkage in way if best is first and first[0] > tie and (table or not quick) else ():
            if (other := trial(shrinkage))[0] < best[0] - tie:
                best = other
            elif not table:
                break
    _, gaussians, blend, distances = best
    measures = measures._replace(distances=distances)
    evidence = blend.evidence(measures)
    totals = Totals.of(evidence, measures.log_density, distances)
    head = FusedHead(density, gaussians, blend, Gate.fit(totals))
    exact = RowScores.of(head.gated(evidence, totals), held.classes)
    plan = shortlists.shortest(measures, exact, blend, head.gated)
    return replace(head, plan=plan), held, measures
