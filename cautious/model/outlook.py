"""What to expect of a model on new inputs, from the honest scores of its calibration rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from cautious._base.arrays import spread_out
from cautious._base.inputs import count_rows, some_rows
from cautious.conformal.assessment import ANSWER, UNKNOWN, Assessment, decision_codes
from cautious.conformal.calibration import Scored
from cautious.density.rows import Decoded
from cautious.heads.density_head import DensityHead
from cautious.heads.wrapped import WrappedHead
from cautious.model.forecast import forecast
from cautious.model.model import Model

_ROWS, _LARGE_MODEL = 2000, 500_000  # Against more training rows, half as many are scored.


@dataclass(frozen=True)
class Outlook:
    """Shares of ordinary inputs, under the model's own α and error rate."""

    accuracy: float  # Of the best guess.
    mean_size: float
    answered: float
    unknown: float

    def __str__(self) -> str:
        person, unknown = round(100 * (1 - self.answered)), round(100 * self.unknown)
        return (
            f"Expect a top-1 accuracy of {self.accuracy:.0%}, and {self.mean_size:.2f} labels in a "
            f"set. {100 - person}% of inputs will be answered, and {person}% will need a person "
            f"({person - unknown}% ambiguous, {unknown}% unknown)."
        )


def outlook(model: Model, holdout: Any = None) -> Outlook:
    """On a sample of the pool. A wrapped classifier's `holdout` is given, unless it is a gated
    `LinearProbe`, which can do with the rows that the model keeps.
    """
    calibration, thresholds, sizes, codes = model.calibration, model.thresholds(), [], []
    for scored in _sample(model, holdout):
        level, no_draws = model.policy.novelty_level, torch.zeros(0).clone
        batch = Assessment(scored, calibration, model.strata(), level, no_draws)
        sizes.append(batch.sets(thresholds).sum(1))
        codes.append(decision_codes(sizes[-1], batch.novel))
    answered, unknown = ((torch.cat(codes) == c).double().mean().item() for c in (ANSWER, UNKNOWN))
    if (at_rate := forecast(model)) is not None:
        answered, unknown = at_rate.answered, min(unknown, 1 - at_rate.answered)
    return Outlook(calibration.accuracy, torch.cat(sizes).double().mean().item(), answered, unknown)


def _sample(model: Model, holdout: Any) -> Iterator[Scored]:
    head, held = model.head, model.held
    if holdout is not None and not isinstance(head, DensityHead):
        rows = some_rows(holdout, spread_out(count_rows(holdout), _ROWS))
        yield from (batch.scored for batch in model.assess(rows))
        return
    assert held is not None
    pool = np.flatnonzero(model.calibration.units.pooled)
    held = held[
        pool[spread_out(len(pool), _ROWS // (1 + (len(model.density.rows) > _LARGE_MODEL)))]
    ]
    if isinstance(head, DensityHead):
        yield from (scored for _, scored in head.held_batches(held))
    elif isinstance(head, WrappedHead):
        rows = Decoded(model.density.space, held.rows(model.density))
        yield head.score(rows[:], held.log_totals(model.density).cpu())
