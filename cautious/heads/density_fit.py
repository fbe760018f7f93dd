"""Fitting a density: its space, the kin among its rows, its strays, and then a bandwidth."""

from dataclasses import replace

import numpy as np
import torch

from cautious._base.arrays import Matrix, take
from cautious._base.devices import CPU
from cautious._base.errors import CautiousError
from cautious.density.bandwidth import choose_bandwidth, tuning_sample
from cautious.density.data_kind import DataKind
from cautious.density.kde import KernelDensity, rounding_error
from cautious.density.rows import MAX_COLUMNS, Decoded, Rows, Space
from cautious.density.truncated import Truncation
from cautious.kin.kin import Kin, KinSettings
from cautious.kin.links import leave_out
from cautious.kin.strays import find_strays, minor_classes

_MAX_INT8_ERROR = 0.04  # Mean, in nats.


def fit_density(
    x: Matrix,
    classes: np.ndarray,
    kind: DataKind,
    kin: Kin | tuple[np.ndarray, KinSettings],
    bandwidth: float | None = None,
    neighbors: int | None = None,
    device: torch.device = CPU,
    seed: int = 0,
    with_strays: bool = False,
) -> tuple[KernelDensity, Kin]:
    """The density, and the kin among its rows. Its `ids` say which rows are no strays.

    x: (n, n_features), which if `Decoded` keep their space; classes: (n,) int64,
    sorted, with each class present. `kin` is that among `x`, or the rows' groups and the settings
    to find it with. A `bandwidth` of None is chosen. With `neighbors`, sums are truncated.
    """
    if x.shape[1] > MAX_COLUMNS:
        raise CautiousError(
            f"the features have {x.shape[1]:,} columns and the limit is {MAX_COLUMNS:,}; "
            "pool them or pass them through a backbone first."
        )
    rng = np.random.default_rng(seed)
    chosen, encoded = tuning_sample(classes, rng), x if isinstance(x, Decoded) else None
    sample = take(x, chosen[:0] if encoded else chosen, device)
    space = encoded.space if encoded else Space.around(sample, kind.embedding, kind.lengths)
    while True:
        rows = encoded.rows if encoded else space.encode(x, what="reading features")
        found = kin if isinstance(kin, Kin) else Kin.of_encoded(x, space, rows, classes, *kin)
        kept = classes >= 0 if with_strays else ~find_strays(space, rows, found)
        minor = minor_classes(found[kept])
        major = ~minor[classes[chosen]]
        tuned = chosen[major] if major.any() else chosen
        h = bandwidth or _tuned(rows[tuned], found[tuned], rng)
        if (
            encoded
            or space.wide
            or rounding_error(space, sample, classes[chosen], h) <= _MAX_INT8_ERROR
        ):
            break
        space = replace(space, wide=True)
    if not kept.all():
        rows, found = rows[kept] if encoded else rows.compacted(kept), found[kept]
    ids = torch.from_numpy(np.flatnonzero(kept))
    counts = found.rows.counts
    truncation = Truncation.build(rows, counts, neighbors, seed) if neighbors else None
    return KernelDensity(space, rows, ids, counts, h, minor, truncation), found


def _tuned(rows: Rows, kin: Kin, rng: np.random.Generator) -> float:
    classes = kin.rows.traits.classes.to(rows.values.device)
    return choose_bandwidth(rows, classes, lambda asked: leave_out(kin, kin[asked], asked), rng)
