"""What to expect of a model on new inputs, from its calibration rows and above all the latest."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from cautious._base.arrays import spread_out
from cautious._base.inputs import count_rows, some_rows
from cautious._base.labels import class_numbers
from cautious._base.text import counted
from cautious.conformal.assessment import ANSWER, UNKNOWN, Assessment
from cautious.conformal.ranks import rows_needed
from cautious.density.rows import Decoded
from cautious.kin.sites import as_sites
from cautious.model.model import Model

_ROWS, _LARGE_MODEL = 2000, 500_000  # Against more training rows, half as many are scored.
_FEWEST_LATER = 20  # With so many rows from later samples, sets are forecast from those alone.
_LOWER_RATES = 0.05, 0.02, 0.01, 0.005, 0.001


@dataclass(frozen=True)
class Alarms:
    alpha: float
    units: int  # Independent calibration rows.

    def __str__(self) -> str:
        lower = max(level for level in (*_LOWER_RATES, self.alpha / 10) if level < self.alpha)
        more = rows_needed(lower) > self.units
        fewer = f"needs {rows_needed(lower):,}" if more else f"takes only --alpha {lower:g}"
        return (
            f"Expect false alarms on at most {100 * self.alpha:.3g}% of good inputs. That rests on "
            f"{counted(self.units, 'independent example')}, and {100 * lower:.3g}% {fewer}."
        )


@dataclass(frozen=True)
class Outlook:
    """Shares of ordinary inputs, under the model's own α and error rate."""

    accuracy: float  # Of the best guess.
    mean_size: float
    answered: float
    unknown: float
    alarms: Alarms | None = None  # For one class, where nothing else is of interest.

    def __str__(self) -> str:
        if self.alarms:
            return str(self.alarms)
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
    estimated: int = 0  # As in `Cutoff`.

    def __str__(self) -> str:
        promise = f"an error rate of {self.rate * 100:g}%"
        if self.confidence is not None:
            promise += f" with {self.confidence * 100:g}% confidence"
        if self.rows_wanted == 0:
            caveat = (
                f" That rests on {counted(self.estimated, 'recent random input')}, too few to "
                "prove the rate, so keep auditing."
            )
            answers = f"At {promise}, the model expects to answer {self.answered:.0%} of inputs."
            return answers + caveat * bool(self.estimated)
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
    if (selector := model.selector()) is None or selector.cutoffs is None:
        return None
    budget, calibration = selector.budget, model.calibration
    rate, cutoff = float(budget.max_error_rate or 0), model.cutoffs(budget)[-1]
    assert cutoff is not None
    rows, latest = calibration.trials.recent(rate)
    passed = calibration.eligible(rows, None, model.novelty_level)
    answered = rows.emphasised(latest)[passed & (rows.margins >= selector.cutoffs[rows.sites])]
    wanted = 0 if len(answered) else cutoff.rows_wanted or None
    return Forecast(rate, budget.confidence, answered.sum().item(), wanted, cutoff.estimated)


def outlook(model: Model, holdout: Any = None, by: Any = None) -> Outlook:
    """On a sample of the pool, or of the `holdout` that a wrapped classifier was calibrated on."""
    thresholds, sizes, codes = model.thresholds(), [], []
    rows, latest = model.calibration.trials.recent()
    shares = rows.emphasised(latest) * ~rows.strangers
    for batch in _sample(model, holdout, by):
        sizes.append((sets := batch.sets(thresholds)).sum(1))
        codes.append(batch.decisions(sets))
    answered, unknown = ((torch.cat(codes) == c).double().mean().item() for c in (ANSWER, UNKNOWN))
    if (at_rate := forecast(model)) is not None:
        answered, unknown = at_rate.answered, min(unknown, 1 - at_rate.answered)
    accuracy = (shares[~rows.wrong].sum() / shares.sum().clamp(min=1e-300)).item()
    strata, alone = model.strata(), len(model.classes) == 1
    alarms = Alarms(float(strata.alphas[0]), int(strata.units[0])) if alone else None
    return Outlook(accuracy, torch.cat(sizes).double().mean().item(), answered, unknown, alarms)


def _sample(model: Model, holdout: Any, by: Any) -> Iterator[Assessment]:
    calibration = model.calibration
    if holdout is not None or model.held is None:
        sites = class_numbers(calibration.sites, as_sites(by, count := count_rows(holdout)))
        chosen = spread_out(count, _ROWS)
        yield from model.assess(some_rows(holdout, chosen), sites=sites[chosen])
        return
    pool, density = np.flatnonzero(calibration.units.pooled), model.density
    trials, most = (
        calibration.trials[: len(pool)],
        _ROWS // (1 + (len(density.rows) > _LARGE_MODEL)),
    )
    later = np.flatnonzero(trials.eras >= calibration.traffic.eras.min().clamp(min=1))
    chosen = later if len(later) >= _FEWEST_LATER else np.arange(len(pool))
    chosen = chosen[spread_out(len(chosen), most)]
    held = model.held[pool[chosen]]
    yield from model.held_out(held, trials[chosen].sites, Decoded(density.space, held.rows))
