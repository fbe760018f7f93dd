"""Everything that follows from a batch's scores, for any model."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from cautious.conformal.calibration import Calibration, Scored, margins
from cautious.conformal.scores import top_two
from cautious.conformal.strata import Strata

ANSWER, AMBIGUOUS, UNKNOWN = range(3)
DECISIONS = ("answer", "ambiguous", "unknown")


@dataclass(frozen=True, eq=False)
class Assessment:
    """Each result is a tensor with one entry per row, worked out when it is first asked for."""

    scored: Scored
    calibration: Calibration
    strata: Strata
    novelty_level: float
    tie_breaks: Callable[[], Tensor]  # (n,) uniform draws
    sites: Tensor  # (n,) int64 on the CPU: places among the calibration's sites, or -1

    def sets(self, thresholds: Tensor) -> Tensor:
        """(n, n_classes) bool, equal to `p > Strata.levels`."""
        return self.scored.scores >= self.bounds(thresholds)

    def bounds(self, thresholds: Tensor) -> Tensor:
        """(n_classes,), or with sites (n, n_classes): the least score that is in a set."""
        scores = self.scored.scores
        if tests := self.calibration.site_tests(self.strata):
            thresholds = tests.thresholds(self.sites).to(thresholds).minimum(thresholds)
        # Rounded up into the scores' type, a threshold admits the same scores with no cast of them.
        bounds = thresholds.to(scores)
        above = bounds.nextafter(bounds.new_tensor(torch.inf))
        return torch.where(bounds < thresholds.to(scores.device), above, bounds)

    @cached_property
    def p(self) -> Tensor:
        """(n, n_classes) float64."""
        p = self.strata.p_values(self.scored.scores)
        return p if self._site_p is None else p.maximum(self._site_p)

    @cached_property
    def smoothed_p(self) -> Tensor:
        draws = self.tie_breaks().to(self.scored.scores.device)
        p = self.strata.p_values(self.scored.scores, draws)
        return p if self._site_p is None else p.maximum(self._site_p)

    @cached_property
    def best(self) -> Tensor:
        """(n,) int64: the class with the most evidence."""
        return self.scored.evidence.argmax(1)

    @cached_property
    def credibility(self) -> Tensor:
        """The largest p-value: the α from which the set is empty."""
        return self.p.amax(1)

    @cached_property
    def second_p(self) -> Tensor:
        """The second largest p-value: the α from which the set has at most one label."""
        return top_two(self.p)[2].clamp(min=0)

    @property
    def confidence(self) -> Tensor:
        return 1 - self.second_p

    @cached_property
    def novelty_p(self) -> Tensor | None:
        """The rank of the familiarity among the calibration rows'; None without a density."""
        familiarity = self.scored.familiarity
        return None if familiarity is None else self.calibration.novelty_p(familiarity)

    @cached_property
    def novel(self) -> Tensor:
        """(n,) bool."""
        if self.novelty_p is None:
            return torch.zeros_like(self.best, dtype=torch.bool)
        return self.calibration.is_novel(self.novelty_p, self.novelty_level, self.sites)

    @cached_property
    def foreign(self) -> Tensor:
        """(n,) bool: rows that are novel, or like the strangers that the model knows."""
        log_odds = self.scored.log_odds
        return self.novel if log_odds is None else self.novel | (log_odds > 0)

    def decisions(self, sets: Tensor) -> Tensor:
        """(n,) int64, positions in `DECISIONS`, for these rows' `sets`."""
        sizes = self.calibration.counted(sets).sum(1)
        single = torch.where(sizes == 1, ANSWER, AMBIGUOUS)
        return torch.where(self.foreign | (sizes == 0), UNKNOWN, single)

    def error_p(self, rule: str, only: int | None = None) -> tuple[Tensor, Tensor]:
        """Each row's answer (n,) int64, and a smoothed p with P(wrong and p ≤ t) ≤ t.

        p is +∞ for rows that no budget accepts: foreign ones, minor classes, and all but `only`.
        """
        if rule == "direct":
            best, top, second = top_two(self.scored.evidence)
            keys, draws = (
                -margins(top, second, self.scored.log_odds)[:, None],
                self.tie_breaks().to(best.device),
            )
            p = self.calibration.errors(only).p_values(keys, draws)[:, 0]
        else:
            best, top, second = top_two(self.smoothed_p)
            tied = self.smoothed_p.gather(1, self.best[:, None])[:, 0] == top
            best, p = torch.where(tied, self.best, best), second.clamp(min=0)
        return best, p.masked_fill(self._barred(best, only), torch.inf)

    def margin(self, only: int | None = None) -> tuple[Tensor, Tensor]:
        """Each row's answer, and its lead over the runner-up: -∞ where `error_p` is +∞."""
        best, top, second = top_two(self.scored.evidence)
        lead = margins(top, second, self.scored.log_odds)
        return best, lead.masked_fill_(self._barred(best, only), -torch.inf)

    def _barred(self, best: Tensor, only: int | None) -> Tensor:
        return self.foreign | ~self.calibration.answerable(best, only)

    @cached_property
    def _site_p(self) -> Tensor | None:
        if (tests := self.calibration.site_tests(self.strata)) is None:
            return None
        scores = self.scored.scores
        return tests.p_values(scores, self.strata.p_values(scores), self.sites)
