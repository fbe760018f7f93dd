"""Recognising the very rows that a model was fitted on. Their kin are new inputs like any other."""

import torch
from torch import Tensor

from cautious.density.rows import EMBEDDING_COLUMNS, Rows, distance_blocks

_SAME_ROW = 0.02  # Of the squared distance to a row's eighth neighbour.
_NEIGHBOR = 8
# Among many rows, every so many columns are compared first. Only a query that is there within this
# share of its mean distance is looked at in full.
_STEP, _SUSPECT = 12, 0.1


def occur_in(queries: Rows, rows: Rows, embeddings: bool) -> Tensor:
    """(n_queries,) bool: whether a query is one of `rows`, perhaps extracted on other hardware.

    Such a row stands out among the query's neighbours, however dense the class is there. In a
    table, a row that many others equal is a common value, which new inputs take too.
    """
    if min(len(queries), len(rows) // 64) >= 16 and queries.values.shape[1] >= _STEP * 32:
        found = _stand_out(_thinned(queries), _thinned(rows))
        return found.masked_scatter(found, _occur_in(queries[found], rows, embeddings))
    return _occur_in(queries, rows, embeddings)


def _stand_out(queries: Rows, rows: Rows) -> Tensor:
    parts = (d.amin(1) <= _SUSPECT * d.mean(1) for _, d in distance_blocks(queries, rows))
    return torch.cat(list(parts))


def _thinned(rows: Rows) -> Rows:
    values = rows.values[:, ::_STEP].contiguous()
    lengths = torch.linalg.vector_norm(values.to(rows.float_dtype), dim=1) * rows.scales
    return Rows(values, rows.scales, lengths.square())


def _occur_in(queries: Rows, rows: Rows, embeddings: bool) -> Tensor:
    found = queries.rounding() < 0
    slack = _SAME_ROW * (queries.values.shape[1] >= EMBEDDING_COLUMNS)
    for block, distances in distance_blocks(queries, rows):
        nearest = distances.topk(min(_NEIGHBOR, len(rows)), largest=False).values
        equal = queries[block].rounding()
        found[block] = nearest[:, 0] <= equal.maximum(slack * nearest[:, -1])
        if not embeddings:
            found[block] &= nearest[:, -1] > equal
    return found
