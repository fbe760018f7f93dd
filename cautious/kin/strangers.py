"""Strangers: labelled inputs of no class of the model. They turn away their like."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from cautious.density.kde import KernelDensity
from cautious.density.leave_out import LeaveOut
from cautious.density.rows import Rows
from cautious.kin.kin import Kin

_MOST_SHARE = 0.25  # However many they are, they weigh at most this much of the classes' rows.


@dataclass(frozen=True, eq=False)
class Strangers:
    """A density that competes with the classes for a decision, and changes no score or set."""

    density: KernelDensity
    log_weight: float  # Against one class.

    @classmethod
    def of(cls, rows: Rows, classes: KernelDensity) -> "Strangers | None":
        """None if there are no `rows`."""
        if not (n := len(rows)):
            return None
        counts, share = np.array([n]), min(n / len(classes.rows), _MOST_SHARE)
        own = KernelDensity(
            classes.space, rows, torch.arange(n), counts, classes.bandwidth, counts < 0
        )
        return cls(own, math.log(share * len(classes.counts)))

    def log_odds(self, rows: Rows, log_total: Tensor, without: LeaveOut | None = None) -> Tensor:
        """(n,) float64 of being a stranger, for rows whose log p̂(x) over the classes is given."""
        own = self.density.log_density(rows, without)[:, 0] + self.log_weight
        return (own - log_total).nan_to_num_(0, math.inf, -math.inf)


def kin_of_strangers(kin: Kin, rows: Rows, groups: np.ndarray) -> Kin:
    """As for a new class. Their many kinds would pass for shoots, so none are sought."""
    return replace(kin, settings=replace(kin.settings, shoots=kin.shoots)).of_new_class(
        rows, groups
    )
