"""What is kept of the calibration rows, and the ranks, thresholds and cutoffs that follow."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from cautious._base.arrays import Columns, by_class, occurrences, to_numpy
from cautious._base.devices import CPU
from cautious.conformal.levels import Alpha, class_alphas
from cautious.conformal.ranks import Ranks
from cautious.conformal.scores import log_add, top_two
from cautious.conformal.shift import Shift, shift_test
from cautious.conformal.sites import SiteTests
from cautious.conformal.strata import Strata
from cautious.conformal.trials import Cutoff, Trials, fewest_for_rate

_KEPT_STRATA = 8


@dataclass(frozen=True)
class Scored:
    """A batch of rows as a head sees them."""

    evidence: Tensor  # (n, n_classes) log densities or probabilities; the highest is the best guess
    scores: Tensor  # (n, n_classes) conformity scores
    familiarity: Tensor | None  # (n,) float64, low for a novel row; None without a density
    totals: Tensor | None = None  # (n, k) float64: sums over the classes, if those can change
    own: Tensor | None = None  # The evidence that the scores follow from, if it is other.
    log_odds: Tensor | None = None  # (n,) float64 of being a stranger, if the model knows any
    spots: Tensor | None = None  # With patches: (n, 2) int64, the oddest one's x and y in pixels,
    heat: Tensor | None = None  # and (n, grid, grid), each one's spreads beyond a usual oddest one.

    @property
    def margins(self) -> Tensor:
        return margins(*top_two(self.evidence)[1:], self.log_odds)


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
        return unit_weights(self.groups[self.pooled], self.pool_copies[self.pooled])


@dataclass(frozen=True, eq=False)
class Calibration:
    rows: RowScores
    units: Units
    labels: np.ndarray  # (n_classes,)
    tie_seed: int  # For smoothed p-values.
    grouped: bool  # Whether the rows come in named groups or in shoots.
    minor: np.ndarray  # (n_classes,) bool: classes of a photo or two, which are never an answer
    trials: Trials
    sites: np.ndarray  # The sorted names of the trials' sites.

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
                self._site_tests.clear()
            among = self._among if per_class else None
            strata = Strata.of(self.labels, alphas, self.ranks(per_class), among, self.grouped)
            self._strata[key] = strata
        return strata

    def site_tests(self, strata: Strata) -> SiteTests | None:
        """None if there are no sites."""
        if (tests := self._site_tests.get(strata)) is None and len(self.sites):
            pool, trials = self._pool.to(CPU), self.trials[: len(self._pool)]
            columns = pool.scores, pool.classes, trials.weights, trials.sites
            kept = (trials.sites >= 0) & (pool.scores > -math.inf)
            tests = SiteTests.of(strata, len(self.sites), *(column[kept] for column in columns))
            self._site_tests[strata] = tests
        return tests

    def fewest_units(self, strata: Strata) -> int:
        """Among the classes, and the sites that have a promise. It limits how small α can be."""
        tests = self.site_tests(strata)
        return int(np.append(strata.units, tests.keys.units[tests.promised] if tests else []).min())

    @cached_property
    def traffic(self) -> Trials:
        """The trials that stand for the inputs as they are now."""
        return self.trials.recent()[0]

    def novelty_p(self, familiarity: Tensor) -> Tensor:
        """(n,) float64: the rank of each familiarity among the pool's."""
        return self._novelty.p_values(familiarity[:, None])[:, 0]

    def novelty_steps(self) -> tuple[Tensor, Tensor]:
        """The pool's sorted familiarities, and the p-value with none, one and more at or below."""
        known, p, floor = self._novelty.steps(0)
        return torch.from_numpy(known), torch.from_numpy(np.append(floor, p))

    def is_novel(self, novelty_p: Tensor, level: float, sites: Tensor) -> Tensor:
        """(n,) bool. A row below all calibration rows but strays is novel, however few they are."""
        return novelty_p <= self.novelty_levels(level)[sites].to(novelty_p)

    def novelty_levels(self, level: float) -> Tensor:
        """(n_sites + 1,) float64; the last is for all others. It is lower at a site of which more
        than this share would be novel.
        """
        if level not in self._levels:
            own = self._novelty_by_site.thresholds(np.full(len(self.sites) + 1, level)).roll(-1)
            own = own.nextafter(own - 1).nan_to_num(neginf=level).clamp(max=level)
            own[-1] = level
            self._levels[level] = own.clamp(min=self._lowest_p)
        return self._levels[level]

    def answerable(self, best: Tensor, only: int | None) -> Tensor:
        """(n,) bool: the best guesses that a budget for `only` one class, or for any, may give."""
        allowed = ~torch.from_numpy(self.minor).to(best.device)[best]
        return allowed if only is None else allowed & (best == only)

    def counted(self, sets: Tensor) -> Tensor:
        """`sets` as decisions go by them, which is without the minor classes."""
        return sets & ~torch.from_numpy(self.minor).to(sets.device) if self.minor.any() else sets

    def shift(self, novelty_p: np.ndarray) -> Shift:
        """For independent inputs. They are held against the `traffic`, strangers and all."""
        rows, ranks = self.traffic, self._novelty
        if len(rows) != len(self._pool) or rows.strangers.any():
            ranks = Ranks(self.novelty_p(rows.familiarity), rows.weights)
            novelty_p = ranks.p_values(torch.from_numpy(novelty_p)[:, None])[:, 0].numpy()
        return shift_test(novelty_p, int(ranks.units[0]))

    @cached_property
    def strange(self) -> float:
        """A familiarity far below that of any row of the pool."""
        known = self._novelty.scores
        return (known[0] - (known.median() - known[0]) / 2).item()

    def drift_ranks(self, with_density: bool) -> list[Ranks]:
        """The `traffic`'s margins, and its familiarities if it has any."""
        rows = self.traffic
        return [
            Ranks(v, rows.weights) for v in (rows.margins, rows.familiarity)[: 1 + with_density]
        ]

    def errors(self, only: int | None) -> Ranks:
        """Ranks minus the margin among the wrong rows; right rows never count against one.

        With `only`, a wrong row counts only if that class was its best guess.
        """
        if only not in self._errors:
            rows = self.traffic
            wrong = rows.wrong if only is None else rows.wrong & (rows.best == only)
            self._errors[only] = Ranks(torch.where(wrong, -rows.margins, math.inf), rows.weights)
        return self._errors[only]

    def eligible(self, rows: Trials, only: int | None, novelty_level: float | None) -> Tensor:
        """(n,) bool: those that a budget could answer."""
        eligible = self.answerable(rows.best, only) & (rows.margins > -math.inf)
        if novelty_level is not None:
            eligible &= ~self.is_novel(self.novelty_p(rows.familiarity), novelty_level, rows.sites)
        return eligible

    @cached_property
    def trials_by_site(self) -> list[Trials]:
        members = by_class(self.trials.sites.numpy() + 1, len(self.sites) + 1)
        return [self.trials[own] for own in members[1:]]

    def cutoffs(
        self, rate: float, confidence: float | None, only: int | None, novelty_level: float | None
    ) -> list[Cutoff | None]:
        """That of each site, or None if it is too small; and then that of all trials."""
        if (key := (rate, confidence, only, novelty_level)) not in self._cutoffs:

            def cutoff(trials: Trials) -> Cutoff:
                rows, latest = trials.recent(rate)
                eligible = self.eligible(rows, only, novelty_level)
                return Cutoff.of(rows, latest, eligible, rate, confidence)

            fewest = fewest_for_rate(rate, confidence)
            own = [cutoff(rows) if rows.units >= fewest else None for rows in self.trials_by_site]
            self._cutoffs[key] = [*own, cutoff(self.trials)]
        return self._cutoffs[key]

    def _among(self, chosen: np.ndarray | None) -> Ranks:
        """As `Among`."""
        rows, units = self.rows.to(CPU), self.units
        kept = units.pooled if chosen is None else torch.from_numpy(chosen)[rows.classes]
        kept = kept & (rows.scores > -math.inf)
        copies = units.pool_copies if chosen is None else units.copies
        return Ranks(rows.scores[kept], unit_weights(units.groups[kept], copies[kept]))

    @cached_property
    def _strata(self) -> dict[tuple[bool, bytes], Strata]:
        return {}

    @cached_property
    def _errors(self) -> dict[int | None, Ranks]:
        return {}

    @cached_property
    def _cutoffs(self) -> dict[tuple[object, ...], list[Cutoff | None]]:
        return {}

    @cached_property
    def _site_tests(self) -> dict[Strata, SiteTests]:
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
    def _novelty_by_site(self) -> Ranks:
        pool = self.trials[: len(self._pool)]
        p = self.novelty_p(pool.familiarity)
        return Ranks(p, pool.weights, pool.sites + 1, len(self.sites) + 1)

    @cached_property
    def _levels(self) -> dict[float, Tensor]:
        return {}

    @cached_property
    def _lowest_p(self) -> float:
        familiarity, stray = self._pool.familiarity.cpu(), self.units.stray[self.units.pooled]
        lowest = familiarity.masked_fill(stray, math.inf).min()
        return self.novelty_p(lowest.nextafter(lowest - 1)[None]).item()

    @cached_property
    def _by_class(self) -> Ranks:
        rows = self.rows
        weights = unit_weights(self.units.groups, self.units.copies, rows.classes).to(
            rows.scores.device
        )
        return Ranks(rows.scores, weights, rows.classes, len(self.labels))

    @cached_property
    def _pooled(self) -> Ranks:
        return Ranks(self._pool.scores, self._pool_weights)


def margins(top: Tensor, second: Tensor, log_odds: Tensor | None = None) -> Tensor:
    """The lead of the best class over the runner-up, and over a stranger at these `log_odds`.

    It is 0 if no class has any evidence, and -∞ if a stranger is likelier than not.
    """
    lead = (top.double() - second.double()).nan_to_num_(0, math.inf)
    if log_odds is None:
        return lead
    return log_add(-lead, log_odds).neg_().masked_fill_(log_odds > 0, -math.inf)


def unit_weights(groups: Tensor, copies: Tensor, *strata: Tensor) -> Tensor:
    """(n,) float64: 1/m for one of m rows of a stratum that are one group or copies."""
    if not groups.any():
        return 1 / (1 + copies)
    sizes = torch.from_numpy(occurrences(*map(to_numpy, (groups, *strata))))
    return 1 / (sizes.masked_fill(groups == 0, 1) + copies)
