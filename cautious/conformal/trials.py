"""The labelled sample of the inputs that error budgets are set on."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cautious._base.arrays import Columns, to_numpy
from cautious.conformal.cutoffs import ErrorCurve

_ENOUGH_UNITS, _ENOUGH_ERRORS = 400, 20  # A recent sample stands alone if it has room for these.
_OLDER_ERRORS, _OLDER_UNITS = 1, 5  # What the older rows count for, in judging a smaller one.


@dataclass(frozen=True)
class Trials(Columns):
    """The pool's rows, and then the strangers. Each field is (n,), on the CPU."""

    best: Tensor  # int64, the best guess
    margins: Tensor  # float64, its lead; -∞ for a row that is like the known strangers
    wrong: Tensor  # bool
    strangers: Tensor  # bool: of no class of the model, so that any answer is wrong
    familiarity: Tensor  # float64
    weights: Tensor  # float64: 1/m for one of m kin
    sites: Tensor  # int64, -1 for none
    eras: Tensor  # int64: 0 for the rows of a calibration, and higher for each later sample

    @property
    def units(self) -> float:
        return self.weights.sum().item()

    def recent(self, rate: float = 1) -> tuple["Trials", Tensor]:
        """The fewest of the latest eras that are enough for an error `rate`, or all. Also (n,)
        bool: those of their rows that came after the first, and are too few to stand alone.
        """
        if not self.eras.any():
            return self, self.eras > 0
        eras, places = self.eras.unique(return_inverse=True)
        since = places.bincount(self.weights).flip(0).cumsum(0).flip(0)
        first = eras[max(0, int((since >= max(_ENOUGH_UNITS, _ENOUGH_ERRORS / rate)).sum()) - 1)]
        rows = self[self.eras >= first]
        return rows, rows.eras > first

    def emphasised(self, latest: Tensor) -> Tensor:
        """(n,) shares for a forecast, in which any `latest` rows outweigh all the others."""
        older = self.weights * _OLDER_UNITS / self.weights[~latest].sum()
        shares = self.weights.where(latest, older)
        return shares / shares.sum()

    def curve(self, eligible: Tensor) -> ErrorCurve:
        """eligible: (n,) bool, the rows that can be answered."""
        return ErrorCurve.of(*map(to_numpy, (self.margins, self.wrong, self.weights, eligible)))


@dataclass(frozen=True)
class Cutoff:
    """What an error rate allows."""

    margin: float | None  # The least that is answered; None if nothing is.
    answered: float  # The share of inputs to expect that for.
    rows_wanted: int | None  # Before any is answered: 0, so many more, or None if no number helps.
    estimated: int = 0  # From so many recent rows, which are too few to prove it.

    @classmethod
    def of(
        cls, rows: Trials, latest: Tensor, eligible: Tensor, rate: float, confidence: float | None
    ) -> "Cutoff":
        """For the result of `Trials.recent`. The `latest` rows would be swamped by the others, so
        if they are wrong so many times as often as all, the rate is divided by as much.
        """
        curve, new = rows.curve(eligible), int(latest.sum())
        if (place := curve.place(rate, confidence)) is None:
            return cls(None, 0.0, curve.rows_wanted(rate, confidence))
        if new:
            weights, errors = rows.weights * eligible, rows.weights * (eligible & rows.wrong)
            expected = weights[latest].sum() * errors.sum() / weights.sum()
            factor = ((errors[latest].sum() + _OLDER_ERRORS) / (expected + _OLDER_ERRORS)).item()
            stricter = curve.place(rate / max(1, factor), confidence)
            place = min(place, curve.safest if stricter is None else stricter)
        answered = eligible & (rows.margins >= (margin := float(curve.cutoffs[place])))
        return cls(margin, rows.emphasised(latest)[answered].sum().item(), 0, new)


def fewest_for_rate(rate: float, confidence: float | None) -> int:
    """With fewer independent rows, one error would leave no cutoff."""
    return math.ceil((2 if confidence is None else 3 - math.log(1 - confidence)) / rate)


def site_cutoffs(own: list[Cutoff | None], overall: Cutoff) -> Tensor:
    """(n_sites + 1,) float64, with NaN for answering nothing. A site without a cutoff of its `own`
    gets the most careful, and so does the last, which stands for all unknown sites.
    """
    careful = np.array([one.margin for one in own if one] or [overall.margin], dtype=float).max()
    return torch.from_numpy(
        np.array([one.margin if one else careful for one in [*own, None]], float)
    )
