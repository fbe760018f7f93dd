"""The torch kernel: a block of products at a time, reduced while it is in the cache."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from cautious.density.kernel_inputs import KernelQueries, KernelRows, Pieces
from cautious.density.leave_out import LeaveOut, same_group
from cautious.density.products import Factor

PIECE_ROWS = 512
_BLOCK_VALUES = 1 << 20
_MAX_BLOCK_ROWS = 16_384
_SAFE_EXPONENT = 100  # A sum within 2^±100 has lost nothing to overflow or underflow.
_GRAIN = 32_768  # torch gives a thread no fewer elements than this.


def piece_sums(
    queries: KernelQueries, rows: KernelRows, pieces: Pieces, leave_out: LeaveOut | None
) -> Tensor:
    """(n_pieces, n_queries): log2 of the sum of 2^exponent over the rows of each piece."""
    block_values = _BLOCK_VALUES * (32 if rows.values.is_cuda else 1)
    block_rows = min(max(PIECE_ROWS, block_values // len(queries)), _MAX_BLOCK_ROWS)
    sums = queries.gain.new_empty(len(pieces), len(queries))
    space = queries.gain.new_zeros(2, _padded(min(block_rows, len(rows)) * len(queries)))
    strike_out = None if leave_out is None else _striker(leave_out, sums.device)
    first, factor = 0, Factor(queries.values)
    while first < len(pieces):
        start = pieces.bounds[first]
        last = int(np.searchsorted(pieces.bounds, start + block_rows, side="right")) - 1
        block = slice(start, pieces.bounds[last])
        exponents = space[0, : (block.stop - start) * len(queries)].view(-1, len(queries))
        factor.floats(rows.values[block], exponents)
        # Separate steps, because a fused multiply-add rounds differently in a loop's tail.
        exponents.mul_(rows.gain[block, None]).mul_(queries.gain).add_(rows.bias[block, None])
        if strike_out is not None:
            strike_out(exponents, block)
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


def _striker(leave_out: LeaveOut, device: torch.device) -> Callable[[Tensor, slice], None]:
    """A function that sets to -∞ what is left out of a block's (n_rows, n_queries) exponents."""
    queries, rows = leave_out.pairs.nonzero()
    order = rows.argsort()
    rows = rows[order]
    pairs = torch.from_numpy(np.stack([rows, queries[order]])).to(device, torch.int64)
    grouped = leave_out.groups.any()
    groups = torch.from_numpy(leave_out.groups).to(device)

    def strike_out(exponents: Tensor, block: slice) -> None:
        first, last = np.searchsorted(rows, [block.start, block.stop])
        if first < last:
            exponents[pairs[0, first:last] - block.start, pairs[1, first:last]] = -math.inf
        if grouped:
            row_groups = torch.tensor(leave_out.row_groups[block, None], device=device)
            exponents.masked_fill_(same_group(groups, row_groups), -math.inf)

    return strike_out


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
