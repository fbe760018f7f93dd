"""Coverage within each site. A label is in the set if it passes its class's test or its site's.

A site ranks its calibration rows by a *key*, which is the p-value of a row's own class. No p-value
tells how far a score lies below all of its class, so there the key is that gap, and negative.
Otherwise a site that holds many of the classes' lowest scores would put every label in every set.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from cautious.conformal.levels import fewest_rows
from cautious.conformal.ranks import Ranks, one_unit_less, p_value
from cautious.conformal.strata import Strata

_TINY = 1e-300


@dataclass(frozen=True, eq=False)
class SiteTests:
    """Sites go by their numbers, and -1 is any other."""

    strata: Strata
    keys: Ranks  # By site.
    ratios: bool  # Whether scores are probabilities, whose gaps are taken in logs.
    _known: dict[int, Tensor] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        strata: Strata,
        count: int,
        scores: Tensor,
        classes: Tensor,
        weights: Tensor,
        sites: Tensor,
    ) -> "SiteTests":
        """For the pool's rows that have a site and a finite score. Each is (n,), on the CPU."""
        units, ratios = strata.units[classes], bool((scores >= 0).all())
        second = strata.lowest_over(p_value(1, strata.units)).cpu()[classes]
        p = torch.from_numpy(one_unit_less(strata.own_p(scores, classes), units))
        keys = torch.where(scores < second, _gaps(scores, second, ratios), p)
        return cls(strata, Ranks(keys, weights, sites, count), ratios)

    @cached_property
    def promised(self) -> np.ndarray:
        """(n_sites,) bool: those with enough independent rows for α."""
        return self.keys.units >= fewest_rows(self.strata.alphas).max()

    def thresholds(self, sites: Tensor) -> Tensor:
        """(n, n_classes) float64: the score from which a label passes its row's site's test."""
        present, places = self._lenders(sites).unique(return_inverse=True)
        for site in set(present.tolist()) - self._known.keys():
            self._known[site] = self._thresholds(*self._steps(site)[:2])
        return torch.stack([self._known[site] for site in present.tolist()])[places]

    def p_values(self, scores: Tensor, p: Tensor, sites: Tensor) -> Tensor:
        """(n, n_classes) float64 under the sites' tests, where `p` is under the classes'."""
        lowest, sites = self._lowest.to(p), self._lenders(sites)
        keys = torch.where(scores < lowest, _gaps(scores.double(), lowest, self.ratios), p)
        for site in sites.unique().tolist():
            ordered, steps, floor = self._steps(site)
            rows, table = (sites == site).to(p.device), p.new_tensor(np.append(floor, steps))
            keys[rows] = table[torch.searchsorted(p.new_tensor(ordered), keys[rows], right=True)]
        return keys

    def _lenders(self, sites: Tensor) -> Tensor:
        return sites.where(torch.from_numpy(np.append(self.promised, False))[sites], -1)

    def _steps(self, site: int) -> tuple[np.ndarray, np.ndarray, float]:
        """Sorted keys, the p-value from each on, and that below them all."""
        return self._careful if site < 0 else self.keys.steps(site)

    @cached_property
    def _careful(self) -> tuple[np.ndarray, np.ndarray, float]:
        """The highest p-value that any site with a promise would give."""
        lenders = map(self.keys.steps, np.flatnonzero(self.promised).tolist())
        keys, steps, floors = zip((np.ones(1), np.zeros(1), 0.0), *lenders, strict=True)
        order = np.argsort(joined := np.concatenate(keys))
        highest = np.maximum.accumulate(np.concatenate(steps)[order]).clip(max(floors))
        return joined[order], highest, max(floors)

    @cached_property
    def _lowest(self) -> Tensor:
        return self.strata.lowest_over(p_value(0, self.strata.units)).cpu()

    def _thresholds(self, keys: np.ndarray, steps: np.ndarray) -> Tensor:
        least = np.append(keys, math.inf)[np.searchsorted(steps, self.strata.alphas, "right")]
        within = self.strata.lowest_over(np.nextafter(least, 0)).cpu()
        gaps, lowest = torch.from_numpy(least), self._lowest
        below = lowest.clamp(min=_TINY) * gaps.exp() if self.ratios else lowest + gaps
        below = below.masked_fill(below < 2 * _TINY, 0) if self.ratios else below
        return torch.where(gaps < 0, below, within).masked_fill(gaps > 1, math.inf)


def _gaps(scores: Tensor, others: Tensor, ratios: bool) -> Tensor:
    return (scores.clamp(min=_TINY) / others.clamp(min=_TINY)).log() if ratios else scores - others
