"""From any classifier's probabilities to conformity scores."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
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
    random_state: int

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> "ScoreRule":
        return cls(*(settings[field.name] for field in fields(cls)))

    def __call__(self, probabilities: Tensor, batch: Any) -> Tensor:
        """(n, n_classes) scores for the rows `batch`."""
        if self.conformity == "lac":
            return probabilities
        if self.conformity == "margin":
            return scores.margin(probabilities)
        draws = None
        if self.randomize:
            draws = row_draws(batch, self.random_state, "adaptive").to(probabilities.device)
        penalty = self.raps_penalty if self.conformity == "raps" else 0.0
        return scores.adaptive(probabilities, draws, penalty, self.raps_free)

    def at_most(self, probabilities: Tensor, moved: Tensor) -> Tensor:
        """The highest scores that rows can have had before rounding `moved` each value so far."""
        if self.conformity in ("lac", "margin"):
            rival = moved.amax(1, keepdim=True) * (self.conformity == "margin")
            return self(probabilities, None) + moved + rival
        ordered, order = probabilities.sort(dim=1, descending=True, stable=True)
        firsts = order.gather(1, torch.searchsorted(-ordered, -probabilities))  # Of equal values.
        least = (probabilities - moved).clamp(min=0)
        return replace(self, randomize=False)(least, None).gather(1, firsts)


def two_columns(probabilities: Tensor) -> Tensor:
    """One column is the probability of the second of two classes."""
    if probabilities.shape[1] > 1:
        return probabilities
    return torch.cat([1 - probabilities, probabilities], 1)
