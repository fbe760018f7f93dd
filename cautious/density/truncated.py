"""An approximate sum: the neighbours that FAISS proposes, or Jensen's bound where that is larger.

Both are lower bounds of the exact sum. Without the second, a class with no neighbour would score
-∞, its threshold could too, and no set would be empty.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from cautious._base.arrays import by_class
from cautious._base.progress import blocks
from cautious.density.index import MAX_NEIGHBORS, NeighborIndex
from cautious.density.leave_out import LeaveOut
from cautious.density.products import products
from cautious.density.rows import (
    Rows,
    class_sums,
    distance_blocks,
    distances_from,
    round_rows,
    squared_distances,
)

_SPARE = 8  # Candidates beyond k at the first try, for the rows that are left out.


@dataclass(frozen=True, eq=False)
class Truncation:
    neighbors: int
    index: NeighborIndex
    # Each class's mean, with the mean of its rows' squared lengths as its norm: the squared
    # distance to it is then the mean squared distance to the class's rows.
    means: Rows

    @classmethod
    def build(cls, rows: Rows, counts: np.ndarray, neighbors: int, seed: int) -> "Truncation":
        ends = counts.cumsum()
        means = [_mean(rows[end - count : end]) for end, count in zip(ends, counts, strict=True)]
        return cls(neighbors, NeighborIndex.build(rows, seed), Rows.concat(means))

    def with_class(self, number: int, at: int, rows: Rows) -> "Truncation":
        means = self.means.inserting(number, _mean(rows))
        return replace(self, index=self.index.inserting(at, rows), means=means)

    def only(self, classes: np.ndarray, rows: np.ndarray) -> "Truncation":
        return replace(self, index=self.index.only(rows), means=self.means[classes])


class TruncatedSum:
    """As `ExactSum`, from below."""

    def __init__(
        self,
        rows: Rows,
        counts: np.ndarray,
        bandwidth: float,
        truncation: Truncation,
    ) -> None:
        self.rows, self.truncation, device = rows, truncation, rows.values.device
        self.rate = 1 / (2 * bandwidth**2)
        self.starts = np.concatenate([[0], counts.cumsum()])
        self.log_counts = torch.from_numpy(np.log(counts)).to(device)
        self.classes = torch.from_numpy(np.repeat(np.arange(len(counts)), counts)).to(device)

    def __call__(self, queries: Rows, leave_out: LeaveOut | None = None) -> Tensor:
        """(n_queries, n_classes) float64."""
        count = self.truncation.neighbors + (0 if leave_out is None else _SPARE)
        found, distances = self._neighbors(queries, leave_out, min(count, MAX_NEIGHBORS))
        exponents, classes = distances.mul_(-self.rate), self.classes[found]
        bounds = self._jensen(queries, leave_out)
        peaks = bounds.clamp(min=torch.finfo(bounds.dtype).min).scatter_reduce_(
            1, classes, exponents, "amax"
        )
        kernels = exponents.sub_(peaks.gather(1, classes)).exp_()
        sums = torch.zeros_like(peaks).scatter_add_(1, classes, kernels).gather(1, classes)
        sums = sums.log_().add_(peaks.gather(1, classes))
        return bounds.scatter_reduce_(1, classes, sums, "amax")

    def _neighbors(
        self, queries: Rows, leave_out: LeaveOut | None, count: int
    ) -> tuple[Tensor, Tensor]:
        """(n_queries, k) row numbers and their exact squared distances, +∞ where there is none.

        Rows that are left out make room for others, so that a query has as many as a new input.
        """
        k = self.truncation.neighbors
        found = self.truncation.index.search(queries, count, k)
        missing = found < 0
        distances = self._distances(queries, found.clamp_(min=0)).masked_fill_(missing, math.inf)
        if leave_out is None:
            return found, distances
        skipped = leave_out.skips(found) | missing
        kept = skipped.argsort(dim=1, stable=True)[:, :k]
        found, distances = (
            found.gather(1, kept),
            distances.masked_fill_(skipped, math.inf).gather(1, kept),
        )
        short = (count - skipped.sum(1) < k) & ~missing[:, -1]
        if short.any() and count < MAX_NEIGHBORS:
            more = min(4 * count, MAX_NEIGHBORS)
            again = leave_out[short.numpy(force=True)]
            found[short], distances[short] = self._neighbors(queries[short], again, more)
        return found, distances

    def _distances(self, queries: Rows, found: Tensor) -> Tensor:
        """(n_queries, count) float64."""
        dots = torch.empty_like(found, dtype=torch.float64)
        # A few queries meet all of their candidates at once: the time goes into fetching the rows.
        together = max(1, (32_768 if found.is_cuda else 1024) // found.shape[1])
        for block in blocks(len(queries), min(together, 64)):
            candidates = self.rows.values.index_select(0, found[block].flatten())
            pairs = products(candidates, queries.values[block]).view(*found[block].shape, -1)
            dots[block] = pairs.diagonal(dim1=0, dim2=2).T
        return distances_from(dots, queries, self.rows.scales[found], self.rows.norms[found])

    def _jensen(self, queries: Rows, leave_out: LeaveOut | None) -> Tensor:
        """(n_queries, n_classes) float64: log n_y less the mean squared distance over 2h²."""
        distances = squared_distances(queries, self.truncation.means, torch.float64)
        bounds = distances.mul_(-self.rate).add_(self.log_counts)
        if leave_out is None:
            return bounds
        for number, members in enumerate(by_class(leave_out.classes)):
            own = slice(self.starts[number], self.starts[number + 1])
            for block, distances in distance_blocks(queries[members], self.rows[own]):
                kept = ~leave_out[members[block]].of_rows(own).mask(bounds.device)
                count = kept.sum(1).double()
                bound = count.log() - self.rate * (distances * kept).sum(1) / count.clamp(min=1)
                whole = bounds[members[block], number]
                bounds[members[block], number] = torch.where(kept.all(1), whole, bound)
        return bounds


def _mean(rows: Rows) -> Rows:
    mean = class_sums(rows, np.arange(len(rows)), np.array([len(rows)])) / len(rows)
    return round_rows(mean.to(rows.float_dtype), rows.wide).replace(norms=rows.norms.mean()[None])
