"""A Gaussian for each class, with one covariance for all."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from cautious._base.tensor_file import Contents, Tensors, expect, named, table, within
from cautious.density.covariance import Covariance, folded
from cautious.density.kde import KernelDensity
from cautious.density.rows import Rows, round_rows, squared_distances


@dataclass(frozen=True, eq=False)
class Gaussians:
    covariance: Covariance
    means: Rows  # (n_classes, width), whitened

    @classmethod
    def of(cls, density: KernelDensity, covariance: Covariance) -> "Gaussians":
        return cls(
            covariance, round_rows(covariance.whiten_means(density.means), density.rows.wide)
        )

    def pack(self, prefix: str, tensors: Tensors) -> Contents:
        shared = self.covariance
        tensors |= named(f"{prefix}.root", shared.root) | named(f"{prefix}.means", self.means)
        tensors[f"{prefix}.sample"] = torch.from_numpy(shared.sample)
        return {"freedom": shared.freedom, "ridge": shared.ridge, "shrinkage": shared.shrinkage}

    @classmethod
    def unpack(
        cls, prefix: str, numbers: dict[str, float], tensors: Tensors, density: KernelDensity
    ) -> "Gaussians":
        root, means = (table(Rows, f"{prefix}.{name}", tensors) for name in ("root", "means"))
        sample, width = tensors[f"{prefix}.sample"], folded(density.space.centre[None]).shape[1]
        sound = (
            root.values.dtype == means.values.dtype == density.rows.values.dtype
            and root.values.shape == ((1 if root.wide else 2) * width, width)
            and means.values.shape == (len(density.counts), width)
            and sample.ndim == 1
            and within(sample, len(density.rows))
            and len(sample) > 0
            and (sample.diff() > 0).all()
            and numbers["freedom"] > 0
        )
        expect(sound, "its Gaussians are off")
        rest = int(numbers["freedom"]), numbers["ridge"], numbers["shrinkage"]
        covariance = Covariance(root.to(density.device), sample.numpy(), *rest)
        return cls(covariance, means.to(density.device))

    def distances(self, queries: Rows) -> Tensor:
        """(n_queries, n_classes): squared Mahalanobis distances to the classes' means."""
        return distances_to(self.covariance.whiten(queries), self.means)

    def with_class(self, density: KernelDensity, number: int) -> "Gaussians":
        """With a mean for `density`'s new class `number`. The covariance stays as it is."""
        new, sample = Gaussians.of(density.alone(number), self.covariance), self.covariance.sample
        moved = np.where(sample < density.starts[number], sample, sample + density.counts[number])
        return Gaussians(
            replace(self.covariance, sample=moved), self.means.inserting(number, new.means)
        )

    def only(self, density: KernelDensity, kept: np.ndarray) -> "Gaussians":
        """With `density`'s classes where `kept`. The covariance stays as it is."""
        sample = kept[density.classes].cumsum()[self.covariance.sample] - 1
        return Gaussians(replace(self.covariance, sample=sample), self.means[kept])


def distances_to(points: Tensor, means: Rows) -> Tensor:
    """Squared distances from whitened `points`, which are overwritten. Overflow gives +∞."""
    distances = squared_distances(round_rows(points, means.wide), means)
    return distances.nan_to_num_(math.inf, math.inf)
