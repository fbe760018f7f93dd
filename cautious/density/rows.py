"""Rows as integers with one scale each.

Every product of two such rows is exact, so it cannot depend on the device, the batch or the order
of summation.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cautious._base.arrays import Columns, Index, LazyRows, Matrix, take
from cautious._base.devices import full_precision
from cautious._base.progress import blocks
from cautious._base.sums import row_sums
from cautious._base.tracing import TRACED
from cautious.density.products import FLOAT32_COLUMNS, float_products

EMBEDDING_COLUMNS = 64  # Narrower rows are too few numbers to be rounded to int8.
MAX_COLUMNS = 131_072  # The widest int8 rows whose products fit in int32.
_ENCODE_VALUES = 1 << 19
_DISTANCE_VALUES = 1 << 22
_ODD_LENGTH = 10  # Embeddings have length 1, so one of this length is far from all of them.

Lengths = tuple[float, float]  # The shortest and the longest.


@dataclass(frozen=True)
class Rows(Columns):
    """Row i stands for `values[i] * scales[i]`."""

    values: Tensor  # (n, n_features) int8, or int32 for wide rows
    scales: Tensor  # (n,) float64
    norms: Tensor  # (n,) float64, the squared lengths of the rounded rows

    @property
    def wide(self) -> bool:
        return self.values.dtype != torch.int8

    @property
    def float_dtype(self) -> torch.dtype:
        """The type in which these rows' distances are worked out."""
        return torch.float64 if self.wide else torch.float32

    def points(self) -> Tensor:
        """(n, n_features) in `float_dtype`."""
        return self.values.to(self.float_dtype).mul_(self.scales.to(self.float_dtype)[:, None])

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
    lengths: Lengths | None = None  # As `unit_length` takes them.

    @classmethod
    def around(cls, sample: Tensor, normalize: bool, lengths: Lengths | None = None) -> "Space":
        centre = (unit_length(sample) if normalize else sample).mean(0, dtype=torch.float64)
        return cls(normalize, centre, len(centre) < EMBEDDING_COLUMNS, lengths)

    def place(self, features: Tensor) -> Tensor:
        """(n, n_features) floats in this space, not yet rounded."""
        if self.normalize:
            features = unit_length(features, self.lengths, _ODD_LENGTH)
        return features - self.centre.to(features.dtype)

    def is_odd(self, rows: Rows) -> np.ndarray:
        """(n,) bool: embeddings that were all zeros, or far from the usual `lengths`."""
        return (rows.norms > _ODD_LENGTH**2 / 2).numpy(force=True) & self.normalize

    def encode(self, features: Matrix, index: Index = slice(None), what: str | None = None) -> Rows:
        """The rows of `features` at `index`, read a block at a time."""
        if TRACED.get() and isinstance(features, Tensor):
            return round_rows(
                self.place(features.double() if self.wide else features.float()), self.wide
            )
        if isinstance(index, slice):
            index = np.arange(*index.indices(len(features)))
        rows, width, device = self.empty(len(index)), len(self.centre), self.centre.device
        block_values = _ENCODE_VALUES * (64 if device.type == "cuda" else 1)
        for block in blocks(len(index), max(1, block_values // width), what):
            placed = self.place(take(features, index[block], device).to(rows.float_dtype))
            rows.put(block, round_rows(placed, self.wide))
        return rows

    def empty(self, count: int) -> Rows:
        """Room for so many rows."""
        centre, dtype = self.centre, torch.int32 if self.wide else torch.int8
        values = centre.new_empty(count, len(centre), dtype=dtype)
        return Rows(values, centre.new_empty(count), centre.new_empty(count))


class Decoded(LazyRows):
    """`rows` as features again, as far as rounding and scaling left them."""

    def __init__(self, space: Space, rows: Rows) -> None:
        self.space, self.rows, self.shape = space, rows, (len(rows), len(space.centre))

    def read(self, positions: np.ndarray) -> np.ndarray:
        rows = self.rows[positions]
        return (rows.values * rows.scales[:, None] + self.space.centre).numpy(force=True)


def round_rows(points: Tensor, wide: bool) -> Rows:
    """Overwrites `points`, (n, n_features) float64 if `wide` and else float32."""
    levels = math.isqrt(2**53 // points.shape[1]) if wide else 127
    scales = points.abs().amax(1).div_(levels).clamp_(min=torch.finfo(points.dtype).tiny)
    values = points.div_(scales[:, None]).round_().to(torch.int32 if wide else torch.int8)
    return Rows(values, scales.double(), _squared_lengths(points) * scales.double().square())


def unit_length(features: Tensor, usual: Lengths | None = None, odd_length: float = 1) -> Tensor:
    """Rows scaled to length 1. A row of zeros has no direction, and scaling would disguise a row
    whose length is not within the `usual` ones. Those get one fixed direction, and `odd_length`.
    """
    lengths = row_lengths(features).to(features.dtype)
    unit = features / lengths[:, None]
    odd = lengths == 0 if usual is None else (lengths < usual[0]) | (lengths > usual[1])
    if TRACED.get() or odd.any():
        unit.masked_fill_(odd[:, None], -odd_length * features.shape[1] ** -0.5)
    return unit


def row_lengths(features: Tensor) -> Tensor:
    """(n,) float64, the same to the last bit in any batch."""
    if not features.is_cuda:
        return torch.linalg.vector_norm(features, dim=1, dtype=torch.float64)
    return row_sums(features.double().square()).sqrt()


def _squared_lengths(integers: Tensor) -> Tensor:
    """(n,) float64, exact. Overwrites `integers`."""
    parts = integers.square_().split(FLOAT32_COLUMNS, dim=1)
    return torch.stack([part.sum(1) for part in parts]).sum(0, dtype=torch.float64)


def squared_distances(left: Rows, right: Rows, dtype: torch.dtype | None = None) -> Tensor:
    """(len(left), len(right)), by default in the rows' `float_dtype`."""
    distances = float_products(left.values, right.values, dtype or left.float_dtype)
    return distances_from(distances, left, right.scales, right.norms)


def distances_from(dots: Tensor, left: Rows, scales: Tensor, norms: Tensor) -> Tensor:
    """Turns `left`'s products with rows of these scales and norms into squared distances."""
    dots.mul_(scales.to(dots)).mul_(-2 * left.scales.to(dots)[:, None])
    return dots.add_(norms.to(dots)).add_(left.norms.to(dots)[:, None]).clamp_(min=0)


def distance_blocks(queries: Rows, rows: Rows) -> Iterator[tuple[slice, Tensor]]:
    """Squared distances from a few queries at a time to all of `rows`."""
    for block in blocks(len(queries), max(64, _DISTANCE_VALUES // len(rows))):
        yield block, squared_distances(queries[block], rows)


def project(rows: Rows, axes: Rows, dtype: torch.dtype = torch.float64) -> Tensor:
    """(n_rows, n_axes)."""
    dots = float_products(rows.values, axes.values, dtype)
    return dots.mul_(axes.scales.to(dtype)).mul_(rows.scales.to(dtype)[:, None])


@full_precision()
def class_sums(rows: Rows, positions: np.ndarray, counts: np.ndarray) -> Tensor:
    """(len(counts), n_features) float64: the sums of runs of `counts` rows at `positions`."""
    sums = rows.scales.new_zeros(len(counts), rows.values.shape[1])
    owners = np.repeat(np.arange(len(counts)), counts)
    for block in blocks(len(positions), 16_384 if sums.is_cuda else 256):
        part, first, last = rows[positions[block]], owners[block.start], owners[block.stop - 1]
        members = torch.from_numpy(owners[block] == np.arange(first, last + 1)[:, None])
        weights = (members.to(sums.device) * part.scales).to(part.float_dtype)
        sums[first : last + 1] += weights @ part.values.to(weights.dtype)
    return sums


def principal_axes(points: Tensor, count: int, rng: np.random.Generator, steps: int) -> Tensor:
    """(n_features, count): the orthonormal axes of most variance, by subspace iteration."""
    axes = torch.from_numpy(rng.standard_normal((points.shape[1], count))).to(points)
    for _ in range(steps):
        axes = torch.linalg.qr(points.T @ (points @ axes)).Q
    return axes
