"""Which calibration rows each class is ranked among, and the promise that follows."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from cautious._base.errors import CautiousError, listing, warn
from cautious.conformal.levels import check_sizes, fewest_rows, too_small
from cautious.conformal.ranks import Ranks, p_value

OWN, POOLED, SHARED, NONE = "own", "pooled", "shared", "none"

# The finite scores of the chosen classes, (n_classes,) bool, as one stratum; with None, the pool's.
Among = Callable[[np.ndarray | None], Ranks]


@dataclass(frozen=True, eq=False)
class Strata:
    """A class that is too small for its α is *rare*. The rare classes share one stratum, or the
    pool's if even together they are too few.
    """

    labels: np.ndarray  # (n_classes,)
    alphas: np.ndarray  # (n_classes,) float64
    ranks: Ranks  # By class, or the pool's.
    grouped: bool
    promises: np.ndarray  # (n_classes,) of OWN, POOLED, SHARED and NONE
    shared: Ranks | None = None  # What the rare classes are ranked among.
    _unsaid: list[None] = field(default_factory=lambda: [None])

    @classmethod
    def of(
        cls,
        labels: np.ndarray,
        alphas: np.ndarray,
        ranks: Ranks,
        among: Among | None,
        grouped: bool,
    ) -> "Strata":
        """`among` is None if `ranks` are the pool's."""
        promises = np.full(len(labels), POOLED if among is None else OWN, dtype=object)
        if among is None:
            return cls(labels, alphas, ranks, grouped, promises)
        lost = ranks.thresholds(alphas).isinf().numpy(force=True)
        rare = lost | too_small(alphas, ranks.rows, ranks.units, grouped)
        for chosen in (rare, None) if rare.any() else ():
            if (shared := among(chosen)).units[0] >= fewest_rows(alphas[rare]).max():
                # A class whose rows had nothing to be compared with is not among the shared rows.
                promises[rare] = np.where(ranks.finite[rare] & (chosen is not None), SHARED, NONE)
                return cls(labels, alphas, ranks, grouped, promises, shared)
        return cls(labels, alphas, ranks, grouped, promises)

    @cached_property
    def rare(self) -> np.ndarray:
        """(n_classes,) bool."""
        return (self.promises == SHARED) | (self.promises == NONE)

    @cached_property
    def units(self) -> np.ndarray:
        """(n_classes,) int64: how many independent rows each class is ranked among."""
        return np.where(self.rare, self.shared.units if self.shared else 0, self.ranks.units)

    @property
    def levels(self) -> np.ndarray:
        """(n_classes,) float64: a class is in the set if its p-value is over this.

        It is α, unless there are too few independent rows for α.
        """
        return np.maximum(self.alphas, p_value(0, self.units))

    def thresholds(self) -> Tensor:
        """(n_classes,) float64, all finite: a class is in the set if its score is at least this."""
        if not self._ample:
            check_sizes(*self._sizes, self.grouped)
        if len(lost := self._lost):
            raise CautiousError(
                f"too many rows of {listing(map(repr, lost.tolist()))} have nothing left to be "
                "compared with once their copies and their group are left out, so no set could "
                "be empty. Add distinct rows or groups, or remove those classes."
            )
        if self.shared and self._unsaid:
            warn(" ".join(self.sentences()))
            self._unsaid.clear()
        return self._thresholds

    def p_values(self, scores: Tensor, draws: Tensor | None = None) -> Tensor:
        """As `Ranks.p_values`."""
        p = self.ranks.p_values(scores, draws)
        if self.shared:
            rare = torch.from_numpy(self.rare).to(p.device)
            p[:, rare] = self.shared.p_values(scores[:, rare], draws)
        return p

    def own_p(self, scores: Tensor, classes: Tensor) -> np.ndarray:
        """(n,) p-values of one class for each row."""
        values, numbers = scores.numpy(), classes.numpy()
        p = self.ranks.own_p(values, numbers * (len(self.ranks.rows) > 1))
        if self.shared:
            p = np.where(self.rare[numbers], self.shared.own_p(values, 0 * numbers), p)
        return p

    def lowest_over(self, levels: np.ndarray) -> Tensor:
        """(n_classes,) float64: the lowest calibration score whose p-value is over each level."""
        alphas = np.clip(levels, p_value(0, self.units), np.nextafter(1, 0))
        return replace(self, alphas=alphas)._thresholds

    def sentences(self) -> list[str]:
        """What holds for the rare classes."""
        found = []
        if len(names := self.labels[self.promises == SHARED]):
            found.append(
                f"{_classes(names)} too few independent calibration rows. The rare classes share "
                "one threshold, so they are covered as a group, and one of them may fall short."
            )
        if len(names := self.labels[self.promises == NONE]):
            found.append(
                f"{_classes(names)} no promise of coverage, for lack of independent calibration "
                "rows; the threshold is borrowed from other classes."
            )
        if found:
            needed = fewest_rows(self.alphas[self.rare]).max()
            found.append(f"A class needs {needed} such rows for a promise of its own.")
            if (
                not self.grouped
                and (self.rare & (self.ranks.rows >= needed) & (self.ranks.units < needed)).any()
            ):
                found.append(
                    "Rows that are very alike were taken for copies, which count once. If they "
                    "are independent, pass --near-copies 0 (near_copies=0)."
                )
        return found

    @cached_property
    def _sizes(self) -> tuple[np.ndarray | None, np.ndarray, np.ndarray, np.ndarray]:
        """The labels, α, rows and units of the strata that give thresholds of their own."""
        ranks, kept = self.ranks, ~self.rare
        if self.promises[0] == POOLED:
            return None, self.alphas[:1], ranks.rows, ranks.units
        return self.labels[kept], self.alphas[kept], ranks.rows[kept], ranks.units[kept]

    @cached_property
    def _ample(self) -> bool:
        _, alphas, _, units = self._sizes
        return bool((units >= fewest_rows(alphas)).all())

    @cached_property
    def _thresholds(self) -> Tensor:
        ranks = self.ranks
        thresholds = ranks.thresholds(self.alphas[: len(ranks.rows)]).expand(len(self.labels))
        for alpha in np.unique(self.alphas[self.rare]):
            assert self.shared is not None
            lowest = self.shared.thresholds(np.array([alpha])).item()
            these = torch.from_numpy(self.rare & (self.alphas == alpha)).to(thresholds.device)
            thresholds = thresholds.masked_fill(these, lowest)
        return thresholds

    @cached_property
    def _lost(self) -> np.ndarray:
        return self.labels[(self._thresholds == -math.inf).numpy(force=True)]


def _classes(labels: np.ndarray) -> str:
    names = listing(map(repr, labels.tolist()), 5)
    return f"Class {names} has" if len(labels) == 1 else f"{len(labels):,} classes ({names}) have"
