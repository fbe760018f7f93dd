"""From the kin among calibration rows to how far each counts."""

import numpy as np
import torch

from cautious._base.errors import warn
from cautious.conformal.calibration import Units
from cautious.density.leave_out import LeaveOut
from cautious.kin.kin import Kin


def units_of(kin: Kin, pooled: np.ndarray | None = None, without: LeaveOut | None = None) -> Units:
    """`kin` is among the calibration rows; pooled: (n,) bool, by default all of them.

    If they are training rows, what they are scored `without` spares most of the search.
    """
    suspects = (
        None if without is None else (np.diff(without.pairs.indptr) > 1) | (without.groups != 0)
    )
    copies = pool_copies = kin.copies(suspects)
    pooled = np.ones(len(kin), dtype=bool) if pooled is None else pooled
    if copies.any() and not pooled.all():
        pool_copies = np.zeros(len(kin))
        pool_copies[pooled] = kin[pooled].copies(copies[pooled] > 0)
    return Units(*map(torch.from_numpy, (kin.rows.groups, copies, pooled, pool_copies)))


def announce_shoots(kin: Kin) -> None:
    if kin.shoots and kin.settings.shoots == "auto":
        warn(
            "the rows seem to come in shoots of similar photos, so each is judged without its "
            "look-alikes, and sets are larger. Naming the shoots as groups is surer; if the photos "
            "are independent, pass --no-shoots (shoots=False)."
        )


def warn_of_missing_groups(kin: Kin | None, groups: np.ndarray) -> None:
    """For a holdout with these `groups`, beside training rows with `kin`."""
    if kin is not None and kin.rows.groups.any() and not groups.any():
        warn(
            "the training rows have groups and the holdout has none, so the promise needs the "
            "holdout to share no group with them; name its groups too, if it may."
        )
