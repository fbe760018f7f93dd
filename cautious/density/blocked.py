"""The torch kernel: a block of products at a time, reduced while it is in the cache."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from cautious.density.copies import same_group
from cautious.density.kernel_inputs import Mask, Pieces, QueryTerms, RowTerms
from cautious.density.rows import products

PIECE_ROWS = 512
_BLOCK_VALUES = 1 << 20
_MAX_BLOCK_ROWS = 16_384
_SAFE_EXPONENT = 100  # A sum within 2^±100 has lost nothing to overflow or underflow.
_GRAIN = 32_768  # torch gives a thread no fewer elements than this.


def piece_sums(queries: QueryTerms, rows: RowTerms, pieces: Pieces, mask: Mask | None) -> Tensor:
    """(n_pieces, n_queries): log2 of the sum of 2^exponent over the rows of each piece."""
    block_values = _BLOCK_VALUES * (32 if rows.values.is_cuda else 1)
    block_rows = min(max(PIECE_ROWS, block_values // len(queries)), _MAX_BLOCK_ROWS)
    sums = queries.gain.new_empty(len(pieces), len(queries))
    space = queries.gain.new_zeros(2, _padded(min(block_rows, len(rows)) * len(queries)))
    first = 0
    while first < len(pieces):
        start = pieces.bounds[first]
        last = int(np.searchsorted(pieces.bounds, start + block_rows, side="right")) - 1
        block = slice(start, pieces.bounds[last])
        exponents = space[0, : (block.stop - start) * len(queries)].view(-1, len(queries))
        integers = exponents.view(torch.int32) if space.dtype == torch.float32 else exponents
        exponents.copy_(products(rows.values[block], queries.values, out=integers))
        # Separate steps, because a fused multiply-add rounds differently in a loop's tail.
        exponents.mul_(rows.gain[block, None]).mul_(queries.gain).add_(rows.bias[block, None])
        if mask is not None:
            _apply(mask, exponents, pieces.classes[pieces.of_row[block]], rows.groups[block])
        segments, offsets = pieces.of_row[block] - first, pieces.starts[first:last] - start
        sums[first:last] = _log_sums(space, exponents, segments, offsets)
        first = last
    return sums


def class_sums(sums: Tensor, pieces: Pieces) -> Tensor:
    """(n_classes, n_queries) from a kernel's (n_pieces, n_queries)."""
    if len(pieces) == len(pieces.first):
        return sums
    space = sums.new_zeros(2, _padded(sums.numel()))
    exponents = space[0, : sums.numel()].view_as(sums).copy_(sums)
    return _log_sums(space, exponents, pieces.classes, pieces.first)


def _apply(mask: Mask, exponents: Tensor, classes: Tensor, groups: Tensor) -> None:
    own = ((mask.classes >= classes[0]) & (mask.classes <= classes[-1])).nonzero()[:, 0]
    if len(own):  # Queries come sorted by class, so this span is narrow and mostly empty.
        span = slice(int(own[0]), int(own[-1]) + 1)
        close = exponents[:, span] >= mask.ceilings[span]
        exponents[:, span].masked_fill_(close & (classes[:, None] == mask.classes[span]), -math.inf)
    if mask.groups.any():
        exponents.masked_fill_(same_group(mask.groups, groups[:, None]), -math.inf)


def _log_sums(space: Tensor, exponents: Tensor, segments: Tensor, offsets: Tensor) -> Tensor:
    """A base-2 logsumexp down each run of rows of `exponents`, which starts `space[0]`.

    Most sums need no shift by their largest term, which would take three more passes.
    """
    size, order = exponents.numel(), torch.arange(len(exponents), device=exponents.device)

    def log_sums() -> Tensor:
        torch.exp2(space[0, : _padded(size)], out=space[1, : _padded(size)])
        # `embedding_bag` adds rows strictly in order; `sum` picks an order by the batch's shape.
        return embedding_bag(order, space[1, :size].view_as(exponents), offsets, mode="sum").log2_()

    plain = log_sums()
    safe = plain.abs() < _SAFE_EXPONENT
    if safe.all():
        return plain
    peaks = torch.full_like(plain, torch.finfo(space.dtype).min)
    peaks.scatter_reduce_(0, segments[:, None].expand_as(exponents), exponents, "amax")
    exponents.sub_(peaks.index_select(0, segments))
    return torch.where(safe, plain, log_sums().add_(peaks))


def _padded(size: int) -> int:
    """A length that gives every thread whole vectors: `exp2` rounds a scalar tail differently."""
    threads = torch.get_num_threads()
    unit = _GRAIN if size <= _GRAIN * threads else 64 * threads
    return -(-size // unit) * unit
