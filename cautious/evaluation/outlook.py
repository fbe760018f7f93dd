"""What to expect of a model on new inputs, from the honest scores of its calibration rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from cautious._base.arrays import spread_out
from cautious._base.inputs import count_rows, some_rows
from cautious.conformal.assessment import ANSWER, UNKNOWN, Assessment
from cautious.density.rows import Decoded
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


@dataclass(frozen=True)
class Forecast:
    rate: float
    confidence: float | None
    answered: float  # The share of ordinary inputs.
    rows_wanted: int | None  # Before any is answered: 0, so many more, or None if no number helps.

    def __str__(self) -> str:
        promise = f"an error rate of {self.rate * 100:g}%"
        if self.confidence is not None:
            promise += f" with {self.confidence * 100:g}% confidence"
        if self.rows_wanted == 0:
            return f"At {promise}, the model expects to answer {self.answered:.0%} of inputs."
        if self.rows_wanted is None:
            return (
                f"At {promise}, the model answers nothing, because even its surest answers are "
                "wrong more often. Raise the rate, or improve the labels or the backbone."
            )
        return (
            f"At {promise}, the model answers nothing yet. It needs about {self.rows_wanted:,} "
            "more labelled inputs to calibrate on, or a higher rate."
        )


def forecast(model: Model) -> Forecast | None:
    """None if the model has no error rate."""
    rate, confidence = model.policy.max_error_rate, model.policy.rate_confidence
    if rate is None:
        return None
    curve = model.calibration.error_curve(None, model.novelty_level)
    place = curve.place(rate, confidence)
    answered = 0.0 if place is None else float(curve.answered[place] / curve.total)
    return Forecast(rate, confidence, answered, curve.rows_wanted(rate, confidence))


def outlook(model: Model, holdout: Any = None) -> Outlook:
    """On a sample of the pool, or of the `holdout` that a wrapped classifier was calibrated on."""
    calibration, thresholds, sizes, codes = model.calibration, model.thresholds(), [], []
    for batch in _sample(model, holdout):
        sizes.append((sets := batch.sets(thresholds)).sum(1))
        codes.append(batch.decisions(sets))
    answered, unknown = ((torch.cat(codes) == c).double().mean().item() for c in (ANSWER, UNKNOWN))
    if (at_rate := forecast(model)) is not None:
        answered, unknown = at_rate.answered, min(unknown, 1 - at_rate.answered)
    return Outlook(calibration.accuracy, torch.cat(sizes).double().mean().item(), answered, unknown)


def _sample(model: Model, holdout: Any) -> Iterator[Assessment]:
    if holdout is not None or model.held is None:
        yield from model.assess(some_rows(holdout, spread_out(count_rows(holdout), _ROWS)))
        return
    pool, density = np.flatnonzero(model.calibration.units.pooled), model.density
    held = model.held[
        pool[spread_out(len(pool), _ROWS // (1 + (len(density.rows) > _LARGE_MODEL)))]
    ]
    level, no_draws = model.policy.novelty_level, torch.zeros(0).clone
    for _, scored in model.head.held_batches(held, Decoded(density.space, held.rows)):
        yield Assessment(scored, model.calibration, model.strata(), level, no_draws)
