"""The Triton kernel: int8 products and a running logsumexp, with no matrix in between."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from cautious.density.kernel_inputs import Mask, Pieces, QueryTerms, RowTerms

PIECE_ROWS = 2048
TILE = {"BLOCK_QUERIES": 128, "BLOCK_ROWS": 128, "BLOCK_COLUMNS": 128}
LAUNCH = {"num_warps": 4, "num_stages": 3}


@triton.jit
def piece_sums_kernel(  # type: ignore[no-untyped-def]
    query_values,
    query_gain,
    row_values,
    row_gain,
    row_bias,
    row_groups,
    piece_starts,
    piece_classes,
    mask_classes,
    mask_ceilings,
    mask_groups,
    sums,
    n_queries,
    N_COLUMNS: tl.constexpr,
    MASKED: tl.constexpr,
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
    if MASKED:
        own = tl.load(mask_classes + read_queries) == tl.load(piece_classes + piece)
        ceilings = tl.where(own, tl.load(mask_ceilings + read_queries), float("inf"))
        groups = tl.load(mask_groups + read_queries)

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
        if MASKED:
            grouped = groups[:, None] == tl.load(row_groups + read_rows)[None, :]
            skipped = (exponents >= ceilings[:, None]) | (grouped & (groups[:, None] != 0))
            exponents = tl.where(skipped, float("-inf"), exponents)
        new_peak = tl.maximum(peak, tl.max(exponents, 1))
        total = total * tl.exp2(peak - new_peak) + tl.sum(tl.exp2(exponents - new_peak[:, None]), 1)
        peak = new_peak
        start += BLOCK_ROWS
    tl.store(sums + piece * n_queries + queries, peak + tl.log2(total), mask=queries < n_queries)


def piece_sums(queries: QueryTerms, rows: RowTerms, pieces: Pieces, mask: Mask | None) -> Tensor:
    """As `blocked.piece_sums`, for int8 rows."""
    sums = queries.gain.new_empty(len(pieces), len(queries))
    masks = (None,) * 3 if mask is None else (mask.classes, mask.ceilings, mask.groups)
    programs = len(pieces) * triton.cdiv(len(queries), TILE["BLOCK_QUERIES"])
    with torch.cuda.device_of(sums):
        piece_sums_kernel[(programs,)](
            queries.values,
            queries.gain,
            rows.values,
            rows.gain,
            rows.bias,
            rows.groups,
            pieces.starts,
            pieces.classes,
            *masks,
            sums,
            len(queries),
            N_COLUMNS=rows.values.shape[1],
            MASKED=mask is not None,
            **TILE,
            **LAUNCH,
        )
    return sums
