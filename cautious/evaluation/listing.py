"""Each input's sets at every notch of the report's slider, from the one scoring pass."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from cautious.conformal.assessment import Assessment
from cautious.conformal.levels import Alpha, class_alphas
from cautious.conformal.ranks import rows_needed
from cautious.model.model import Model

MOST_INPUTS = 100_000
_ALPHAS = [0.5, 0.4, 0.3, 0.25, *(percent / 100 for percent in range(20, 0, -1)), 0.005]
_LABELS, _FEWEST_LABELS = 500_000, 5  # Over all inputs, and for each.


@dataclass(frozen=True, eq=False)
class Listing:
    notches: list[Alpha]  # From the least coverage up. An α for each class comes last.
    start: int  # The place of the run's own α.
    levels: np.ndarray  # (n_notches, n_classes): a label is in the set if its p-value is over this
    length: int  # How many labels are kept for an input.
    beyond: float | None  # The next α, if there are too few calibration rows for it.
    novelty_levels: list[float] | None  # At each notch, if they follow α.

    @classmethod
    def of(cls, model: Model, alpha: Alpha, n_rows: int) -> "Listing":
        fewest = model.calibration.fewest_units(strata := model.strata(alpha))
        alphas = [level for level in _ALPHAS if rows_needed(level) <= fewest]
        beyond = _ALPHAS[len(alphas)] if len(alphas) < len(_ALPHAS) else None
        notches: list[Alpha] = [*alphas, alpha]
        if not isinstance(alpha, Mapping):
            notches = [*sorted({*alphas, alpha}, reverse=True)]
        levels = (
            replace(strata, alphas=class_alphas(one, model.classes)).levels for one in notches
        )
        length = min(len(model.classes), max(_FEWEST_LABELS, _LABELS // n_rows))
        novelty = list(map(model.novelty_level_at, notches)) if len(model.classes) == 1 else None
        return cls(notches, notches.index(alpha), np.array(list(levels)), length, beyond, novelty)

    def reduce(self, batch: Assessment, truth: Tensor, probabilities: Tensor) -> dict[str, Tensor]:
        """A bit for each notch says whether a label is in the set there. truth: (n,), or -1."""
        p, levels = batch.p, batch.p.new_tensor(self.levels)
        bits = 1 << torch.arange(len(levels), device=p.device)
        labels = (p + 1e-6 * probabilities).topk(self.length).indices
        asked = torch.cat([truth.clamp(min=0)[:, None], labels], 1)
        members = ((p.gather(1, asked)[:, :, None] > levels.T[asked]) * bits).sum(2).int()
        at_notches = [batch] * len(levels)
        if self.novelty_levels:
            at_notches = [replace(batch, novelty_level=level) for level in self.novelty_levels]
        sizes, decisions = torch.stack(
            [
                torch.stack([(sets := p > level).sum(1), own.decisions(sets)])
                for level, own in zip(levels, at_notches, strict=True)
            ],
            2,
        )
        return {
            "sizes": sizes.int(),
            "decisions": decisions.to(torch.int8),
            "covered": members[:, 0] * (truth >= 0),
            "labels": labels.int(),
            "members": members[:, 1:],
            "percents": (100 * probabilities.gather(1, labels)).round().to(torch.uint8),
        }
