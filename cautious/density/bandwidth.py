"""The automatic bandwidth: the one under which left-out rows best predict their labels."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from cautious._base.arrays import by_class
from cautious.density.leave_out import LeaveOut
from cautious.density.rows import Rows, squared_distances

_SAMPLE_ROWS = 16_384
_MIN_CLASS_ROWS = 64
_QUERIES = 1024
_MAX_DIMENSION = 24
_GRID = [2 ** (step / 2) for step in range(-4, 9)]  # Multiples of the first guess at h².
_TOLERANCE = 0.005  # Nats of cross-entropy that count as a tie.


def tuning_sample(
    classes: np.ndarray, rng: np.random.Generator, class_rows: int = _MIN_CLASS_ROWS
) -> np.ndarray:
    """Positions of a bounded sample, sorted by class. With very many classes it takes some of
    them, because thinning them all below `class_rows` would push every row's neighbours away.
    """
    members = by_class(classes)
    most = max(class_rows, _SAMPLE_ROWS // len(members))
    order = rng.permutation(len(members))
    sizes = np.array([min(most, len(members[number])) for number in order])
    chosen = np.sort(order[sizes.cumsum() <= _SAMPLE_ROWS])
    return np.concatenate([rng.permutation(members[number])[:most] for number in chosen])


def choose_bandwidth(
    rows: Rows, classes: Tensor, kin_of: Callable[[np.ndarray], LeaveOut], rng: np.random.Generator
) -> float:
    """h for `rows`, which are sorted by class; classes: (n,) int64. `kin_of` says which of
    the rows those at some positions must be scored without.

    The first guess at h² is the squared distance to a row's √n-th neighbour in its class, over the
    dimension (embeddings behave as if they had about 24). Of the grid points around it that tie
    for the lowest leave-one-out cross-entropy, the nearest wins. That settles the cases in which
    the labels say nothing about h: one class, and classes that never overlap.
    """
    _, classes, counts = classes.unique_consecutive(return_inverse=True, return_counts=True)
    chosen = torch.from_numpy(np.sort(rng.permutation(len(rows))[:_QUERIES]))
    queries, truth = rows[chosen], classes[chosen]
    distances = squared_distances(rows, queries)
    distances.masked_fill_(kin_of(chosen.numpy()).mask(distances.device).T, math.inf)

    reaches = []
    ends = counts.cumsum(0).tolist()
    for number in truth.unique().tolist():
        members = slice(ends[number] - int(counts[number]), ends[number])
        asking = (truth == number).nonzero()[:, 0]
        own = distances[members, int(asking[0]) : int(asking[-1]) + 1]
        own = own.masked_fill(own <= queries[asking].rounding(), math.inf)  # Ties by chance.
        neighbour = own.isfinite().sum(0, keepdim=True).double().sqrt().long().clamp_(min=1) - 1
        nearest = own.topk(int(neighbour.max()) + 1, dim=0, largest=False).values
        reaches.append(nearest.gather(0, neighbour)[0])
    reach = torch.cat(reaches)
    usable = reach.isfinite()
    if not usable.any():  # No class has two distinct rows.
        return math.sqrt(rows.norms.mean().item() / _MAX_DIMENSION) or 1.0
    guess = reach[usable].median().item() / min(rows.values.shape[1], _MAX_DIMENSION)

    exponents = distances.sub_(distances.amin(0)).div_(-2 * guess * math.log(2)).float()
    losses = _cross_entropies(exponents, classes, counts, truth)[:, usable].mean(1).tolist()
    tied = [
        step for step, loss in zip(_GRID, losses, strict=True) if loss <= min(losses) + _TOLERANCE
    ]
    return math.sqrt(guess * min(tied, key=lambda step: abs(math.log(step))))


def _cross_entropies(exponents: Tensor, classes: Tensor, counts: Tensor, truth: Tensor) -> Tensor:
    """(len(_GRID), n_queries) from base-2 exponents (n_rows, n_queries) whose largest is 0."""
    sums = exponents.new_zeros(len(_GRID), len(counts), len(truth))
    for part, owners in zip(exponents.split(1024), classes.split(1024), strict=True):
        for step, total in zip(_GRID, sums, strict=True):
            total.index_add_(0, owners, (part / step).clamp_(min=-100).exp2_())
    sums /= counts[:, None]
    own = sums[:, truth, torch.arange(len(truth), device=truth.device)]
    return (sums.sum(1) / own).log()
