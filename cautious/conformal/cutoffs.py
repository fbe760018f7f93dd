"""The margin from which inputs are answered at an error rate, fixed by the calibration rows."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv

_TIE = 1e-9  # Margins this close may be one value, computed in batches of different shapes.
_STARTS = 4
_MOST_GROWTH = 1000


@dataclass(frozen=True, eq=False)
class ErrorCurve:
    """At each cutoff, from the highest down: the weight of the rows answered, and of wrong ones."""

    cutoffs: np.ndarray
    answered: np.ndarray
    wrong: np.ndarray
    total: float  # The weight of all rows, also of those that are never answered.

    @classmethod
    def of(
        cls, margins: np.ndarray, wrong: np.ndarray, weights: np.ndarray, eligible: np.ndarray
    ) -> "ErrorCurve":
        """Each is (n,). Only `eligible` rows can be answered."""
        order = np.flatnonzero(eligible)[np.argsort(-margins[eligible], kind="stable")]
        ordered = margins[order]
        ends = np.flatnonzero(np.append(ordered[1:], -math.inf) < ordered - 2 * _TIE)
        answered, errors = (values[order].cumsum()[ends] for values in (weights, weights * wrong))
        return cls(ordered[ends] - _TIE, answered, errors, float(weights.sum()))

    @property
    def safest(self) -> int:
        """The position of the cutoff with the lowest error rate to expect."""
        return int(((1 + self.wrong) / self.answered).argmin())

    def place(self, rate: float, confidence: float | None, growth: float = 1) -> int | None:
        """The position of the lowest cutoff that keeps to `rate`, if any does.

        `growth` asks the same of so many times the calibration rows, with the same shares.
        """
        answered, wrong = growth * self.answered, growth * self.wrong
        if confidence is None:  # The 1 is the new input's own chance of being wrong.
            passing = np.flatnonzero((1 + wrong) / answered <= rate)
            return int(passing[-1]) if len(passing) else None
        # Learn then Test (Angelopoulos et al. 2021): from each of a few starts, which share the
        # risk, the cutoff falls for as long as Clopper and Pearson's bound holds.
        risk = (1 - confidence) / _STARTS
        right = answered - wrong
        bounds = np.where(right > 0, betaincinv(wrong + 1, right, 1 - risk), 1)
        failing = np.append(np.flatnonzero(~(bounds <= rate)), len(bounds))
        fewest = math.log(risk) / math.log1p(-rate)  # No fewer answers can pass, even if all right.
        starts = np.searchsorted(
            answered, np.geomspace(fewest, max(fewest, answered[-1:].sum() / 2), _STARTS)
        )
        stops = failing[np.searchsorted(failing, starts)]
        return int(stops[stops > starts].max()) - 1 if (stops > starts).any() else None

    def rows_wanted(self, rate: float, confidence: float | None) -> int | None:
        """About how many more independent rows would give a cutoff; None if no number would."""
        growth = 1.0
        while self.place(rate, confidence, growth) is None:
            if (growth := growth * 1.1) > _MOST_GROWTH:
                return None
        return math.ceil((growth - 1) * self.total)
