"""The reject option: which rows of a batch to answer within an error budget."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from scipy.stats import false_discovery_control

from cautious._base.arrays import to_numpy
from cautious._base.errors import CautiousError, check_choice, check_share
from cautious.conformal.assessment import RULES


@dataclass(frozen=True)
class Budget:
    """At most `max_errors` expected errors in the batch, or an expected share of at most
    `max_error_rate` among the answers. With `only_label`, no other answer is given.
    """

    max_errors: float | None = None
    max_error_rate: float | None = None
    rule: str = "direct"
    only_label: Any = None

    def __post_init__(self) -> None:
        check_choice("rule", self.rule, RULES)
        if (self.max_errors is None) == (self.max_error_rate is None):
            raise CautiousError("give one budget: either max_errors or max_error_rate.")
        if self.max_errors is None:
            check_share("max_error_rate", self.max_error_rate)
        elif not (isinstance(self.max_errors, Real) and 0 <= self.max_errors < np.inf):
            raise CautiousError(f"max_errors is {self.max_errors!r}; give a number from 0 up.")

    def accept(self, error_p: np.ndarray) -> np.ndarray:
        """(n,) bool from the whole batch's `Assessment.error_p`."""
        if self.max_errors is not None:
            return expected_errors(error_p) <= self.max_errors
        # Conformal selection (Jin and Candès 2023).
        return discoveries(np.minimum(error_p, 1), check_share("rate", self.max_error_rate))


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
