"""The few rows that are nearest to each query, exactly."""

import torch
from torch import Tensor

from cautious._base.arrays import collect
from cautious._base.progress import blocks
from cautious.density.products import Factor
from cautious.density.rows import Rows, distance_blocks, squared_distances

_RUN = 16  # Rows.
_FEWEST_RUNS = 256  # For each row that is wanted. With fewer, all distances are ranked.
_BLOCK_VALUES, _RANKED_VALUES = 1 << 20, 1 << 24


def nearest(queries: Rows, rows: Rows, count: int) -> list[Tensor]:
    """(n_queries, count) each: the least squared distances, in order, and their rows' places."""
    runs = len(rows) // _RUN
    if runs < _FEWEST_RUNS * count or len(queries) < _RUN:
        ranked = (part.topk(count, largest=False) for _, part in distance_blocks(queries, rows))
        return collect(ranked, len(queries))
    asked = (queries[block] for block in blocks(len(queries), max(64, _RANKED_VALUES // runs)))
    return collect((_by_runs(part, rows, count) for part in asked), len(queries))


def _by_runs(queries: Rows, rows: Rows, count: int) -> tuple[Tensor, Tensor]:
    """The nearest rows lie in the runs whose own nearest are nearest. So each run is reduced to
    that while it is in the cache, and only the best runs are measured again.
    """
    factor, scales = Factor(queries.values), -2 * queries.scales.to(rows.float_dtype)
    least, whole = scales.new_empty(len(rows) // _RUN, len(queries)), len(rows) // _RUN * _RUN
    for block in blocks(len(least), max(1, _BLOCK_VALUES // _RUN // len(queries))):
        part = rows[block.start * _RUN : block.stop * _RUN]
        dots = factor.floats(part.values, scales.new_empty(len(part), len(queries)))
        dots.mul_(part.scales.to(dots)[:, None]).mul_(scales).add_(part.norms.to(dots)[:, None])
        least[block] = dots.unflatten(0, (-1, _RUN)).amin(1)
    every = torch.arange(len(rows), device=least.device)
    starts = least.T.topk(count, largest=False).indices[:, :, None] * _RUN
    rest = every[whole:].expand(len(queries), -1)
    places = torch.cat([(starts + every[:_RUN]).flatten(1), rest], 1)
    again = [squared_distances(queries[at : at + 1], rows[own]) for at, own in enumerate(places)]
    best = torch.cat(again).topk(count, largest=False)
    return best.values, places.gather(1, best.indices)
