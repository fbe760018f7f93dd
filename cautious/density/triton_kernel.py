"""The Triton kernel: int8 products and a running logsumexp, with no matrix in between."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from cautious.density.kernel_inputs import KernelQueries, KernelRows, Pieces
from cautious.density.leave_out import LeaveOut

PIECE_ROWS = 2048
# One shape for any batch, so that a row's sums are added in one order. The first is the fastest on
# Hopper, and needs 192 KB of shared memory; the second fits every card from Ampere on.
LARGE = {
    "BLOCK_QUERIES": 256,
    "BLOCK_ROWS": 128,
    "BLOCK_COLUMNS": 128,
    "num_warps": 8,
    "num_stages": 4,
}
SMALL = LARGE | {"BLOCK_QUERIES": 128, "num_stages": 3}
_NO_ROW = tl.constexpr(2**31 - 1)


@triton.jit(do_not_specialize=["n_queries"])  # One compilation serves every batch size.
def piece_sums_kernel(  # type: ignore[no-untyped-def]
    query_values,
    query_gain,
    row_values,
    row_gain,
    row_bias,
    piece_starts,
    row_groups,
    query_groups,
    skipped_rows,
    skipped_starts,
    sums,
    n_queries,
    N_COLUMNS: tl.constexpr,
    GROUPED: tl.constexpr,
    PAIRED: tl.constexpr,
    BLOCK_QUERIES: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_COLUMNS: tl.constexpr,
):
    # Neighbouring programs share a piece, so that its rows are read from memory once.
    tiles = tl.cdiv(n_queries, BLOCK_QUERIES)
    piece = (tl.program_id(0) // tiles).to(tl.int64)
    queries = (tl.program_id(0) % tiles) * BLOCK_QUERIES + tl.arange(0, BLOCK_QUERIES)
    # Lanes past an end read the last valid row again, which keeps masks out of the inner loop.
    # Row numbers are int64 before they are multiplied: ImageNet has more than 2^31 values.
    read_queries = tl.minimum(queries, n_queries - 1).to(tl.int64)
    gain = tl.load(query_gain + read_queries)
    start = tl.load(piece_starts + piece)
    stop = tl.load(piece_starts + piece + 1)
    if GROUPED:
        groups = tl.load(query_groups + read_queries)
    if PAIRED:
        # Each query walks along its sorted list of skipped rows, from the first in this piece.
        cursor = tl.load(skipped_starts + piece * n_queries + read_queries)
        end = tl.load(skipped_starts + (piece + 1) * n_queries + read_queries)
        skipped = tl.load(skipped_rows + cursor, mask=cursor < end, other=_NO_ROW)
        nearest = tl.min(skipped)

    columns = tl.arange(0, BLOCK_COLUMNS)
    peak = tl.full([BLOCK_QUERIES], -3.0e38, tl.float32)
    total = tl.zeros([BLOCK_QUERIES], tl.float32)
    while start < stop:
        rows = start + tl.arange(0, BLOCK_ROWS)
        read_rows = tl.minimum(rows, stop - 1)
        left = query_values + read_queries[:, None] * N_COLUMNS + columns[None, :]
        right = row_values + read_rows[None, :] * N_COLUMNS + columns[:, None]
        products = tl.zeros([BLOCK_QUERIES, BLOCK_ROWS], tl.int32)
        for column in range(0, N_COLUMNS, BLOCK_COLUMNS):
            if N_COLUMNS % BLOCK_COLUMNS == 0:
                a = tl.load(left + column)
                b = tl.load(right + column)
            else:
                a = tl.load(left + column, mask=columns[None, :] < N_COLUMNS - column, other=0)
                b = tl.load(right + column, mask=columns[:, None] < N_COLUMNS - column, other=0)
            products = tl.dot(a, b, products, out_dtype=tl.int32)

        bias = tl.where(rows < stop, tl.load(row_bias + read_rows), float("-inf"))
        scaled = products.to(tl.float32) * tl.load(row_gain + read_rows)[None, :]
        exponents = scaled * gain[:, None] + bias[None, :]
        if GROUPED:
            shared = groups[:, None] == tl.load(row_groups + read_rows)[None, :]
            exponents = tl.where(shared & (groups[:, None] != 0), float("-inf"), exponents)
        if PAIRED:
            while nearest < start + BLOCK_ROWS:
                places = (skipped - start).to(tl.int32)
                hit = places[:, None] == tl.arange(0, BLOCK_ROWS)[None, :]
                exponents = tl.where(hit, float("-inf"), exponents)
                cursor += (places < BLOCK_ROWS).to(cursor.dtype)
                skipped = tl.load(skipped_rows + cursor, mask=cursor < end, other=_NO_ROW)
                nearest = tl.min(skipped)
        new_peak = tl.maximum(peak, tl.max(exponents, 1))
        total = total * tl.exp2(peak - new_peak) + tl.sum(tl.exp2(exponents - new_peak[:, None]), 1)
        peak = new_peak
        start += BLOCK_ROWS
    tl.store(sums + piece * n_queries + queries, peak + tl.log2(total), mask=queries < n_queries)


def piece_sums(
    queries: KernelQueries, rows: KernelRows, pieces: Pieces, leave_out: LeaveOut | None
) -> Tensor:
    """As `blocked.piece_sums`, for int8 rows."""
    sums = queries.gain.new_empty(len(pieces), len(queries))
    groups: tuple[Tensor | None, ...] = (None, None)
    skipped = groups
    if leave_out is not None and leave_out.groups.any():
        codes = leave_out.row_groups, leave_out.groups
        groups = tuple(torch.tensor(part, device=sums.device) for part in codes)
    if leave_out is not None and leave_out.pairs.nnz:
        skipped = _skipped(leave_out, pieces)
    tile = (
        LARGE if sums.is_cuda and torch.cuda.get_device_capability(sums.device) == (9, 0) else SMALL
    )
    programs = len(pieces) * triton.cdiv(len(queries), tile["BLOCK_QUERIES"])
    with torch.cuda.device_of(sums):
        piece_sums_kernel[(programs,)](
            queries.values,
            queries.gain,
            rows.values,
            rows.gain,
            rows.bias,
            pieces.starts,
            *groups,
            *skipped,
            sums,
            len(queries),
            N_COLUMNS=rows.values.shape[1],
            GROUPED=groups[0] is not None,
            PAIRED=skipped[0] is not None,
            **tile,
        )
    return sums


def _skipped(leave_out: LeaveOut, pieces: Pieces) -> tuple[Tensor, Tensor]:
    """The rows of all pairs, sorted by query and row, and (n_pieces + 1, n_queries): where each
    query's rows in each piece begin among them.
    """
    device, width = pieces.starts.device, leave_out.pairs.shape[1]
    queries, rows = (torch.tensor(part, device=device).long() for part in leave_out.pairs.nonzero())
    keys = (queries * width + rows).sort().values
    firsts = torch.arange(len(leave_out), device=device) * width + pieces.starts[:, None]
    return (keys % width).int(), torch.searchsorted(keys, firsts)
