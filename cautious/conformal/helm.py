"""Moving one cutoff by a stream's labels, so that an error rate holds whatever the stream is.

Margins are cut into bins at quantiles of the calibration rows', and the *level* is the number of
bins that are answered. An estimate of each bin's error sets it. A *debt* of audited errors lowers
it further, and that alone gives the bound in docs/method.md.
"""

import math
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from scipy.ndimage import gaussian_filter1d

from cautious.conformal.trials import Trials

_BINS = 64
_PLACES = np.arange(_BINS)
_INPUTS, _LABELS = 200, 8  # So many of the latest inputs count, and of each bin's latest labels.
_NEIGHBORS = np.exp(-0.5 * ((_PLACES[:, None] - _PLACES) / 12) ** 2)  # Bins share their labels.
_SHAPE = (_PLACES + 6) / (_BINS / 2 + 6)  # A shift adds more errors where margins are small.
# The inputs' mean rank needs no labels, so it shows at once that a shift has come or gone. Hardness
# is its rise over the calibration rows', less the first number, in units of the second.
_HARDNESS = 0.007, 0.05
# The calibration rows count as so many labels: against errors that hardness does not explain, and
# against those that it does.
_PRIOR = 60, 2.5
_SLACK = 1.1  # An estimate within so many times the rate leaves the calibrated cutoff alone.
_SURPRISE = 20, 0.2, 0.3  # If so many labels are so far from the estimate, it keeps this much.
# Up to the first debt, each error costs this share of the level, in hard traffic alone. Beyond it
# each costs the second share, so that nothing is answered from ten more on.
_ALLOWANCE, _GENTLE, _STEEP = 3.5, 0.05, 0.1
# A debt well over the allowance is cut back to it after so many audits, and so many more each time.
_PATIENCE = 30
_IDLE_AUDITS = 50  # With so many drawn since one was labelled, there are no recent labels.
_EXTRA_AUDITS, _MOST_FACTOR = 0.9, 6  # Of the usual number; and of the usual chance.


@dataclass(frozen=True, eq=False)
class Course:
    """What the calibration rows say."""

    rate: float
    edges: np.ndarray  # (bins,) each bin's least margin, from the highest down
    top: int  # The level of the calibrated cutoff.
    shares: np.ndarray  # (bins,) of all inputs
    errors: np.ndarray  # (bins,) the share of wrong best guesses
    rank: float

    @classmethod
    def of(cls, rows: Trials, eligible: np.ndarray, rate: float, cutoff: float) -> "Course":
        """A `cutoff` of NaN answers nothing."""
        margins, wrong, weights = (
            c.numpy()[eligible] for c in (rows.margins, rows.wrong, rows.weights)
        )
        edges = np.full(_BINS, -math.inf)
        if len(margins):
            levels = 1 - _PLACES[1:] / _BINS
            edges[:-1] = np.quantile(margins, levels, weights=weights, method="inverted_cdf")
        if top := 0 if math.isnan(cutoff) else int((edges > cutoff).sum()) + 1:
            edges[top - 1] = cutoff
        bins, width = np.searchsorted(-edges[:-1], -margins), max(1.5, 10 * _BINS / rows.units)
        counts, errors = (
            np.bincount(bins, v, _BINS).astype(float) for v in (weights, weights * wrong)
        )
        errors = gaussian_filter1d(errors, width) / gaussian_filter1d(counts, width).clip(1e-9)
        shares = counts / rows.units
        return cls(rate, edges, top, shares, errors, shares @ _rank(_PLACES) + 1 - shares.sum())


@dataclass(slots=True)
class Mark:
    """What a `Helm` needs of an input when its label comes."""

    bin: int  # -1 if it could never be answered.
    hardness: float
    audited: bool
    step: float  # What it weighs in the debt: 0 if it was not answered.
    learned: tuple[bool, float, int] | None = None  # Whether wrong, by how much, and its turn.


@dataclass
class Bearing:
    """All that a `Helm` has learned. It is in ranks, so it carries over to another model."""

    shares: np.ndarray  # (bins,) of the latest inputs,
    rank: float  # and their mean rank.
    # (5, bins) over the latest labels: 1, h, h², r and rh, for hardness h and excess error r.
    sums: np.ndarray = field(default_factory=lambda: np.zeros((5, _BINS)))
    turns: np.ndarray = field(default_factory=lambda: np.zeros(_BINS))  # Each bin's labels.
    level: int = _BINS
    debt: float = 0.0
    surprise: float = 0.0
    waited: int = 0
    pardons: int = 0

    def plain(self) -> dict[str, Any]:
        return {name: np.asarray(value).tolist() for name, value in asdict(self).items()}

    @classmethod
    def of(cls, plain: dict[str, Any]) -> "Bearing":
        arrays: dict[str, Any] = {k: np.array(v) for k, v in plain.items() if isinstance(v, list)}
        return cls(**plain | arrays)


class Helm:
    def __init__(self, course: Course, bearing: Bearing | None = None) -> None:
        self.course, self.bearing = course, bearing or Bearing(course.shares.copy(), course.rank)
        self._idle, self._errors, self._falling = _IDLE_AUDITS, course.errors, -course.edges[:-1]

    @property
    def level(self) -> int:
        return min(self.bearing.level, self.course.top)

    @property
    def raised(self) -> bool:
        return self.level < self.course.top

    @property
    def cutoff(self) -> float:
        """The least margin that is answered, or NaN if none is."""
        return float(self.course.edges[self.level - 1]) if self.level else math.nan

    def take(self, margin: float, answered: bool, audit: float, draw: float) -> tuple[Mark, float]:
        """For the next input: its mark, and its chance of an audit, which is `audit` or more."""
        now, place, chance = self.bearing, -1, audit
        now.shares *= 1 - 1 / _INPUTS
        if margin > -math.inf:
            now.shares[place := int(self._falling.searchsorted(-margin))] += 1 / _INPUTS
        now.rank += ((1 if place < 0 else _rank(place)) - now.rank) / _INPUTS
        watched = max(self.level, self.course.top // 2)
        if self.raised and self._idle < _IDLE_AUDITS and 0 <= place < watched:
            factor = min(_MOST_FACTOR, 1 + _EXTRA_AUDITS / now.shares[:watched].sum())
            chance = min(1.0, audit * float(factor))
        self._idle += (audited := draw < chance)
        return Mark(
            place, self._hardness, audited, audit / chance if answered and audited else 0
        ), chance

    def learn(self, mark: Mark, wrong: bool | None) -> None:
        """An input's label, in place of any earlier one. None withdraws it."""
        now, rate = self.bearing, self.course.rate
        if mark.learned is not None:
            was, excess, turn = mark.learned
            left = (1 - 1 / _LABELS) ** (now.turns[mark.bin] - turn)
            self._add(mark, excess, -min(left, now.sums[0, mark.bin]))
            now.debt, mark.learned = now.debt - mark.step * (was - rate), None
        if wrong is not None and mark.audited:
            self._idle, now.waited = 0, (now.waited + 1) * (now.debt > _ALLOWANCE + 1)
            if now.waited > _PATIENCE * (now.pardons + 1):
                now.debt, now.pardons = _ALLOWANCE, now.pardons + 1
        if wrong is not None and mark.bin >= 0:
            now.sums[:, mark.bin] *= 1 - 1 / _LABELS
            now.turns[mark.bin] += 1
            excess = float((wrong - self.course.errors[mark.bin]) / _SHAPE[mark.bin])
            self._add(mark, excess, 1)
            now.debt += mark.step * (wrong - rate)
            mark.learned = wrong, excess, int(now.turns[mark.bin])
            if mark.bin < self.course.top:
                now.surprise += (wrong - self._errors[mark.bin] - now.surprise) / _SURPRISE[0]
            # Once the cutoff is raised, more errors only confirm the labels that raised it.
            if (-now.surprise if self.raised else abs(now.surprise)) > _SURPRISE[1]:
                now.sums, now.surprise = now.sums * _SURPRISE[2], 0.0
        now.debt = max(0.0, now.debt)
        self._steer()

    @property
    def _hardness(self) -> float:
        return max(0.0, float(self.bearing.rank - self.course.rank - _HARDNESS[0]) / _HARDNESS[1])

    def _add(self, mark: Mark, excess: float, weight: float) -> None:
        hard = mark.hardness
        self.bearing.sums[:, mark.bin] += weight * np.array(
            [1, hard, hard**2, excess, excess * hard]
        )

    def _steer(self) -> None:
        """In each bin, a ridge regression of the excess error on the hardness."""
        now, course, hard = self.bearing, self.course, self._hardness
        if not course.top:
            return
        n, h, hh, r, rh = np.einsum("ij,jk", now.sums, _NEIGHBORS)
        n, hh = n + _PRIOR[0], hh + _PRIOR[1]
        excess = (hh * r - h * rh + hard * (n * rh - h * r)) / (n * hh - h * h).clip(1)
        self._errors = (course.errors + _SHAPE * excess).clip(0, 1)
        answers, errors = (
            v[: course.top].cumsum() for v in (now.shares, now.shares * self._errors)
        )
        level = int(np.flatnonzero(errors <= course.rate * answers).max(initial=-1)) + 1
        level = course.top if errors[-1] <= _SLACK * course.rate * answers[-1] else level
        cost = _GENTLE * min(1, hard) * min(now.debt, _ALLOWANCE)
        level = round(level * max(0, 1 - cost - _STEEP * max(0, now.debt - _ALLOWANCE)))
        now.level = level if level < course.top else _BINS


def _rank(place: Any) -> Any:
    return (place + 0.5) / _BINS
