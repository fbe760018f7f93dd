"""Rows as integers with one scale each.

Every product of two such rows is exact, so it cannot depend on the device, the batch or the order
of summation.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cautious._base.arrays import Columns, Index, Matrix, take
from cautious._base.devices import cpu_has
from cautious._base.progress import blocks

EMBEDDING_COLUMNS = 64  # From this width up, rows are taken to be a network's embeddings.
MAX_COLUMNS = 131_072  # The widest int8 rows whose products fit in int32.
_FLOAT32_COLUMNS = 1024  # The widest int8 rows whose products float32 holds exactly.
_ENCODE_VALUES = 1 << 19


@dataclass(frozen=True)
class Rows(Columns):
    """Row i stands for `values[i] * scales[i]`."""

    values: Tensor  # (n, n_features) int8, or int32 for wide rows
    scales: Tensor  # (n,) float64
    norms: Tensor  # (n,) float64, the squared lengths of the rounded rows

    @property
    def float_dtype(self) -> torch.dtype:
        """The type in which these rows' distances are worked out."""
        return torch.float32 if self.values.dtype == torch.int8 else torch.float64

    def rounding(self) -> Tensor:
        """(n,) float64: a squared distance from a row below this is indistinguishable from 0."""
        return self.norms * (100 * torch.finfo(self.float_dtype).eps)


@dataclass(frozen=True)
class Space:
    """How features become `Rows`: scaled to unit length or not, centred, then rounded.

    Centring changes no distance, but it makes the rounding several times finer. `wide` rows keep
    as many bits as a float64 product can sum exactly: 21 at 2,048 columns, 25 at 4.
    """

    normalize: bool
    centre: Tensor  # (n_features,) float64
    wide: bool

    @classmethod
    def around(cls, sample: Tensor, normalize: bool) -> "Space":
        centre = (unit_length(sample) if normalize else sample).mean(0, dtype=torch.float64)
        return cls(normalize, centre, wide=len(centre) < EMBEDDING_COLUMNS)

    def place(self, features: Tensor) -> Tensor:
        """(n, n_features) floats in this space, not yet rounded."""
        if self.normalize:
            features = unit_length(features)
        return features - self.centre.to(features.dtype)

    def encode(self, features: Matrix, index: Index = slice(None), what: str | None = None) -> Rows:
        """The rows of `features` at `index`, read a block at a time."""
        if isinstance(index, slice):
            index = np.arange(*index.indices(len(features)))
        width, device = len(self.centre), self.centre.device
        rows = Rows(
            torch.empty(
                len(index), width, dtype=torch.int32 if self.wide else torch.int8, device=device
            ),
            self.centre.new_empty(len(index)),
            self.centre.new_empty(len(index)),
        )
        block_values = _ENCODE_VALUES * (64 if device.type == "cuda" else 1)
        for block in blocks(len(index), max(1, block_values // width), what):
            placed = self.place(take(features, index[block], device).to(rows.float_dtype))
            part = round_rows(placed, self.wide)
            rows.values[block], rows.scales[block], rows.norms[block] = part.tensors().values()
        return rows


def round_rows(points: Tensor, wide: bool) -> Rows:
    """Overwrites `points`, (n, n_features) float64 if `wide` and else float32."""
    levels = math.isqrt(2**53 // points.shape[1]) if wide else 127
    scales = points.abs().amax(1).div_(levels).clamp_(min=torch.finfo(points.dtype).tiny)
    values = points.div_(scales[:, None]).round_().to(torch.int32 if wide else torch.int8)
    return Rows(values, scales.double(), _squared_lengths(points) * scales.double().square())


def unit_length(features: Tensor) -> Tensor:
    """Rows scaled to length 1. A row of zeros, which has no direction, gets a fixed one.

    Left at the origin it would be fairly close to every class. The direction, all columns equal
    and negative, is the farthest from the non-negative features of a CNN.
    """
    lengths = torch.linalg.vector_norm(features, dim=1, keepdim=True, dtype=torch.float64)
    lengths = lengths.to(features.dtype)
    unit = features / lengths
    if not lengths.all():
        unit[lengths[:, 0] == 0] = -(features.shape[1] ** -0.5)
    return unit


def _squared_lengths(integers: Tensor) -> Tensor:
    """(n,) float64, exact. Overwrites `integers`."""
    parts = integers.square_().split(_FLOAT32_COLUMNS, dim=1)
    return torch.stack([part.sum(1) for part in parts]).sum(0, dtype=torch.float64)


def products(left: Tensor, right: Tensor, out: Tensor | None = None) -> Tensor:
    """`left @ right.T` for the `values` of two `Rows`, exactly: int32, or float64 if wide.

    The result may be written to `out`.
    """
    if left.dtype != torch.int8:
        return torch.mm(left.double(), right.double().T, out=out)
    # With one column, `_int_mm` misreads the strides and returns wrong numbers.
    if left.device.type == "cpu" and left.shape[1] > 1 and cpu_has("avx512_vnni"):
        return torch._int_mm(left, right.T, out=out)
    # Without VNNI, `_int_mm` is a plain loop, and on CUDA it refuses most shapes.
    total = left.new_zeros(len(left), len(right), dtype=torch.int32)
    part = torch.empty_like(total, dtype=torch.float32)  # `out=` also keeps autocast away.
    for columns in blocks(left.shape[1], _FLOAT32_COLUMNS):
        total += torch.mm(left[:, columns].float(), right[:, columns].float().T, out=part).int()
    return total


def squared_distances(left: Rows, right: Rows, dtype: torch.dtype | None = None) -> Tensor:
    """(len(left), len(right)), by default in the rows' `float_dtype`."""
    distances = products(left.values, right.values).to(dtype or left.float_dtype)
    return distances_from(distances, left, right.scales, right.norms)


def distances_from(dots: Tensor, left: Rows, scales: Tensor, norms: Tensor) -> Tensor:
    """Turns `left`'s products with rows of these scales and norms into squared distances."""
    dots.mul_(scales.to(dots)).mul_(-2 * left.scales.to(dots)[:, None])
    return dots.add_(norms.to(dots)).add_(left.norms.to(dots)[:, None]).clamp_(min=0)
