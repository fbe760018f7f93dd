"""A test of the guarantee's one assumption: that a batch resembles the calibration rows."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import betabinom

from cautious.conformal.ranks import p_value, rank

LEVEL = 0.01  # The share of ordinary batches that fail.
_TAILS = (0.01, 0.05, 0.2, 0.5)
_MOST_INPUTS = 4096


@dataclass(frozen=True)
class Shift:
    detected: bool
    p_value: float
    tail: float  # This share of the calibration rows is at least as unusual as
    share: float  # this share of the batch; without a shift the two are about equal.

    def __str__(self) -> str:
        return self.described()

    def described(self, one_class: bool = False) -> str:
        """To a model of one class, defects are a shift too, and it must not learn from those."""
        p = "p < 1e-9" if self.p_value < 1e-9 else f"p = {self.p_value:.2g}"
        if not self.detected:
            return (
                f"There is no clear sign that these inputs differ from the calibration data ({p})."
            )
        advice = (
            "Either many are defects, or the good ones have changed; if so, calibrate on new ones."
            if one_class
            else "Do not rely on the promise for them. Calibrate the model on labelled data "
            "like them."
        )
        return (
            f"These inputs differ from the calibration data: {self.share:.0%} of them look "
            f"unusual, and {self.tail:.0%} would be normal ({p}). {advice}"
        )


def shift_sample(count: int) -> np.ndarray:
    """The sorted positions of the inputs among which repeats are sought."""
    return np.sort(np.random.default_rng(0).permutation(count)[:_MOST_INPUTS])


def shift_test(novelty_p: np.ndarray, units: int) -> Shift:
    """Whether too many of a batch's novelty p-values are small, given `units` independent
    calibration rows.

    The p-values share one calibration set, so the number under its r-th lowest score is
    beta-binomial, not binomial. A few tails are tested, with Bonferroni's correction.
    """
    tests = []
    for r in {max(1, rank(tail, units)) for tail in _TAILS}:
        tail = p_value(r - 1, units)
        count = int((novelty_p <= tail).sum())
        law = betabinom(len(novelty_p), tail * (units + 1), (1 - tail) * (units + 1))
        chance = law.pmf(np.arange(count, len(novelty_p) + 1)).sum()
        tests.append((float(chance), float(tail), count / len(novelty_p)))
    chance, tail, share = min(tests)
    p = min(1.0, chance * len(tests))
    return Shift(p <= LEVEL, p, tail, share)
