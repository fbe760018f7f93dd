"""A conformal test martingale (Vovk): it bets that a stream's ranks will be low.

If the stream is exchangeable, the ranks are independent and uniform, and by Ville's inequality the
wealth ever reaches c with probability at most 1 / c.
"""

import math
from itertools import product

import numpy as np

_BINS = 256
# Each bet is that a share of the inputs falls into a tail.
_TAILS, _SHARES = np.transpose(list(product((0.01, 0.05, 0.2, 0.5), (0.15, 0.5))))
_EARLY = 300  # The stakes on changes that start after so many inputs shrink ever more slowly.
_MOST = 1e300


class Martingale:
    """Over several statistics, each given as its smoothed p-value among the calibration rows.

    An input is ranked twice: among those rows and the inputs so far, which sees a stream that was
    odd from the start, and among the inputs alone, which sees any change in it. Counts in bins take
    the place of the values, so an input costs the same however many came before.
    """

    def __init__(self, n_statistics: int, units: int, seed: int) -> None:
        """units: how many independent calibration rows there are."""
        gaps = np.linspace(0, units + 1, min(_BINS, units + 1) + 1).round()
        self._edges = gaps[1:-1] / (units + 1)
        self._counts = np.zeros((2, n_statistics, len(gaps) - 1))
        self._counts[0] = np.diff(gaps)  # A new input is as likely to fall into any gap.
        self._own = np.array([[0.0], [1.0]])
        self._wealth = np.zeros((2, n_statistics, len(_TAILS)))
        self._rng = np.random.default_rng(seed)
        self.steps, self.value = 0, 1.0

    def step(self, p: np.ndarray) -> None:
        """p: (n_statistics,)."""
        bins, each = np.searchsorted(self._edges, p), np.arange(len(p))
        reached, here = self._counts.cumsum(2), self._counts[:, each, bins]
        tied = self._rng.random(len(p)) * (here + self._own)
        ranks = (reached[:, each, bins] - here + tied) / (reached[:, :, -1] + self._own)
        self._counts[:, each, bins] += 1
        # A part of the stake is kept for each later start, so a long quiet run blunts little.
        before, after = (1 / (1 + math.log1p((self.steps + k) / _EARLY)) for k in (0, 1))
        gains = 1 - _SHARES + (ranks[:, :, None] < _TAILS) * (_SHARES / _TAILS)
        self._wealth = ((self._wealth + before - after) * gains).clip(max=_MOST)
        self.steps, self.value = self.steps + 1, float(self._wealth.mean() + after)
