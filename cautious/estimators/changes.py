"""The calibration record after one class comes or goes, from that class's rows alone.

Under an exact density no other class's log density moves, so only totals and ranks need mending.
The record's `scores` are left for the caller, who knows how they follow from those.
"""

import torch
from torch import Tensor

from cautious._base.progress import blocks
from cautious.conformal.calibration import Record
from cautious.conformal.scores import log_add
from cautious.density.kde import KernelDensity
from cautious.estimators.panel import Panel

_SLACK = 1e-3  # In nats, for a record that was made on another device.


def with_class(old: Record, panel: Panel, density: KernelDensity, number: int) -> Record:
    """`panel` and `density` already have the new class `number`."""
    new = _log_density(panel, density, density.alone(number))
    return old.replace(
        classes=panel.members.classes,
        best=torch.where(new > old.top, number, old.best + (old.best >= number)),
        top=old.top.maximum(new),
        second=old.second.maximum(old.top.minimum(new)),
        totals=log_add(old.totals, new),
    )


def without_class(
    old: Record, panel: Panel, density: KernelDensity, removed: KernelDensity, number: int
) -> tuple[Record, Tensor]:
    """`panel` and `density` already lack class `number`, whose own density is `removed`.

    Also returns (n,) bool: the rows that must be scored again, since it was among their best two.
    """
    gone = _log_density(panel, density, removed)
    record = old.replace(
        classes=panel.members.classes,
        best=old.best - (old.best > number).long(),
        totals=old.totals + (-(gone - old.totals).exp()).log1p(),
    )
    return record, gone >= old.second - _SLACK


def _log_density(panel: Panel, density: KernelDensity, one_class: KernelDensity) -> Tensor:
    """(n,) float64 for the panel's rows, none of which is of that class."""
    members = panel.members.replace(classes=torch.full_like(panel.members.classes, -1))
    result = torch.empty_like(members.radii)
    for block in blocks(len(members), one_class.batch_size, "rescoring"):
        result[block] = one_class.log_density(panel.rows(density, block), members[block])[:, 0]
    return result
