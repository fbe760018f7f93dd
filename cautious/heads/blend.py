"""The fused evidence: how much the KDE and the Gaussians each count, and fitting that."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from cautious._base.sums import masked

_RIVALS = 64  # The cross-entropy is taken over so many of a row's likeliest classes.
_CLASS_ROWS = 10  # Classes weigh the same in it, unless they have fewer rows than this.
_FARTHEST = 1e4  # In nats. A class that is farther behind or ahead counts as that far.
_LEAST = 1e-4  # Of a weight's first guess. At 0, a density of 0 would give NaN.


class Measures(NamedTuple):
    """Some rows against each class. Each is (n, n_classes) float64, or broadcasts to that."""

    log_density: Tensor
    distances: Tensor  # Squared, under the shared covariance.
    counts: Tensor  # The rows that the class's mean rests on.

    def without(self, minor: Tensor | None) -> "Measures":
        """As if the classes where `minor` were not there."""
        distances = (
            self.distances if minor is None else torch.where(minor, torch.inf, self.distances)
        )
        return Measures(masked(self.log_density, minor), distances, self.counts)


@dataclass(frozen=True)
class Blend:
    """`evidence = kde · log_density - distance · (distances - spread / counts)`.

    The mean of few rows is off by chance, which adds `spread / counts` to every distance from it.
    """

    kde: float
    distance: float
    spread: float  # A row's usual squared distance from its class's true mean.

    def evidence(self, measures: Measures) -> Tensor:
        return self.gaussian(measures.distances, measures.counts).add_(
            measures.log_density * self.kde
        )

    def gaussian(self, distances: Tensor, counts: Tensor) -> Tensor:
        """The Gaussians' part of the evidence, in the type of `distances`."""
        return (distances - (self.spread / counts.clamp(min=1)).to(distances)).mul_(-self.distance)

    @classmethod
    def fit(cls, measures: Measures, truth: np.ndarray) -> tuple["Blend", float]:
        """The weights under which left-out rows best predict their classes, (n,) `truth`, and the
        cross-entropy. A weak pull towards a first guess settles it where classes never overlap.
        """
        classes = torch.from_numpy(truth).to(measures.distances.device)
        own = Measures(*(part.gather(1, classes[:, None])[:, 0] for part in measures))
        usable = own.distances.isfinite() & own.log_density.isfinite()
        spread = (own.distances / (1 + 1 / own.counts))[usable].median().nan_to_num().item()
        guess = cls(0.5, min(0.25, 16 / max(spread, 1)), spread)
        if not usable.any():
            return guess, 0.0
        rivals = guess.evidence(measures).topk(min(_RIVALS, measures.distances.shape[1])).indices
        rivals = torch.cat([classes[:, None], rivals], 1)
        near = Measures(*(part.gather(1, rivals)[usable] for part in measures))
        parts = [near.log_density * guess.kde, guess.gaussian(near.distances, near.counts)]
        terms = torch.stack(parts, 2)
        absent = (rivals == classes[:, None])[usable] | ~terms.isfinite().all(2)
        absent[:, 0] = False
        leads = (terms - terms[:, :1]).nan_to_num_().clamp_(-_FARTHEST, _FARTHEST)
        shares = 1 / classes.bincount().clamp(min=_CLASS_ROWS)[classes[usable]].double()
        factors, loss = _lowest_cross_entropy(leads.cpu(), absent.cpu(), shares.cpu())
        return cls(guess.kde * factors[0], guess.distance * factors[1], spread), loss


def _lowest_cross_entropy(
    leads: Tensor, absent: Tensor, shares: Tensor
) -> tuple[list[float], float]:
    """leads: (n, n_rivals, 2), each term's lead over the true class, which is the first rival."""
    shares = shares / shares.sum()

    def loss(factors: np.ndarray) -> tuple[float, np.ndarray]:
        evidence = (leads @ torch.from_numpy(factors)).masked_fill_(absent, -torch.inf)
        slope = (evidence.softmax(1) * shares[:, None]).flatten() @ leads.flatten(0, 1)
        pull = (factors - 1) / (4 * len(leads))
        value = (evidence.logsumexp(1) @ shares).item() + pull @ (factors - 1) / 2
        return value, slope.numpy() + pull

    # SLSQP needs no BLAS, whose idle threads would spin against torch's at every step.
    found = minimize(
        loss, np.ones(2), jac=True, method="SLSQP", bounds=[(_LEAST, None)] * 2, tol=1e-9
    )
    return found.x.clip(_LEAST).tolist(), float(found.fun)
