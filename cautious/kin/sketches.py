"""The space in which rows are compared: a few whitened axes, seen from each class's mean.

Whitening plays down the directions in which a whole class varies, so that what two rows still have
in common is particular to them.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy.stats import beta
from torch import Tensor

from cautious._base.arrays import Columns
from cautious._base.progress import blocks
from cautious.density.data_kind import unlike_scales
from cautious.density.rows import Rows, principal_axes, project, round_rows, unit_length

UNIT = 127  # Directions are unit vectors times this, in int8.
_MOST_AXES, _FEWEST_AXES = 128, 32
_ROWS_PER_AXIS = 3
_SHRINKAGE = 3  # Times the mean eigenvalue.
_MAX_SPREAD = 0.35  # Beyond it the rows vary in so few directions that close ones are natural.
_SPREAD_ROWS = 1024
_FEW_BURSTS = 0.04  # The share of the pairs in a class that are close, with 25 bursts.
_CLOSE = 0.28  # Of the squared distance within which three quarters of a row's class lie.
_BLOCK_ROWS = 4096


@dataclass(frozen=True)
class Traits(Columns):
    """What tells whether two rows are kin."""

    classes: Tensor  # (n,) int64
    groups: Tensor  # (n,) int64, 0 for none
    contents: Tensor  # (n,) int64: a hash where only equal rows are copies, else 0
    directions: Tensor  # (n, n_axes) int8, from the class's mean; no columns without a whitening
    lengths: Tensor  # (n,) float64, the distance from that mean


@dataclass(frozen=True, eq=False)
class Whitening:
    axes: Rows
    spread: float  # σ: the standard deviation of the cosines between rows of different classes,
    own_spread: float  # and that between independent rows of one class, which is seldom smaller.

    @classmethod
    def fit(cls, sample: Rows, classes: Tensor, rng: np.random.Generator) -> "Whitening | None":
        """For a sample that is sorted by `classes`. None if it varies in too few directions."""
        classes = classes.unique(return_inverse=True)[1].to(sample.values.device)
        points = sample.points()
        for part in points.split(classes.bincount().tolist()):
            part -= part.mean(0)
        wide, (n, width) = sample.wide, points.shape
        if not (largest := points.abs().max().item()):
            return None
        scales = points.new_full([width], largest)
        if wide and unlike_scales(points):
            scales = points.std(0).clamp(min=1e-6 * largest)
        points = points.div_(scales).float()
        count = min(width, n, max(_FEWEST_AXES, min(_MOST_AXES, n // _ROWS_PER_AXIS)))
        axes = principal_axes(points, count, rng, 2)
        placed = points @ axes
        variances, turn = torch.linalg.eigh((placed.T @ placed).double() / n)
        shrinkage = _SHRINKAGE * points.square().sum().item() / n / min(n, width)
        chosen = torch.from_numpy(np.sort(rng.permutation(n)[:_SPREAD_ROWS]))
        # A few bursts pass for a few directions, and whitening would erase what tells them apart.
        if bursts := _in_few_bursts(points[chosen], classes[chosen]):
            variances = torch.zeros_like(variances)
        turn = turn / (variances.clamp(min=0) + shrinkage).sqrt()
        spread, own_spread = _spreads(placed[chosen].double() @ turn, classes[chosen])
        if bursts:
            spread = own_spread = min(spread, count**-0.5)
        if not spread <= _MAX_SPREAD:
            return None
        axes = (axes.double() @ turn / scales[:, None]).T.contiguous()
        return cls(
            round_rows(axes.to(sample.float_dtype), wide),
            spread,
            max(own_spread, spread, count**-0.5),
        )

    def class_means(self, rows: Rows, classes: np.ndarray, counted: np.ndarray) -> Tensor:
        """(n_classes, n_axes) float64 of the `counted` rows; zeros for a class without any."""
        sums = torch.zeros(classes.max() + 1, len(self.axes), dtype=torch.float64)
        numbers, weights = torch.from_numpy(classes), torch.from_numpy(counted).double()
        for block in blocks(len(rows), _BLOCK_ROWS):
            points = project(rows[block], self.axes).cpu()
            sums.index_add_(0, numbers[block], points.mul_(weights[block, None]))
        return sums / numbers.bincount(weights).clamp(min=1)[:, None]

    def sketch(self, rows: Rows, classes: Tensor, means: Tensor) -> tuple[Tensor, Tensor]:
        """The `directions` and `lengths` of `Traits`."""
        directions = torch.empty(len(rows), len(self.axes), dtype=torch.int8)
        lengths = torch.empty(len(rows), dtype=torch.float64)
        for block in blocks(len(rows), _BLOCK_ROWS):
            offsets = project(rows[block], self.axes).cpu().sub_(means[classes[block]])
            directions[block], lengths[block] = _rounded(offsets), offsets.norm(dim=1)
        return directions, lengths

    def chance_level(self, rows: np.ndarray, expected: float) -> np.ndarray:
        """The cosine that, of so many independent `rows`, `expected` reach with a given one."""
        half = (min(self.own_spread, 0.9) ** -2 - 1) / 2
        sizes, numbers = np.unique(rows, return_inverse=True)
        return (2 * beta.isf(expected / np.maximum(sizes, 4), half, half) - 1)[numbers]


@dataclass(frozen=True, eq=False)
class Sketches:
    """Some rows' traits, with the class means that their directions start from."""

    traits: Traits
    means: Tensor  # (n_classes, n_axes) float64

    def __len__(self) -> int:
        return len(self.traits)

    def __getitem__(self, index: np.ndarray | slice) -> "Sketches":
        return Sketches(self.traits[index], self.means)

    @property
    def classes(self) -> np.ndarray:
        return self.traits.classes.numpy()

    @property
    def groups(self) -> np.ndarray:
        return self.traits.groups.numpy()

    @cached_property
    def counts(self) -> np.ndarray:
        """(n_classes,) int64."""
        return np.bincount(self.classes, minlength=len(self.means))

    @cached_property
    def order(self) -> np.ndarray | None:
        """The positions that sort the rows by class; None if they are sorted."""
        return (
            np.argsort(self.classes, kind="stable") if (np.diff(self.classes) < 0).any() else None
        )

    @cached_property
    def bearings(self) -> tuple[Tensor, Tensor]:
        """Each row's direction and distance from the centre of all classes, whatever its label."""
        directions = torch.empty_like(self.traits.directions)
        lengths = torch.empty_like(self.traits.lengths)
        for block in blocks(len(self), _BLOCK_ROWS):
            points = self.points(block)
            lengths[block] = norms = points.norm(dim=1).clamp_(min=1e-30)
            directions[block] = points.mul_((UNIT / norms)[:, None]).round_()
        return directions, lengths

    def points(self, index: np.ndarray | slice) -> Tensor:
        """(n, n_axes) float32: where these rows lie."""
        traits = self.traits[index]
        scales = (traits.lengths / UNIT).float()[:, None]
        return self._float_means[traits.classes].addcmul_(traits.directions.float(), scales)

    @cached_property
    def _float_means(self) -> Tensor:
        return self.means.float()


def _rounded(offsets: Tensor) -> Tensor:
    return unit_length(offsets).mul_(UNIT).round_()


def _spreads(offsets: Tensor, classes: Tensor) -> tuple[float, float]:
    """The spread of the cosines between classes, and within them. Medians see past the copies."""
    unit = offsets / offsets.norm(dim=1, keepdim=True).clamp(min=1e-300)
    cosines, apart = unit @ unit.T, classes[:, None] != classes
    own = cosines[(~apart).triu_(1)]
    within = 1.4826 * (own - own.median()).abs().median().item() if len(own) else 0.0
    return cosines[apart].square().mean().sqrt().item() if apart.any() else within, within


def _in_few_bursts(points: Tensor, classes: Tensor) -> bool:
    """Whether many pairs of a class are close and few are half as close, as in no smooth cloud."""
    own = (classes[:, None] == classes).fill_diagonal_(False)
    distances = torch.cdist(points, points).square_().masked_fill_(~own, torch.nan)
    extents = distances.nanquantile(0.75, dim=1, keepdim=True)
    close, near = (distances < bound * extents for bound in (_CLOSE, 2 * _CLOSE))
    if close.sum() <= max(_FEW_BURSTS * own.sum().item(), 4 * (near & ~close).sum().item()):
        return False
    # If a whole class is as tight as the clumps of another, those are kinds of object.
    return bool((extents < 2 * distances[close].median()).double().mean() < 0.1)
