"""Recognising the very rows that a model was fitted on. Their kin are new inputs like any other."""

from torch import Tensor

from cautious.density.rows import EMBEDDING_COLUMNS, Rows, distance_blocks

_SAME_ROW = 0.02  # Of the squared distance to a row's eighth neighbour.
_NEIGHBOR = 8


def occur_in(queries: Rows, rows: Rows, embeddings: bool) -> Tensor:
    """(n_queries,) bool: whether a query is one of `rows`, perhaps extracted on other hardware.

    Such a row stands out among the query's neighbours, however dense the class is there. In a
    table, a row that many others equal is a common value, which new inputs take too.
    """
    found = queries.rounding() < 0
    slack = _SAME_ROW * (queries.values.shape[1] >= EMBEDDING_COLUMNS)
    for block, distances in distance_blocks(queries, rows):
        nearest = distances.topk(min(_NEIGHBOR, len(rows)), largest=False).values
        equal = queries[block].rounding()
        found[block] = nearest[:, 0] <= equal.maximum(slack * nearest[:, -1])
        if not embeddings:
            found[block] &= nearest[:, -1] > equal
    return found
