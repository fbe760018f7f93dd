"""How familiar a row is to the fused head, and what an unfamiliar one loses in score."""

import math
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import NamedTuple

import torch
from torch import Tensor

from cautious._base.sums import masked, row_log_sums, row_sums
from cautious._base.tracing import TRACED
from cautious.conformal.calibration import RowScores
from cautious.conformal.scores import log_add
from cautious.heads.blend import Measures

# The gate closes in two steps, at these shares of ordinary rows. The first costs a nat or so.
# That empties the set where classes are easy to tell apart, and spares the sets where they are not.
_QUANTILES = 0.05, 0.01
_SLOPE = 6  # The second costs so many nats for each spread beyond it.
_KDE_ALLOWANCE = 1  # In spreads.


class Totals(NamedTuple):
    """What a row's scores need from all classes together. Each is (n,) float64."""

    log_sum: Tensor  # The logsumexp of the evidence.
    log_total: Tensor  # log p̂(x), under the KDE alone.
    nearest: Tensor  # The least squared distance to a class's mean,
    distance_sum: Tensor  # the sum of all that are finite,
    n_classes: Tensor  # and their number.

    @classmethod
    def of(cls, evidence: Tensor, measures: Measures, minor: Tensor | None) -> "Totals":
        """Over the classes that are not `minor`."""
        log_density, distances, _ = measures.without(minor)
        log_total = row_log_sums(log_density)
        alone = evidence is measures.log_density
        log_sum = log_total if alone else row_log_sums(masked(evidence, minor))
        return cls(log_sum, log_total, *distance_totals(distances))

    @classmethod
    def among(cls, rows: RowScores) -> "Totals":
        return cls(*rows.totals.T.contiguous())

    def plus(self, other: "Totals") -> "Totals":
        return Totals(
            log_add(self.log_sum, other.log_sum),
            log_add(self.log_total, other.log_total),
            self.nearest.minimum(other.nearest),
            self.distance_sum + other.distance_sum,
            self.n_classes + other.n_classes,
        )

    def minus(self, other: "Totals") -> tuple["Totals", Tensor]:
        """Without the `other` classes, and (n,) bool: the rows for which that cannot be told."""
        shares = [(theirs - ours).exp() for ours, theirs in zip(self[:2], other[:2], strict=True)]
        left = Totals(
            self.log_sum + (-shares[0]).log1p(),
            self.log_total + (-shares[1]).log1p(),
            self.nearest,
            self.distance_sum - other.distance_sum,
            self.n_classes - other.n_classes,
        )
        return left, ~(shares[0].maximum(shares[1]) < 0.5) | (other.nearest < 1.001 * self.nearest)

    @property
    def closeness(self) -> Tensor:
        """How much nearer the nearest class is than the average one. Unseen classes score low."""
        ratio = self.distance_sum / (self.n_classes * self.nearest)
        return ratio.nan_to_num_(1.0, 1e6).clamp_(1, 1e6).log_()


class Scale(NamedTuple):
    """Standardises a value by its median and its spread below that, which outliers do not move."""

    centre: float
    spread: float  # +∞ for a value that does not vary, and so says nothing.

    @classmethod
    def of(cls, values: Tensor) -> "Scale":
        if not len(values := values[values.isfinite()]):
            return cls(0.0, math.inf)
        lowest, low, centre = values.quantile(values.new_tensor([0, 0.16, 0.5])).tolist()
        spread = max(centre - low, (centre - lowest) / 1000)
        return cls(centre, spread if spread > 1e-9 * max(1, abs(centre)) else math.inf)

    def __call__(self, values: Tensor) -> Tensor:
        return (values - self.centre).mul_(1 / self.spread).nan_to_num_(-math.inf, 0, -math.inf)


@dataclass(frozen=True)
class Gate:
    log_sum: Scale
    closeness: Scale
    both: Scale  # Of the sum of those two.
    log_total: Scale
    levels: tuple[float, float]  # The familiarities at `_QUANTILES`.

    @classmethod
    def fit(cls, totals: Totals, odd: Tensor) -> "Gate":
        """From rows that are each scored without their kin. It opens for none that is `odd`."""
        log_sum, closeness = Scale.of(totals.log_sum), Scale.of(totals.closeness)
        both = Scale.of(log_sum(totals.log_sum) + closeness(totals.closeness))
        log_total = Scale.of(totals.log_total)
        if log_total.spread == math.inf:  # Rows that are all alike must still beat an outlier.
            log_total = log_total._replace(spread=1.0)
        familiarity = cls(log_sum, closeness, both, log_total, (0, 0)).familiarity(totals)
        least = familiarity.masked_fill(odd & ~odd.all(), math.inf).min()
        finite = familiarity[familiarity.isfinite()].clamp(min=least)
        first, second = finite.quantile(finite.new_tensor(_QUANTILES)).tolist()
        return cls(log_sum, closeness, both, log_total, (first, second))

    def for_one_class(self) -> "Gate":
        """With the levels of a normal law. Under any such gate, scores rank rows as their
        familiarities do, so the same inputs are novel and get the empty set.
        """
        first, second = map(NormalDist().inv_cdf, _QUANTILES)
        return replace(self, levels=(first, second))

    def familiarity(self, totals: Totals) -> Tensor:
        """(n,) float64, in spreads. The KDE has a veto, since it alone sees a hole in a class."""
        both = self.both(self.log_sum(totals.log_sum) + self.closeness(totals.closeness))
        return both.minimum(self.log_total(totals.log_total) + _KDE_ALLOWANCE)

    def scores(self, scores: Tensor, familiarity: Tensor) -> Tensor:
        """Lowers (n, n_columns) log probabilities in place, the more the less familiar a row is.

        A class with odd rows of its own has a low threshold. Those rows are clearly of that class
        and an outlier seldom is, so the first step costs an unlikely class more.
        """
        first, second = ((level - familiarity[:, None]) * _SLOPE for level in self.levels)
        step, closed = log_add(-first, 0.0).neg_().exp_(), log_add(second, 0.0)
        scores.add_(scores.exp().mul_(step)).sub_(closed + 1.5 * step)
        return scores.nan_to_num_(-math.inf, neginf=-math.inf)


def distance_totals(distances: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The last three of `Totals`, from (n, n_classes)."""
    if TRACED.get():
        counts = distances.isfinite().double().sum(1)
        return distances.amin(1), distances.nan_to_num(posinf=0).sum(1), counts
    sums = row_sums(distances)
    counts = torch.full_like(sums, distances.shape[1])
    if len(gaps := sums.isinf().nonzero()[:, 0]):
        sums[gaps] = row_sums(distances[gaps].nan_to_num(posinf=0))
        counts[gaps] = distances[gaps].isfinite().sum(1).to(counts)
    return distances.amin(1).double(), sums.double(), counts.double()
