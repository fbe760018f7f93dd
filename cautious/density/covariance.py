"""The covariance that all classes share, as a map after which distances are Mahalanobis's."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from cautious._base.devices import full_precision
from cautious._base.progress import blocks
from cautious.density.bandwidth import tuning_sample
from cautious.density.kde import KernelDensity
from cautious.density.products import float_products
from cautious.density.rows import Rows, round_rows

MAX_WIDTH = 4096  # Wider rows are folded to this, since the covariance grows with its square.
_CLASS_ROWS = 8  # Many classes with a few rows each show more directions than a few whole ones.
_BLOCK_VALUES = 1 << 21


@dataclass(frozen=True, eq=False)
class Covariance:
    """The scatter of a sample about its class means, over `freedom`, plus `ridge` times I."""

    root: Rows  # The inverse's square root; in int8, followed by what rounding left of it.
    sample: np.ndarray  # (n,) int64: sorted positions among the density's rows
    freedom: int
    ridge: float
    shrinkage: float  # The ridge, in mean eigenvalues.

    def whiten(self, rows: Rows) -> Tensor:
        """(n, width) in the rows' `float_dtype`, the same to the last bit in any batch."""
        dtype, width = rows.float_dtype, self.root.values.shape[1]
        points = rows.scales.new_empty(len(rows), width, dtype=dtype)
        scale = 32 if points.is_cuda else 1
        for block in blocks(len(rows), max(256, scale * _BLOCK_VALUES // len(self.root))):
            part = rows[block]
            if part.values.shape[1] > width:
                part = round_rows(folded(part.points()), part.wide)
            planes = float_products(part.values, self.root.values, dtype).mul_(self._scales)
            first, *rest = planes.split(width, dim=1)
            torch.mul(sum(rest, first), part.scales.to(dtype)[:, None], out=points[block])
        return points

    @full_precision()
    def whiten_means(self, means: Tensor) -> Tensor:
        """As `whiten`, for (n, n_features) floats that are not rounded."""
        return folded(means).to(self._matrix) @ self._matrix.T

    @cached_property
    def _scales(self) -> Tensor:
        return self.root.scales.to(self.root.float_dtype)

    @cached_property
    def _matrix(self) -> Tensor:
        width = self.root.values.shape[1]
        matrix = self.root[:width].points()
        return matrix.add_(self.root[width:].points()) if len(self.root) > width else matrix


@dataclass(frozen=True, eq=False)
class Scatter:
    """A sample's principal axes, from which the covariance at any shrinkage follows."""

    sample: np.ndarray
    freedom: int
    variances: Tensor  # (n_axes,) in mean eigenvalues
    axes: Tensor  # (n_axes, width), each as long as the root of its variance
    unit: float  # The mean eigenvalue, over as many as the sample can have.

    @classmethod
    @full_precision()
    def of(cls, density: KernelDensity, seed: int, among: np.ndarray | None = None) -> "Scatter":
        """`among`, (n_rows,) bool, are the rows that may be in the sample."""
        rng = np.random.default_rng(seed)
        allowed = np.arange(len(density.rows)) if among is None else np.flatnonzero(among)
        sample = np.sort(allowed[tuning_sample(density.classes[allowed], rng, _CLASS_ROWS)])
        rows, counts = density.rows[sample], np.unique_counts(density.classes[sample]).counts
        points = torch.cat([folded(rows[block].points()) for block in blocks(len(rows), 256)])
        for part in points.split(counts.tolist()):
            part -= part.mean(0)
        freedom, width = max(1, len(sample) - len(counts)), points.shape[1]
        total = torch.linalg.vector_norm(points, dim=1).double().square().sum().item() / freedom
        # Where no class has two distinct rows, the spread of the rows themselves is the scale.
        if total <= rows.rounding().mean().item() * torch.finfo(points.dtype).eps:
            unit = rows.norms.mean().item() / width or 1.0
            return cls(sample, freedom, points[0, :0], points[:0], unit)
        unit = total / min(freedom, width)
        points /= (unit * freedom) ** 0.5
        if len(points) < width:
            variances, turn = torch.linalg.eigh(points @ points.T)
            axes = turn.T @ points
        else:
            variances, turn = torch.linalg.eigh(points.T @ points)
            axes = turn.T * variances.clamp(min=0).sqrt()[:, None]
        return cls(sample, freedom, variances.clamp_(min=0), axes, unit)

    @full_precision()
    def covariance(self, shrinkage: float) -> Covariance:
        shrunk, wide = self.variances + shrinkage, self.axes.dtype == torch.float64
        root = self.axes.T @ (self.axes / -(shrunk + (shrinkage * shrunk).sqrt())[:, None])
        root.diagonal().add_(1)
        root /= (shrinkage * self.unit) ** 0.5
        planes = round_rows(root.clone(), wide)
        if not wide:  # Leaving a row out magnifies any error, so 7 bits are too few.
            planes = Rows.concat([planes, round_rows(root.sub_(planes.points()), wide)])
        return Covariance(planes, self.sample, self.freedom, shrinkage * self.unit, shrinkage)


def folded(points: Tensor) -> Tensor:
    """(n, at most `MAX_WIDTH`): column j is added to column j modulo that."""
    first, *rest = points.split(MAX_WIDTH, dim=1)
    first = first.clone() if rest else first
    for part in rest:
        first[:, : part.shape[1]] += part
    return first
