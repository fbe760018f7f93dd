"""The reject option: which rows to answer within an error budget."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from scipy.stats import false_discovery_control
from torch import Tensor

from cautious._base.arrays import to_numpy
from cautious._base.errors import CautiousError, check_choice, check_share, warn
from cautious.conformal.assessment import Assessment

RULES = ("direct", "confidence")


@dataclass(frozen=True)
class Budget:
    """At most `max_errors` expected errors in each batch, or an expected share of at most
    `max_error_rate` among the answers, however the inputs are batched.

    With `confidence`, the rate holds for this very model with that probability, and not only on
    average over calibration sets. With `only_label`, no other answer is given.
    """

    max_errors: float | None = None
    max_error_rate: float | None = None
    rule: str = "direct"
    only_label: Any = None
    confidence: float | None = None

    def __post_init__(self) -> None:
        check_choice("rule", self.rule, RULES)
        if (self.max_errors is None) == (self.max_error_rate is None):
            raise CautiousError("give one budget: either max_errors or max_error_rate.")
        if self.confidence is not None:
            check_share("confidence", self.confidence)
        if self.max_errors is None:
            check_share("max_error_rate", self.max_error_rate)
            if self.rule != "direct":
                warn("an error rate always answers by the margin; the rule applies to max_errors.")
        elif not (isinstance(self.max_errors, Real) and 0 <= self.max_errors < np.inf):
            raise CautiousError(f"max_errors is {self.max_errors!r}; give a number from 0 up.")
        elif self.confidence is not None:
            raise CautiousError("confidence goes with max_error_rate; drop it, or give a rate.")


@dataclass(frozen=True)
class Selector:
    """A budget as one model applies it."""

    budget: Budget
    only: int | None = None  # The number of `only_label`.
    cutoffs: Tensor | None = None  # For an error rate: as `site_cutoffs`.
    promised: np.ndarray | None = None  # (n_sites,) bool: those with a cutoff of their own

    @property
    def by_batch(self) -> bool:
        """Whether a row's fate depends on the size of its batch."""
        return self.budget.max_errors is not None

    def risks(self, batch: Assessment) -> tuple[Tensor, Tensor]:
        """Each row's answer (n,) int64, and (n,) float64 that is lower for surer rows."""
        if self.cutoffs is None:
            return batch.error_p(self.budget.rule, self.only)
        best, margin = batch.margin(self.only)
        passed = margin >= self.cutoffs[batch.sites].to(margin)
        return best, margin.neg().masked_fill_(~passed, np.inf)

    def accept(self, risks: np.ndarray) -> np.ndarray:
        """(n,) bool. If `by_batch`, these must be the `risks` of the whole batch."""
        if self.budget.max_errors is not None:
            return expected_errors(risks) <= self.budget.max_errors
        return risks < np.inf


def expected_errors(error_p: np.ndarray) -> np.ndarray:
    """(n,): the errors to expect among a row and all surer ones (Linusson et al. 2018, Eq. 6)."""
    return len(error_p) * error_p


def discoveries(p: np.ndarray, rate: float) -> np.ndarray:
    """(n,) bool: what Benjamini-Hochberg selects at a false discovery rate of `rate`."""
    return np.atleast_1d(false_discovery_control(p)) <= rate


def singleton_error(sets: Any, alpha: float) -> float:
    """The error rate to expect among one-label sets (Linusson et al. 2018, Eq. 5), at most 1.

    sets: (n, 2) bool at level `alpha`. The estimate needs no labels.
    """
    return singleton_error_of(to_numpy(sets).sum(1), check_share("alpha", alpha))


def singleton_error_of(sizes: np.ndarray, alpha: float) -> float:
    return alpha / max(float((sizes <= 1).mean()), alpha)
