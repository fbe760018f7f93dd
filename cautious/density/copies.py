"""Near-copies: rows so close to a row of their class that they are no new evidence about it.

Scored against its own near-copies, a row looks far more typical than a new input ever will, and
thresholds set on such scores cover almost nothing.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from cautious._base.arrays import Columns, collect
from cautious._base.progress import blocks
from cautious.density.rows import EMBEDDING_COLUMNS, Rows, squared_distances

NEAR_COPY = 0.15  # Of a row's median squared distance to its class.
_SAME_ROW = 0.02  # Of the squared distance to a row's eighth neighbour.
_NEIGHBOR = 8
_MEDIAN_ROWS = 256
_COUNTED_ROWS = 4096
_BLOCK_VALUES = 1 << 22


@dataclass(frozen=True)
class LeaveOut(Columns):
    """A query is scored without its group, and without its class's rows within its radius."""

    classes: Tensor  # (n,) int64
    radii: Tensor  # (n,) float64, squared distances
    groups: Tensor  # (n,) int64, 0 for none


def same_group(ones: Tensor, others: Tensor) -> Tensor:
    """Elementwise, with broadcasting. Rows without a group share none."""
    return (ones == others) & (ones != 0)


def copy_radii(queries: Rows, class_rows: Rows, share: float) -> Tensor:
    """(n_queries,) float64: the squared distance within which a row is a copy of the query.

    In few columns, distinct rows are often that close, so only exact copies count.
    """
    exact = queries.rounding()
    if not share or queries.values.shape[1] < EMBEDDING_COLUMNS:
        return exact
    medians = (
        [distances.masked_fill_(distances <= exact[block, None], torch.nan).nanmedian(1).values]
        for block, distances in distance_blocks(
            queries, class_rows[_spread(class_rows, _MEDIAN_ROWS)]
        )
    )
    return torch.fmax(share * collect(medians, len(queries))[0], exact)


def is_discrete(sample: Tensor) -> bool:
    """Whether the rows, in few columns, fill so much of a grid that some are equal by chance.

    Equal rows are then independent observations, not copies. Among distinct rows, a column of
    measurements repeats next to no value, however often the rows themselves were copied.
    """
    if sample.shape[1] >= EMBEDDING_COLUMNS:
        return False
    distinct = sample.unique(dim=0)
    pairs = len(distinct) * (len(distinct) - 1) / 2
    chance = 1.0
    for column in distinct.T:
        counts = column.unique(return_counts=True)[1].double()
        chance *= (counts * (counts - 1)).sum().item() / max(1, 2 * pairs)
    # One column has no grid to fill, so whole numbers stand in for the test.
    return pairs * chance >= 0.5 or (sample.shape[1] == 1 and not sample.frac().any())


def occur_in(queries: Rows, rows: Rows) -> Tensor:
    """(n_queries,) bool: whether a query is one of `rows`, perhaps extracted on other hardware.

    Such a row stands out among the query's neighbours, however dense the class is there.
    """
    embeddings, found = queries.values.shape[1] >= EMBEDDING_COLUMNS, queries.rounding() < 0
    for block, distances in distance_blocks(queries, rows):
        nearest = distances.topk(min(_NEIGHBOR, len(rows)), largest=False).values
        radii = queries[block].rounding().maximum(embeddings * _SAME_ROW * nearest[:, -1])
        found[block] = nearest[:, 0] <= radii
    return found


def copy_weights(rows: Rows, leave_out: LeaveOut) -> Tensor:
    """(n,) float64 for the rows of one class: 1/m for a row that is one of m copies or in a group
    of m. The sum is the number of independent rows. A large class is counted on a sample.
    """
    sample = _spread(rows, _COUNTED_ROWS)
    is_sampled = torch.zeros_like(leave_out.radii)
    is_sampled[sample] = 1
    counts = torch.empty_like(is_sampled)
    for block, distances in distance_blocks(rows, rows[sample]):
        grouped = same_group(leave_out.groups[block, None], leave_out.groups[sample])
        counts[block] = ((distances <= leave_out.radii[block, None]) | grouped).sum(1)
    others = (counts - is_sampled).clamp_(min=0)
    return 1 / (1 + others * (len(rows) / is_sampled.sum()))


def distance_blocks(queries: Rows, rows: Rows) -> Iterator[tuple[slice, Tensor]]:
    """Squared distances from a few queries at a time to all of `rows`."""
    for block in blocks(len(queries), max(64, _BLOCK_VALUES // len(rows))):
        yield block, squared_distances(queries[block], rows)


def _spread(rows: Rows, most: int) -> slice:
    return slice(None, None, -(-len(rows) // most))
