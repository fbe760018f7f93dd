"""Sums along rows that are the same to the last bit in any batch.

CUDA's reductions pick their order by the batch's shape, so there the columns are added by halves.
"""

import torch
from torch import Tensor


def row_sums(values: Tensor) -> Tensor:
    """(n,) from (n, k)."""
    if not values.is_cuda:
        return values.sum(1)
    width = 1 << (values.shape[1] - 1).bit_length()
    values = torch.nn.functional.pad(values, (0, width - values.shape[1]))
    while (width := width // 2) >= 1:
        values = values[:, :width] + values[:, width:]
    return values[:, 0]


def row_log_sums(values: Tensor) -> Tensor:
    """`logsumexp`: (n,) from (n, k)."""
    if not values.is_cuda:
        return values.logsumexp(1)
    peaks = values.amax(1).nan_to_num_(0, 0, 0)
    return row_sums((values - peaks[:, None]).exp_()).log().add_(peaks)


def masked(values: Tensor, mask: Tensor | None, fill: float = -torch.inf) -> Tensor:
    """With `fill` where `mask` says so, so that a sum passes those over."""
    return values if mask is None else values.masked_fill(mask, fill)
