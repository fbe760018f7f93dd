"""What to expect of a model's error rate, from its calibration rows."""

from dataclasses import dataclass

from cautious.model.model import Model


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
