"""How far each patch of an image is from the nearest patch of each class."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from cautious._base.arrays import Columns
from cautious._base.devices import full_precision
from cautious._base.progress import blocks
from cautious._base.tracing import TRACED
from cautious.density.products import Factor, float_products

_RIDGE = 1.0  # Of the mean variance. Without it, directions of mere noise would count in full.
_STEPS = 12  # In a standard deviation, so int8 reaches to 10 of them.
_BLOCK_ROWS = 1024


@dataclass(frozen=True)
class Whitener:
    """It makes a direction count the more, the less that good patches vary along it."""

    mean: Tensor  # (n_features,) float32
    matrix: Tensor  # (n_features, n_features) float32

    @classmethod
    @full_precision()
    def of(cls, patches: Tensor) -> "Whitener":
        centred = patches.float() - (mean := patches.float().mean(0))
        variances, axes = torch.linalg.eigh((centred.T @ centred).double() / len(patches))
        ridge = (_RIDGE * variances.mean()).clamp(min=1e-8)
        return cls(mean, (axes * _STEPS / (variances + ridge).sqrt()).float())

    @full_precision()
    def __call__(self, patches: Tensor) -> Tensor:
        """int8."""
        return ((patches.float() - self.mean) @ self.matrix).round().clamp(-127, 127).to(torch.int8)


@dataclass(frozen=True)
class Patches(Columns):
    values: Tensor  # (n, n_features) int8, whitened
    owners: Tensor  # (n,) int64: the id of each one's image


@dataclass(frozen=True, eq=False)
class Bank:
    whitener: Whitener
    patches: Patches  # Sorted by class,
    counts: np.ndarray  # with so many in each.

    @classmethod
    def of(cls, whitener: Whitener, patches: Patches, classes: np.ndarray, count: int) -> "Bank":
        """classes: (n,) below `count`, or -1 for a patch to drop."""
        order = np.argsort(classes, kind="stable")[(classes < 0).sum() :]
        return cls(whitener, patches[order], np.bincount(classes[order], minlength=count))

    def __reduce__(self) -> tuple[type, tuple[Whitener, Patches, np.ndarray]]:
        return Bank, (self.whitener, self.patches, self.counts)  # oneDNN's layouts do not pickle.

    def distances(self, patches: Tensor, without: np.ndarray | None = None) -> Tensor:
        """(n_classes, n) float32, squared, for one image's (n, n_features) `patches`. They are +∞
        for a class that has no patches but those of the images that it is scored `without`.
        """
        asked, norms, nearest = self.whitener(patches), self._norms, []
        if without is not None:
            skipped = torch.isin(self.patches.owners, torch.from_numpy(without).to(norms.device))
            norms = norms.masked_fill(skipped, torch.inf)
        for own in self._blocks:
            least = norms.new_full([len(asked)], torch.inf)
            for block, factor in own:
                if TRACED.get():
                    dots = float_products(asked, factor.right, torch.float32)
                else:
                    dots = factor.floats(asked, norms.new_empty(len(asked), len(factor.right)))
                least = least.minimum(dots.sub_(norms[block] / 2).amax(1) * -2)
            nearest.append(least)
        return (torch.stack(nearest) + asked.float().square().sum(1)).clamp(min=1)

    @cached_property
    def _norms(self) -> Tensor:
        return torch.cat([part.float().square().sum(1) for part in self.patches.values.split(4096)])

    @cached_property
    def _blocks(self) -> list[list[tuple[slice, Factor]]]:
        values, ends = self.patches.values, self.counts.cumsum().tolist()
        size = _BLOCK_ROWS * (64 if values.is_cuda else 1)
        spans = (
            [slice(end - count + at.start, end - count + at.stop) for at in blocks(count, size)]
            for count, end in zip(self.counts.tolist(), ends, strict=True)
        )
        return [[(span, Factor(values[span])) for span in own] for own in spans]
