"""What is kept of the calibration rows, and the ranks, thresholds and cutoffs that follow."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from cautious._base.arrays import Columns, occurrences, to_numpy
from cautious._base.devices import CPU
from cautious.conformal.cutoffs import ErrorCurve
from cautious.conformal.levels import Alpha, class_alphas
from cautious.conformal.ranks import Ranks
from cautious.conformal.scores import top_two
from cautious.conformal.shift import Shift, shift_test
from cautious.conformal.strata import Strata

_KEPT_STRATA = 8


@dataclass(frozen=True)
class Scored:
    """A batch of rows as a head sees them."""

    evidence: Tensor  # (n, n_classes) log densities or probabilities; the highest is the best guess
    scores: Tensor  # (n, n_classes) conformity scores
    familiarity: Tensor | None  # (n,) float64, low for a novel row; None without a density
    totals: Tensor | None = None  # (n, k) float64: sums over the classes, if those can change
    own: Tensor | None = None  # The evidence that the scores follow from, if it is other.

    @property
    def margins(self) -> Tensor:
        return margins(*top_two(self.evidence)[1:])


@dataclass(frozen=True)
class RowScores(Columns):
    """What a head makes of labelled rows. Each field but the last is (n,)."""

    classes: Tensor  # int64, the true class
    scores: Tensor  # float64, its conformity score
    own: Tensor  # float64, its evidence
    best: Tensor  # int64, the class with the most evidence
    top: Tensor  # float64, that evidence
    second: Tensor  # float64, the runner-up's
    familiarity: Tensor  # float64; 0 without a density
    totals: Tensor  # (n, k) float64, as the head keeps them

    @classmethod
    def of(cls, scored: Scored, classes: np.ndarray) -> "RowScores":
        truth = torch.from_numpy(classes).to(scored.scores.device)
        scores, own = (
            matrix.gather(1, truth[:, None])[:, 0].double()
            for matrix in (scored.scores, scored.evidence if scored.own is None else scored.own)
        )
        best, top, second = top_two(scored.evidence)
        familiarity = torch.zeros_like(own) if scored.familiarity is None else scored.familiarity
        totals = own.new_zeros(len(own), 0) if scored.totals is None else scored.totals
        return cls(truth, scores, own, best, top.double(), second.double(), familiarity, totals)


@dataclass(frozen=True)
class Units(Columns):
    """How far each calibration row is independent evidence. Each field is (n,), on the CPU."""

    groups: Tensor  # int64, 0 for none
    copies: Tensor  # float64: its copies among the calibration rows, outside its group
    pooled: Tensor  # bool: in the pool, a sample in which the classes have their true shares
    pool_copies: Tensor  # float64: those of its copies that are in the pool
    stray: Tensor  # bool: it fits no class, so it makes no input that is as odd look familiar

    def pool_weights(self) -> Tensor:
        """float64, for each row of the pool."""
        return _weights(self.groups[self.pooled], self.pool_copies[self.pooled])


@dataclass(frozen=True, eq=False)
class Calibration:
    rows: RowScores
    units: Units
    labels: np.ndarray  # (n_classes,)
    tie_seed: int  # For smoothed p-values.
    grouped: bool  # Whether the rows come in named groups or in shoots.
    minor: np.ndarray  # (n_classes,) bool: classes of a photo or two, which are never an answer

    def __len__(self) -> int:
        return len(self.rows)

    def ranks(self, per_class: bool) -> Ranks:
        """The scores by class, or of the pool."""
        return self._by_class if per_class else self._pooled

    def strata(self, alpha: Alpha, per_class: bool) -> Strata:
        """Which rows each class is ranked among at `alpha`."""
        alphas = class_alphas(alpha, self.labels, per_class)
        if (strata := self._strata.get(key := (bool(per_class), alphas.tobytes()))) is None:
            if len(self._strata) >= _KEPT_STRATA:
                self._strata.clear()
            among = self._among if per_class else None
            strata = Strata.of(self.labels, alphas, self.ranks(per_class), among, self.grouped)
            self._strata[key] = strata
        return strata

    @property
    def accuracy(self) -> float:
        """The share of the pool whose best guess is right, with kin counted once."""
        weights = self._pool_weights
        return (weights[self._pool.best == self._pool.classes].sum() / weights.sum()).item()

    def novelty_p(self, familiarity: Tensor) -> Tensor:
        """(n,) float64: the rank of each familiarity among the pool's."""
        return self._novelty.p_values(familiarity[:, None])[:, 0]

    def is_novel(self, novelty_p: Tensor, level: float) -> Tensor:
        """(n,) bool. A row below all calibration rows but strays is novel, however few they are."""
        return novelty_p <= max(level, self._lowest_p)

    def answerable(self, best: Tensor, only: int | None) -> Tensor:
        """(n,) bool: the best guesses that a budget for `only` one class, or for any, may give."""
        allowed = ~torch.from_numpy(self.minor).to(best.device)[best]
        return allowed if only is None else allowed & (best == only)

    def counted(self, sets: Tensor) -> Tensor:
        """`sets` as decisions go by them, which is without the minor classes."""
        return sets & ~torch.from_numpy(self.minor).to(sets.device) if self.minor.any() else sets

    def shift(self, novelty_p: np.ndarray) -> Shift:
        return shift_test(novelty_p, int(self._novelty.units[0]))

    def drift_ranks(self, with_density: bool) -> list[Ranks]:
        """The pool's margins, and its familiarities if it has any."""
        pool = self._pool
        return [Ranks(margins(pool.top, pool.second), self._pool_weights)] + [
            self._novelty
        ] * with_density

    def errors(self, only: int | None) -> Ranks:
        """Ranks minus the margin among the wrong rows; right rows never count against one.

        With `only`, a wrong row counts only if that class was its best guess.
        """
        if only not in self._errors:
            pool = self._pool
            wrong = pool.best != pool.classes
            if only is not None:
                wrong &= pool.best == only
            keys = torch.where(wrong, -margins(pool.top, pool.second), math.inf)
            self._errors[only] = Ranks(keys, self._pool_weights)
        return self._errors[only]

    def error_curve(self, only: int | None, novelty_level: float | None) -> ErrorCurve:
        """Of the pool's rows that would be answered: not novel, and with `only` as best guess."""
        pool = self._pool
        eligible = self.answerable(pool.best, only)
        if novelty_level is not None:
            eligible &= ~self.is_novel(self.novelty_p(pool.familiarity), novelty_level)
        columns = margins(pool.top, pool.second), pool.best != pool.classes, self._pool_weights
        return ErrorCurve.of(*map(to_numpy, (*columns, eligible)))

    def cutoff(
        self, rate: float, confidence: float | None, only: int | None, novelty_level: float | None
    ) -> float | None:
        """The margin from which inputs are answered at this error rate; None if none may be."""
        if (key := (rate, confidence, only, novelty_level)) not in self._cutoffs:
            curve = self.error_curve(only, novelty_level)
            place = curve.place(rate, confidence)
            self._cutoffs[key] = None if place is None else float(curve.cutoffs[place])
        return self._cutoffs[key]

    def _among(self, chosen: np.ndarray | None) -> Ranks:
        """As `Among`."""
        rows, units = self.rows.to(CPU), self.units
        kept = units.pooled if chosen is None else torch.from_numpy(chosen)[rows.classes]
        kept = kept & (rows.scores > -math.inf)
        copies = units.pool_copies if chosen is None else units.copies
        return Ranks(rows.scores[kept], _weights(units.groups[kept], copies[kept]))

    @cached_property
    def _strata(self) -> dict[tuple[bool, bytes], Strata]:
        return {}

    @cached_property
    def _errors(self) -> dict[int | None, Ranks]:
        return {}

    @cached_property
    def _cutoffs(self) -> dict[tuple[object, ...], float | None]:
        return {}

    @cached_property
    def _pool(self) -> RowScores:
        return self.rows[self.units.pooled]

    @cached_property
    def _pool_weights(self) -> Tensor:
        return self.units.pool_weights().to(self.rows.scores.device)

    @cached_property
    def _novelty(self) -> Ranks:
        return Ranks(self._pool.familiarity, self._pool_weights)

    @cached_property
    def _lowest_p(self) -> float:
        familiarity, stray = self._pool.familiarity.cpu(), self.units.stray[self.units.pooled]
        lowest = familiarity.masked_fill(stray, math.inf).min()
        return self.novelty_p(lowest.nextafter(lowest - 1)[None]).item()

    @cached_property
    def _by_class(self) -> Ranks:
        rows = self.rows
        weights = _weights(self.units.groups, self.units.copies, rows.classes).to(
            rows.scores.device
        )
        return Ranks(rows.scores, weights, rows.classes, len(self.labels))

    @cached_property
    def _pooled(self) -> Ranks:
        return Ranks(self._pool.scores, self._pool_weights)


def margins(top: Tensor, second: Tensor) -> Tensor:
    """The lead of the best class over the runner-up; 0 if no class has any evidence."""
    return (top.double() - second.double()).nan_to_num_(0, math.inf)


def _weights(groups: Tensor, copies: Tensor, *strata: Tensor) -> Tensor:
    """(n,) float64: 1/m for one of m rows of a stratum that are one group or copies."""
    if not groups.any():
        return 1 / (1 + copies)
    sizes = torch.from_numpy(occurrences(*map(to_numpy, (groups, *strata))))
    return 1 / (sizes.masked_fill(groups == 0, 1) + copies)
