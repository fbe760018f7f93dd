"""A Gaussian for each class, with one covariance for all."""

import math
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from cautious.density.covariance import Covariance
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

    def only(self, density: KernelDensity, kept: np.ndarray) -> "Gaussians | None":
        """With `density`'s classes where `kept`; None if another has rows in the covariance."""
        rows, sample = kept[density.classes], self.covariance.sample
        if not rows[sample].all():
            return None
        return Gaussians(
            replace(self.covariance, sample=rows.cumsum()[sample] - 1), self.means[kept]
        )


def distances_to(points: Tensor, means: Rows) -> Tensor:
    """Squared distances from whitened `points`, which are overwritten. Overflow gives +∞."""
    distances = squared_distances(round_rows(points, means.wide), means)
    return distances.nan_to_num_(math.inf, math.inf)
