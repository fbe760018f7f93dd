"""Opening a model under the options that need no new data."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from cautious._base.errors import CautiousError, check_share
from cautious._base.labels import known_numbers
from cautious.conformal.levels import by_label
from cautious.conformal.rejection import Budget
from cautious.model import file
from cautious.model.model import Model
from cautious.model.settings import Policy


@dataclass(frozen=True)
class PolicyChanges:
    """None leaves a setting as it is."""

    alpha: float | None = None
    class_alpha: Mapping[str, Any] = field(default_factory=dict)
    pooled: bool | None = None
    novelty_level: float | None = None
    max_error_rate: float | None = None
    confidence: float | None = None
    no_error_rate: bool = False  # Drop the model's own.
    max_errors: float | None = None  # These three are for one batch, and no part of a policy.
    rule: str | None = None
    only_label: str | None = None

    def __post_init__(self) -> None:
        for name in ("alpha", "novelty_level", "max_error_rate", "confidence"):
            if (value := getattr(self, name)) is not None:
                check_share(name.replace("_", " "), value)
        if self.no_error_rate and (self.max_error_rate or self.confidence):
            raise CautiousError("--no-error-rate contradicts an error rate; drop one or the other.")

    def applied(self, policy: Policy, labels: np.ndarray) -> Policy:
        """`policy` with these changes, for a model with these class `labels`."""
        alpha = self.alpha or (self.novelty_level if len(labels) == 1 else None) or policy.alpha
        if self.class_alpha:
            alpha, names = by_label(alpha, labels), labels.tolist()
            for label, value in self.class_alpha.items():
                number = known_numbers(labels, [label])[0]
                alpha[names[number]] = check_share(f"alpha for {label!r}", value)
        if self.no_error_rate:
            policy = replace(policy, max_error_rate=None, rate_confidence=None)
        return replace(
            policy.changed(alpha, self.max_error_rate, self.confidence),
            per_class=policy.per_class if self.pooled is None else not self.pooled,
            novelty_level=self.novelty_level or policy.novelty_level,
        )

    def budget(self, model: Model) -> Budget | None:
        """For a model that has these changes applied. It is checked before any image is read."""
        if (self.max_errors, self.rule, self.only_label) == (None, None, None):
            return model.policy.budget
        model.class_number(self.only_label)
        return model.policy.budget_for(
            self.max_errors,
            self.max_error_rate,
            self.rule or "direct",
            self.only_label,
            self.confidence,
        )


def load_model(path: Path, device: str = "auto", changes: PolicyChanges | None = None) -> Model:
    model, subclass = file.load(path, device)
    if subclass is not None:
        raise CautiousError(
            f"{path} was saved by a {subclass.name}, whose code no command has; load it from "
            "Python, after importing that class."
        )
    return (
        model
        if changes is None
        else replace(model, policy=changes.applied(model.policy, model.classes))
    )
