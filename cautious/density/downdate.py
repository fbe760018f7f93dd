"""Distances under the Gaussians that a refit without each query's kin would give.

In whitened space the covariance is I. Taking rows out moves their classes' means and subtracts
ZᵀZ from I, where Z has a row for each of them. Woodbury's identity inverts that at the cost of a
small matrix. A large group is taken out once for all of its queries, and their other kin after it.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from cautious._base.devices import full_precision
from cautious.density.covariance import Covariance
from cautious.density.gaussian import Gaussians, distances_to
from cautious.density.kde import KernelDensity
from cautious.density.leave_out import LeaveOut
from cautious.density.rows import Rows, class_sums, project, round_rows
from cautious.density.stack import Stack

_BLOCK_VALUES = 7 << 20
_SMALL_GROUP = 256  # In queries times rows. Up to it, a group's rows are listed for each query.


class Centres(NamedTuple):
    means: Tensor  # (n, width)
    counts: Tensor  # (n,), in the means' type: how many rows each is the mean of

    def at(self, index: np.ndarray) -> "Centres":
        chosen = torch.from_numpy(index).to(self.means.device)
        return Centres(self.means.index_select(0, chosen), self.counts[chosen])

    def less(self, sums: Tensor, counts: Tensor) -> "Centres":
        """Without so many rows of each, whose offsets from its mean have these `sums`."""
        left = self.counts - counts
        return Centres(self.means.addcdiv(sums, left.clamp(min=1)[:, None], value=-1), left)


@dataclass(frozen=True, eq=False)
class Frame:
    """The Gaussians without at most one large group, in their own whitened space."""

    covariance: Covariance
    classes: Centres  # Of all rows, for the classes that are asked about.
    rounded: Rows  # The same means.
    sampled: Centres  # Of the covariance's sample, for every class in it.
    turn: tuple[Tensor, Tensor] | None = None  # From the covariance's whitened space to this one.

    def whiten(self, rows: Rows) -> Tensor:
        return self.turned(self.covariance.whiten(rows))

    def turned(self, points: Tensor) -> Tensor:
        return points if self.turn is None else points.addmm(points @ self.turn[0], self.turn[1])


class Downdate:
    """What the queries leave out. It serves for any covariance from the same `sample`."""

    def __init__(
        self,
        density: KernelDensity,
        sample: np.ndarray,
        table: Stack,
        queries: np.ndarray,
        without: LeaveOut,
        only: int | None = None,
    ) -> None:
        """queries: places in `table`, which begins with the density's rows. `only` asks about one
        class.
        """
        self.density, self.table, self.queries = density, table, queries
        self.asked = slice(0, len(density.counts)) if only is None else slice(only, only + 1)
        self.groups, self.pairs = _large_groups(without)
        gone = np.concatenate([self.pairs.indices, *(rows for _, rows in self.groups)])
        touched = np.bincount(density.classes[gone], minlength=len(density.counts)) > 0
        # Only the means that move are needed to more bits than the Gaussians keep.
        self.moving = np.flatnonzero(touched[self.asked])
        self.means = density.means_of(self.moving + self.asked.start)
        moved = touched[density.classes[sample]]
        sample = sample[moved]
        _, numbers, counts = np.unique(
            density.classes[sample], return_inverse=True, return_counts=True
        )
        sums = class_sums(density.rows, sample, counts)
        self.sampled = Centres(sums / sums.new_tensor(counts)[:, None], sums.new_tensor(counts))
        self.sampled_class = np.full(len(density.rows), -1)  # A row's place in `sampled`.
        self.sampled_class[sample] = numbers

    def distances(self, gaussians: Gaussians) -> Iterator[tuple[np.ndarray, Tensor]]:
        """Some queries' numbers and their (n, n_classes) squared distances, until all have come.

        The distance to a class with no row left is +∞.
        """
        covariance, rounded = gaussians.covariance, gaussians.means[self.asked]
        means = rounded.points()
        means[torch.from_numpy(self.moving)] = covariance.whiten_means(self.means)
        classes = Centres(means, means.new_tensor(self.density.counts[self.asked]))
        sampled = Centres(
            covariance.whiten_means(self.sampled.means), self.sampled.counts.to(means)
        )
        whole = Frame(covariance, classes, rounded, sampled)
        most = _BLOCK_VALUES * (16 if classes.means.is_cuda else 1) // max(classes.means.shape)
        for asking, rows in self.groups:
            frame = self._without_group(whole, rows) if len(rows) else whole
            loads = np.diff(self.pairs.indptr)[asking].clip(1).cumsum()
            for part in np.split(asking, np.flatnonzero(np.diff((loads - 1) // most)) + 1):
                yield part, self._without_pairs(frame, part)

    @full_precision()
    def _without_group(self, whole: Frame, rows: np.ndarray) -> Frame:
        density, covariance = self.density, whole.covariance
        # The means are mended before they are whitened: in float64, since few rows may be left.
        own = rows[self._columns(rows) >= 0]
        touched, counts = np.unique(self._columns(own), return_counts=True)
        means = _select(self.means, np.searchsorted(self.moving, touched))
        before = Centres(means, means.new_tensor(density.counts[touched + self.asked.start]))
        taken = means.new_tensor(counts)
        sums = class_sums(density.rows, own, counts) - before.means * taken[:, None]
        after = before.less(sums, taken)
        classes = _replaced(
            whole.classes, touched, Centres(covariance.whiten_means(after.means), after.counts)
        )
        frame, sampled = whole, whole.sampled
        if len(rows := rows[self.sampled_class[rows] >= 0]):
            touched, entries = np.unique(self.sampled_class[rows], return_inverse=True)
            points = covariance.whiten(density.rows[rows])
            lost, after = _lost_scatter(points, entries, sampled.at(touched), covariance.freedom)
            if len(lost) > lost.shape[1]:
                lost = torch.linalg.qr(lost, mode="r").R
            # I + Zᵀ(LLᵀ + L)⁻¹Z is a square root of (I - ZᵀZ)⁻¹, where LLᵀ = I - ZZᵀ.
            lower = _factor(lost)
            solved = torch.linalg.solve_triangular(lower, lost, upper=False)
            lower.diagonal().add_(1)
            solved = torch.linalg.solve_triangular(lower.T, solved, upper=True)
            frame = replace(whole, turn=(solved.T, lost))
            sampled = _replaced(sampled, touched, after)
        classes, sampled = (c._replace(means=frame.turned(c.means)) for c in (classes, sampled))
        rounded = round_rows(classes.means.clone(), density.rows.wide)
        return replace(frame, classes=classes, rounded=rounded, sampled=sampled)

    @full_precision()
    def _without_pairs(self, frame: Frame, asking: np.ndarray) -> Tensor:
        pairs = self.pairs[asking]
        askers, rows = np.repeat(np.arange(len(asking)), np.diff(pairs.indptr)), pairs.indices
        columns, sampled = self._columns(rows), self.sampled_class[rows]
        points, others = self._points(frame, asking, rows[(columns >= 0) | (sampled >= 0)])
        distances = distances_to(points.clone(), frame.rounded)

        # An entry is a query and a class whose mean moves for it.
        moves = columns >= 0
        movers, moved, entries = _entries(askers[moves], columns[moves])
        centres = frame.classes.at(moved)
        centres = centres.less(*_offset_sums(others(rows[moves]), entries, centres)[1:])
        offsets = centres.means.sub_(_select(points, movers))
        own = torch.linalg.vector_norm(offsets, dim=1).square_().nan_to_num_(math.inf, math.inf)

        if (counted := sampled >= 0).any():
            _, touched, entries = _entries(askers[counted], sampled[counted])
            lost, _ = _lost_scatter(
                others(rows[counted]), entries, frame.sampled.at(touched), frame.covariance.freedom
            )
            for some, (places, listed) in _like_sizes(askers[counted], len(asking)):
                stacked = _select(lost, places).mul_(lost.new_tensor(listed)[:, :, None])
                spots, filled = _padded(movers, some)
                growth = _growth(stacked, points[some], frame.rounded, _select(offsets, spots))
                growth.nan_to_num_(math.inf, math.inf)
                distances[some] += growth[:, : distances.shape[1]]
                own[spots[filled]] += growth[:, distances.shape[1] :][filled]
        distances[movers, moved] = own.masked_fill_(centres.counts == 0, math.inf)
        return distances.index_fill_(1, (frame.classes.counts == 0).nonzero()[:, 0], math.inf)

    def _points(
        self, frame: Frame, asking: np.ndarray, rows: np.ndarray
    ) -> tuple[Tensor, Callable[[np.ndarray], Tensor]]:
        """The whitened queries, and a function that gives any of the whitened `rows`."""
        queries = self.queries[asking]
        needed = np.unique(np.append(rows, queries))
        table = frame.whiten(self.table[needed])

        def others(positions: np.ndarray) -> Tensor:
            return _select(table, np.searchsorted(needed, positions))

        return others(queries), others

    def _columns(self, rows: np.ndarray) -> np.ndarray:
        """Each row's class among those that are asked about, or -1."""
        classes = self.density.classes[rows]
        inside = (self.asked.start <= classes) & (classes < self.asked.stop)
        return np.where(inside, classes - self.asked.start, -1)


def _large_groups(without: LeaveOut) -> tuple[list[tuple[np.ndarray, np.ndarray]], csr_array]:
    """The queries and rows of each large group, after the other queries with no rows; and the
    (n_queries, n_rows) pairs that each query leaves out besides.
    """
    queries, rows = without.members()
    large = np.diff(queries.indptr) * np.diff(rows.indptr) > _SMALL_GROUP
    small = np.flatnonzero(~large)
    rest = np.ones(len(without), dtype=bool)
    groups = []
    for number in np.flatnonzero(large):
        asking, own = (
            side.indices[side.indptr[number] : side.indptr[number + 1]].astype(np.int64)
            for side in (queries, rows)
        )
        groups.append((asking, own))
        rest[asking] = False
    if rest.any():
        groups.insert(0, (np.flatnonzero(rest), np.empty(0, dtype=np.int64)))
    pairs = csr_array(without.outside_groups() + queries[small].T @ rows[small])
    pairs.sort_indices()
    return groups, pairs


def _offset_sums(
    points: Tensor, entries: np.ndarray, centres: Centres
) -> tuple[Tensor, Tensor, Tensor]:
    """The points' offsets from their entries' centres, and each entry's sum and count of them."""
    index = torch.from_numpy(entries).to(points.device)
    offsets = points.sub_(centres.means.index_select(0, index))
    counts = index.bincount(minlength=len(centres.counts)).to(points)
    if len(counts) == len(index) and (np.diff(entries) > 0).all():
        return offsets, offsets, counts
    return offsets, torch.zeros_like(centres.means).index_add_(0, index, offsets), counts


def _lost_scatter(
    points: Tensor, entries: np.ndarray, centres: Centres, freedom: int
) -> tuple[Tensor, Centres]:
    """Z, with a row for each point, such that the covariance loses ZᵀZ when the points leave their
    entries' `centres`; and the centres after that.
    """
    offsets, sums, counts = _offset_sums(points, entries, centres)
    after = centres.less(sums, counts)
    # The rows that stay are then closer to their new mean, which is a further loss.
    pulls = ((centres.counts / after.counts.clamp(min=1)).sqrt() - 1) / counts
    pulls = pulls.masked_fill_(after.counts == 0, 0)
    return offsets.add_(_select(sums * pulls[:, None], entries)).div_(freedom**0.5), after


def _growth(lost: Tensor, points: Tensor, means: Rows, offsets: Tensor) -> Tensor:
    """How much the squared distances from `points`, (n, width), grow when each one's covariance
    loses the ZᵀZ of its `lost`, (n, k, width): to all `means`, and along its own `offsets`.
    """
    lower, own = _factor(lost), lost @ torch.cat([points[:, None], offsets], 1).mT
    flat = round_rows(lost.flatten(0, 1), means.wide)
    along = project(flat, means, lost.dtype).view(*lost.shape[:2], -1).sub_(own[:, :, :1])
    along = torch.cat([along, own[:, :, 1:]], 2)
    if lost.shape[1] == 1:  # A batch of 1 × 1 solves is many times slower.
        return along.div_(lower).square_()[:, 0]
    return torch.linalg.solve_triangular(lower, along, upper=False).square_().sum(1)


def _factor(lost: Tensor) -> Tensor:
    """The lower L with LLᵀ = I - ZZᵀ, for one Z or a batch.

    Where the rows held nearly all of the variance along an axis, rounding can take more than all.
    """
    matrix = (lost @ lost.mT).neg_()
    diagonal, slack = matrix.diagonal(dim1=-2, dim2=-1).add_(1), 1e-6
    while (result := torch.linalg.cholesky_ex(matrix)).info.any() and slack < 1:
        diagonal += slack * (result.info != 0)[..., None]
        slack *= 10
    return result.L


def _entries(askers: np.ndarray, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct pairs of query and class, sorted, and each given pair's place among them."""
    width = classes.max(initial=0) + 1
    keys, places = np.unique(askers * width + classes, return_inverse=True)
    return keys // width, keys % width, places


def _like_sizes(
    askers: np.ndarray, total: int
) -> Iterator[tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]]:
    """The queries that occur about equally often in the sorted `askers`, and `_padded` for them."""
    sizes = np.bincount(askers, minlength=total)
    kinds = np.where(sizes > 0, np.ceil(2 * np.log2(sizes.clip(1))), -1)
    for kind in np.unique(kinds[kinds >= 0]):
        some = np.flatnonzero(kinds == kind)
        yield some, _padded(askers, some)


def _padded(askers: np.ndarray, some: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(len(some), k): where each stands in the sorted `askers`, and which places are real."""
    first, last = (np.searchsorted(askers, some, side) for side in ("left", "right"))
    places = first[:, None] + np.arange((last - first).max())
    return np.where(places < last[:, None], places, 0), places < last[:, None]


def _select(table: Tensor, index: np.ndarray) -> Tensor:
    chosen = torch.from_numpy(index.ravel()).to(table.device)
    return table.index_select(0, chosen).view(*index.shape, table.shape[1])


def _replaced(centres: Centres, index: np.ndarray, new: Centres) -> Centres:
    chosen = torch.from_numpy(index).to(centres.means.device)
    pairs = zip(centres, new, strict=True)
    return Centres(*(old.index_copy(0, chosen, part.to(old)) for old, part in pairs))
