"""Parting a holdout from its kin among the rows of an estimator, which cannot leave rows out."""

from dataclasses import replace

import numpy as np

from cautious._base.errors import CautiousError, warn
from cautious.density.leave_out import LeaveOut
from cautious.kin.kin import Kin
from cautious.kin.links import leave_out
from cautious.kin.splits import set_aside

_NOTABLE_SHARE = 0.2  # Independent rows have some kin too, so fewer go without a word.


def _known(kin: Kin, queries: Kin) -> LeaveOut:
    """The training rows that give each holdout row away. Outside shoots, a mere look-alike does
    not: dropping those would strip an independent holdout of its most typical rows.
    """
    return leave_out(
        kin, queries if kin.shoots else replace(queries, kin_limits=queries.copy_limits)
    )


def making_room(kin: Kin, queries: Kin) -> np.ndarray:
    """(n,) bool: the training rows to keep. If most of the holdout has kin among them, half of it
    keeps its place, and the training rows give way to that half.
    """
    without, keep = _known(kin, queries), np.ones(len(kin), dtype=bool)
    if without.any().mean() <= 0.5:
        return keep
    without = without[set_aside(queries, 0.5)]
    keep[without.pairs.indices] = False
    keep[(without.row_groups != 0) & np.isin(without.row_groups, without.groups)] = False
    # A class that would lose all of its rows keeps them, and loses its holdout in their place.
    keep |= (np.bincount(kin.rows.classes, keep) == 0)[kin.rows.classes]
    if not keep.all():
        warn(
            f"most of the holdout shares groups or near-copies with the training rows, so "
            f"{(~keep).sum():,} of those were left out; fit without a holdout to lose no rows."
        )
    return keep


def unrelated(kin: Kin, queries: Kin) -> np.ndarray:
    """(n,) bool: the holdout without the training rows' kin, which would flatter the estimator."""
    related = _known(kin, queries).any()
    problem = (
        f"{related.sum():,} of the holdout's {len(queries):,} rows share a group with the "
        "estimator's training rows or are near-copies of them"
    )
    if related.all():
        raise CautiousError(f"{problem}; give other rows, or let fit make the split.")
    if related.mean() >= _NOTABLE_SHARE:
        warn(f"{problem}, and were left out.")
    return ~related
