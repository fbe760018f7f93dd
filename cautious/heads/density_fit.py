"""Fitting a density: its space, then the kin among its rows, then a bandwidth that ignores them."""

from dataclasses import replace

import numpy as np
import torch

from cautious._base.arrays import Matrix, Subset, take
from cautious._base.devices import CPU
from cautious._base.errors import CautiousError
from cautious.density.bandwidth import choose_bandwidth, tuning_sample
from cautious.density.data_kind import DataKind
from cautious.density.kde import KernelDensity, rounding_error
from cautious.density.rows import MAX_COLUMNS, Rows, Space
from cautious.density.truncated import Truncation
from cautious.kin.kin import Kin, KinSettings
from cautious.kin.links import leave_out

_MAX_INT8_ERROR = 0.04  # Mean, in nats.


def fit_density(
    x: Matrix,
    classes: np.ndarray,
    kind: DataKind,
    kin: Kin | tuple[np.ndarray, KinSettings],
    *,
    bandwidth: float | None = None,
    neighbors: int | None = None,
    device: torch.device = CPU,
    seed: int = 0,
) -> tuple[KernelDensity, Kin]:
    """The density, and the kin among its rows, in their order.

    x: (n, n_features); classes: (n,) int64, each of 0 to n_classes - 1 present. `kin` is that among
    `x`, or the rows' groups and the settings to find it with. A `bandwidth` of None is chosen from
    the data. With `neighbors`, sums are truncated to so many rows.
    """
    if x.shape[1] > MAX_COLUMNS:
        raise CautiousError(
            f"the features have {x.shape[1]:,} columns and the limit is {MAX_COLUMNS:,}; "
            "pool them or pass them through a backbone first."
        )
    rng, order = np.random.default_rng(seed), np.argsort(classes, kind="stable")
    classes = classes[order]
    chosen = tuning_sample(classes, rng)
    sample = take(x, order[chosen], device)
    space = Space.around(sample, kind.embedding, kind.lengths)
    while True:
        rows = space.encode(x, order, "reading features")
        if isinstance(kin, Kin):
            found = kin[order]
        else:
            found = Kin.of_encoded(Subset(x, order), space, rows, classes, kin[0][order], kin[1])
        h = bandwidth or _tuned(rows[chosen], found[chosen], rng)
        if space.wide or rounding_error(space, sample, classes[chosen], h) <= _MAX_INT8_ERROR:
            break
        space = replace(space, wide=True)
    return density_around(space, rows, torch.from_numpy(order), found, h, neighbors, seed), found


def density_around(
    space: Space,
    rows: Rows,
    ids: torch.Tensor,
    kin: Kin,
    bandwidth: float | None,
    neighbors: int | None,
    seed: int,
) -> KernelDensity:
    """For `rows` that are sorted by class, with the `kin` among them."""
    if bandwidth is None:
        chosen = tuning_sample(kin.rows.classes, rng := np.random.default_rng(seed))
        bandwidth = _tuned(rows[chosen], kin[chosen], rng)
    counts = np.bincount(kin.rows.classes)
    truncation = Truncation.build(rows, counts, neighbors, seed) if neighbors else None
    return KernelDensity(space, rows, ids, counts, bandwidth, truncation)


def _tuned(rows: Rows, kin: Kin, rng: np.random.Generator) -> float:
    classes = kin.rows.traits.classes.to(rows.values.device)
    return choose_bandwidth(rows, classes, lambda asked: leave_out(kin, kin[asked], asked), rng)
