"""A model's decision on one row of features, in a form that can be traced."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from cautious._base.arrays import LARGEST_VALUE
from cautious._base.tracing import TRACED
from cautious.conformal.assessment import AMBIGUOUS, ANSWER, UNKNOWN, Assessment
from cautious.features.patches import parts
from cautious.model.model import Model

OUTPUTS = ("decision", "best", "set", "probabilities", "novelty_p")


def outputs_of(model: Model) -> tuple[str, ...]:
    return OUTPUTS + ("spot",) * bool(model.patches)


@dataclass(frozen=True, eq=False)
class _Row(Assessment):
    """ONNX has no binary search, so it counts the calibration rows below it."""

    steps: tuple[Tensor, Tensor]  # As `Calibration.novelty_steps`.

    @cached_property
    def novelty_p(self) -> Tensor | None:
        known, familiarity = self.steps[0], self.scored.familiarity
        return (
            None if familiarity is None else self.steps[1][(known <= familiarity[:, None]).sum(1)]
        )


class Decider(nn.Module):
    """It runs the model's own head and rules. All that follows from calibration is a constant."""

    def __init__(self, model: Model, site: int, example: Tensor) -> None:
        """`example` is a row, which also fills the caches that a trace must not."""
        super().__init__()
        self.model, self.sites, self.selector = model, torch.tensor([site]), model.selector()
        (batch,) = model.assess(example[None].numpy(), sites=np.array([site]))
        list(model.proposals([batch]))
        self.thresholds = batch.bounds(model.thresholds()).flatten()
        self.steps, self.strata = model.calibration.novelty_steps(), model.strata()

    def forward(self, features: Tensor) -> tuple[Tensor, ...]:
        """Gives `outputs_of`. Where the model itself would refuse the row, it is unknown."""
        sound, token = (features.abs() <= LARGEST_VALUE).all(), TRACED.set(True)
        try:
            decision, best, sets, *rest = self._decided(features.where(sound, 0.0)[None])
        finally:
            TRACED.reset(token)
        return tuple(one[0] for one in (decision.where(sound, UNKNOWN), best, sets & sound, *rest))

    def _decided(self, row: Tensor) -> tuple[Tensor, ...]:
        model, no_draws = self.model, torch.zeros(0).clone
        if grid := model.schema.grid:
            whole, *image = parts(row[0], grid)
            scored = model.scored(whole[None], [(image[0], image[1])])
        else:
            scored = model.scored(row)
        level = model.novelty_level_at()
        batch = _Row(
            scored, model.calibration, self.strata, level, no_draws, self.sites, self.steps
        )
        decision = batch.decisions(sets := scored.scores >= self.thresholds)
        best = (
            batch.calibration.counted(sets).float().argmax(1).where(decision == ANSWER, batch.best)
        )
        if self.selector is not None:
            best, risk = self.selector.risks(batch)
            withheld = torch.where(decision == UNKNOWN, UNKNOWN, AMBIGUOUS)
            decision = torch.where(risk < torch.inf, ANSWER, withheld)
        novelty = torch.full([1], torch.nan) if batch.novelty_p is None else batch.novelty_p
        return (
            decision,
            best,
            sets,
            model.head.probabilities(scored.evidence).float(),
            novelty.double(),
            *([] if scored.spots is None else [scored.spots]),
        )
