"""For each row, its closest copy: anywhere, under another label, and in another split."""

from typing import NamedTuple

import numpy as np
import torch

from cautious._base.arrays import by_class, spread_out
from cautious._base.progress import blocks
from cautious.density.covariance import Scatter
from cautious.density.kde import KernelDensity
from cautious.density.rows import Rows, project, round_rows, unit_length
from cautious.kin.kin import Kin
from cautious.kin.search import Pairs

_BACKGROUND = slice(2, 7)  # These neighbours say how close mere look-alikes come.
# A copy closes so much of the gap from them to 1: in spreads of unrelated cosines, and its limits.
_LEAD, _LEAD_RANGE = 7, (0.2, 0.6)
_FEWEST_ROWS = 12
_SURE = 0.8  # Kin across splits with a lower cosine must also stand out.


class Copies(NamedTuple):
    """A row is in at most one pair of each. Of two copies, only one names the other."""

    plain: Pairs
    other_label: Pairs
    other_split: Pairs


def find_copies(density: KernelDensity, kin: Kin, splits: np.ndarray, seed: int) -> Copies:
    """splits: (n,) int64 for the density's rows, 0 for the split that trains."""
    classes, order = density.classes, density.ids.numpy()
    partners, closest = np.full((3, len(kin)), -1), np.full((3, len(kin)), -np.inf)

    def note(kind: int, pairs: Pairs) -> None:
        np.maximum.at(closest[kind], pairs.queries, pairs.cosines)
        best = pairs.where(pairs.cosines >= closest[kind, pairs.queries])
        partners[kind, best.queries] = best.rows

    for pairs in kin.pairs(kin, loose=False):
        ones, others, _ = pairs
        later, same_split = order[ones] > order[others], splits[ones] == splits[others]
        same_label = classes[ones] == classes[others]
        note(0, pairs.where(later & same_split & same_label))
        note(1, pairs.where(later & ~same_label))
        note(2, pairs.where((splits[ones] > splits[others]) & (pairs.cosines > _SURE)))
    if kin.whitening is not None and splits.any():
        leaks = _standing_out(density, splits == 0, seed)
        note(2, leaks.where(partners[2, leaks.queries] < 0))
    everyone = np.arange(len(kin))
    return Copies(
        *(
            Pairs(everyone, *kind).where(kind[0] >= 0)
            for kind in zip(partners, closest, strict=True)
        )
    )


def _standing_out(density: KernelDensity, trains: np.ndarray, seed: int) -> Pairs:
    """Other rows whose nearest training row is much nearer than the next, as a crop's photo is.

    A copy in a test split flatters every figure, so this looks harder than a fit needs to.
    """
    covariance = Scatter.of(density, seed, trains).covariance(1.0)
    means = covariance.whiten_means(density.means)

    def directions(rows: np.ndarray) -> Rows:
        offsets = covariance.whiten(density.rows[rows]) - means[density.classes[rows]]
        return round_rows(unit_length(offsets), density.rows.wide)

    ones, others = (
        directions(rows[spread_out(len(rows), 256)])
        for rows in (np.flatnonzero(~trains), np.flatnonzero(trains))
    )
    limit = np.clip(_LEAD * 1.4826 * project(ones, others).abs().median().item(), *_LEAD_RANGE)
    found = [Pairs(np.empty(0, dtype=int), np.empty(0, dtype=int), np.empty(0))]
    for members in by_class(density.classes):
        known, asking = members[trains[members]], members[~trains[members]]
        if len(known) < _FEWEST_ROWS or not len(asking):
            continue
        theirs = directions(known)
        for block in blocks(len(asking), max(16, (1 << 22) // len(known))):
            near = project(directions(asking[block]), theirs, torch.float32).topk(_BACKGROUND.stop)
            cosines, places = near.values.numpy(force=True), near.indices.numpy(force=True)
            usual = cosines[:, _BACKGROUND].mean(1)
            pairs = Pairs(asking[block], known[places[:, 0]], cosines[:, 0].astype(float))
            found.append(pairs.where(cosines[:, 0] - usual > limit * (1 - usual)))
    return Pairs(*map(np.concatenate, zip(*found, strict=True)))
