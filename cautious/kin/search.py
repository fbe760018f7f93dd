"""Finding the pairs of rows that are close or equal, a bounded block at a time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cautious._base.arrays import by_class, spread_out
from cautious._base.progress import blocks
from cautious.density.products import products
from cautious.kin.sketches import UNIT, Sketches

_BLOCK_QUERIES = 512
_BLOCK_VALUES = 1 << 20
# From so many pairs on, a query meets only the rows of the few cells that are nearest to it.
_MANY_PAIRS, _CELLS, _PROBED_CELLS = 10**10, 256, 16
_ROUNDING = 0.02  # Of a cosine between int8 directions, at the very most.


class Pairs(NamedTuple):
    """Each is (n_pairs,). A query's pairs stand together."""

    queries: np.ndarray
    rows: np.ndarray
    cosines: np.ndarray

    def where(self, kept: np.ndarray) -> "Pairs":
        return Pairs(*(values[kept] for values in self))


def within_classes(
    queries: Sketches, rows: Sketches, limits: np.ndarray, device: torch.device
) -> Iterator[Pairs]:
    """Pairs of one class whose cosine is over its limit; limits: (n_classes,)."""
    directions = queries.traits.directions, rows.traits.directions
    return _above(queries, rows, *directions, limits[queries.classes], True, device)


def across_classes(
    queries: Sketches, rows: Sketches, limit: float, device: torch.device
) -> Iterator[Pairs]:
    """Pairs under different labels that are as close as a cosine of `limit` puts two of one class.

    A misfiled row is far from the mean of its label, so the nearer of the two means sets the scale.
    """
    distances = queries.bearings[1]
    reach = 2 * (1 - limit) * queries.traits.lengths.square()
    # A row within a query's reach lies in a cone around it, which one product can test.
    cones = (1 - reach / distances.square()).clamp(min=limit**2).sqrt().numpy() - _ROUNDING
    for pairs in _in_cones(queries, rows, cones, device):
        for block in blocks(len(pairs.rows), 16_384):
            asking, found = pairs.queries[block], pairs.rows[block]
            gaps = (queries.points(asking) - rows.points(found)).square().sum(1)
            scales = queries.traits.lengths[asking].minimum(rows.traits.lengths[found])
            cosines = (1 - gaps / (2 * scales.square())).numpy()
            yield Pairs(asking, found, cosines).where(cosines > limit)


def equal(queries: Sketches, rows: Sketches) -> Iterator[Pairs]:
    """Pairs with the same contents, in any classes."""
    asking = np.flatnonzero(queries.traits.contents.numpy())
    if not len(asking):
        return
    hashes, wanted = rows.traits.contents.numpy(), queries.traits.contents.numpy()[asking]
    order = hashes.argsort(kind="stable")
    first, last = (np.searchsorted(hashes, wanted, side, order) for side in ("left", "right"))
    counts = last - first
    cuts = np.flatnonzero(np.diff(counts.cumsum() // _BLOCK_VALUES)) + 1
    for part in np.split(np.arange(len(asking)), cuts):
        sizes = counts[part]
        places = np.repeat(last[part] - sizes.cumsum(), sizes) + np.arange(sizes.sum())
        yield Pairs(np.repeat(asking[part], sizes), order[places], np.ones(len(places)))


def _in_cones(
    queries: Sketches, rows: Sketches, cones: np.ndarray, device: torch.device
) -> Iterator[Pairs]:
    """Pairs of two classes whose bearings' cosine is over the query's limit in `cones`."""
    left, right = queries.bearings[0], rows.bearings[0]
    if len(queries) * len(rows) < _MANY_PAIRS or device.type == "cuda":
        yield from _above(queries, rows, left, right, cones, False, device)
        return
    centres = right[spread_out(len(rows), _CELLS)]
    probed, cells = (
        torch.cat([products(part, centres).topk(count).indices for part in side.split(8192)])
        for side, count in ((left, _PROBED_CELLS), (right, 1))
    )
    members = (by_class(side.numpy().ravel(), len(centres)) for side in (probed, cells))
    for places, own in zip(*members, strict=True):
        if len(asking := places // _PROBED_CELLS) and len(own):
            sides = queries[asking], rows[own], left[asking], right[own]
            for pairs in _above(*sides, cones[asking], False, device):
                yield Pairs(asking[pairs.queries], own[pairs.rows], pairs.cosines)


def _above(
    queries: Sketches,
    rows: Sketches,
    left: Tensor,
    right: Tensor,
    limits: np.ndarray,
    same_class: bool,
    device: torch.device,
) -> Iterator[Pairs]:
    """Pairs of the same class, or of two, whose directions' cosine is over the query's limit."""
    query_order, row_order = (
        np.arange(len(side)) if side.order is None else side.order for side in (queries, rows)
    )
    right = (right if rows.order is None else right[torch.from_numpy(row_order)]).to(device)
    row_classes = rows.classes if rows.order is None else rows.classes[row_order]
    theirs = torch.from_numpy(row_classes).to(device, torch.int32)
    scale = 8 if device.type == "cuda" else 1
    most = _BLOCK_QUERIES if same_class else max(_BLOCK_QUERIES, _BLOCK_VALUES // max(1, len(rows)))
    for block in blocks(len(queries), scale * most):
        asking = query_order[block]
        classes, directions = queries.classes[asking], left[asking].to(device)
        own = torch.from_numpy(classes).to(theirs)
        bounds = torch.from_numpy(limits[asking] * UNIT**2).to(device, torch.int32)
        start, stop = np.searchsorted(row_classes, [classes[0], classes[-1] + 1]).tolist()
        spans = [(start, stop)] if same_class else [(0, len(rows))]
        if not same_class and classes[0] == classes[-1]:
            spans = [(0, start), (stop, len(rows))]
        step = scale**2 * _BLOCK_VALUES // max(len(asking), 32)
        space = bounds.new_empty(len(asking) * min(step, len(rows)))
        for first, last in (
            (a, min(a + step, end)) for at, end in spans for a in range(at, end, step)
        ):
            out = space[: len(asking) * (last - first)].view(len(asking), -1)
            dots = products(directions, right[first:last], out=out)
            if not len(near := (dots.amax(1) > bounds).nonzero()[:, 0]):
                continue
            dots = dots.index_select(0, near)
            over = dots > bounds[near, None]
            over &= (own[near, None] == theirs[first:last]) == same_class
            ones, others = over.nonzero().T
            found = near[ones], others, dots[ones, others]
            some, places, values = (part.numpy(force=True) for part in found)
            yield Pairs(asking[some], row_order[first + places], values / UNIT**2)
