"""From any classifier's probabilities to conformity scores."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from cautious.conformal import scores
from cautious.conformal.tie_breaks import row_draws

CONFORMITIES = ("lac", "margin", "aps", "raps")


@dataclass(frozen=True)
class ScoreRule:
    """As `ConformalClassifier`'s settings of these names."""

    conformity: str
    randomize: bool
    raps_penalty: float
    raps_free: int
    seed: int

    def __call__(self, probabilities: Tensor, batch: Any) -> Tensor:
        """(n, n_classes) scores for the rows `batch`."""
        if self.conformity == "lac":
            return probabilities
        if self.conformity == "margin":
            return scores.margin(probabilities)
        draws = None
        if self.randomize:
            draws = row_draws(batch, self.seed, "adaptive").to(probabilities.device)
        penalty = self.raps_penalty if self.conformity == "raps" else 0.0
        return scores.adaptive(probabilities, draws, penalty, self.raps_free)


def two_columns(probabilities: Tensor) -> Tensor:
    """One column is the probability of the second of two classes."""
    if probabilities.shape[1] > 1:
        return probabilities
    return torch.cat([1 - probabilities, probabilities], 1)
