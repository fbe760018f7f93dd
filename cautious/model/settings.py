"""Settings, checked once and then fixed. The estimators' docstrings explain each."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

from cautious._base.errors import CautiousError, check_choice, check_share, listing
from cautious.conformal import score_rule
from cautious.conformal.levels import Alpha
from cautious.conformal.rejection import Budget
from cautious.density.index import MAX_NEIGHBORS
from cautious.heads import kinds, precomputed
from cautious.kin.kin import KinSettings


@dataclass(frozen=True)
class Policy:
    """How scores become decisions. It can change without new data."""

    alpha: Alpha = 0.1
    per_class: bool = True
    novelty_level: float = 0.05
    max_error_rate: float | None = None
    rate_confidence: float | None = None

    def __post_init__(self) -> None:
        if isinstance(self.alpha, Mapping):
            object.__setattr__(self, "alpha", dict(self.alpha))
        else:
            check_share("alpha", self.alpha)
        check_share("novelty_level", self.novelty_level)
        if self.budget is None and self.rate_confidence is not None:
            raise CautiousError("a confidence goes with max_error_rate; drop it, or give a rate.")

    @property
    def budget(self) -> Budget | None:
        if self.max_error_rate is None:
            return None
        return Budget(max_error_rate=self.max_error_rate, confidence=self.rate_confidence)

    def changed(
        self, alpha: Alpha | None, max_error_rate: float | None, confidence: float | None
    ) -> "Policy":
        """With those that are not None. A new rate does not inherit the old one's confidence."""
        policy = self if alpha is None else replace(self, alpha=alpha)
        if max_error_rate is not None:
            return replace(policy, max_error_rate=max_error_rate, rate_confidence=confidence)
        return policy if confidence is None else replace(policy, rate_confidence=confidence)

    def budget_for(
        self,
        max_errors: float | None,
        max_error_rate: float | None,
        rule: str,
        only_label: Any,
        confidence: float | None,
    ) -> Budget:
        """The budget that these options ask for. Without an amount, it is this policy's rate."""
        if max_errors is None and max_error_rate is None:
            max_error_rate = self.max_error_rate
            confidence = self.rate_confidence if confidence is None else confidence
        return Budget(max_errors, max_error_rate, rule, only_label, confidence)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What a model was made with. Each estimator has some of these, and leaves the rest."""

    wraps: bool = False  # Whether it is a `ConformalClassifier`.
    conformity: str = "fused"
    bandwidth: float | str = "auto"
    normalize: bool | str = "auto"
    n_neighbors: int | None = None
    min_class_size: int = 0
    gate: bool = False
    holdout_fraction: float = 0.25
    cv: int | None = None
    randomize: bool = True
    raps_penalty: float = 0.01
    raps_free: int = 5
    classes: Any = None
    outputs: str = "auto"
    near_copies: float | str = "auto"
    shoots: bool | str = "auto"
    device: str = "auto"
    random_state: int = 0

    def __post_init__(self) -> None:
        check_choice(
            "conformity", self.conformity, (score_rule if self.wraps else kinds).CONFORMITIES
        )
        check_choice("outputs", self.outputs, precomputed.KINDS)
        check_share("holdout_fraction", self.holdout_fraction)
        if self.near_copies not in ("auto", 0):
            check_share("near_copies", self.near_copies)
        if self.shoots not in ("auto", True, False):
            raise CautiousError(f"shoots is {self.shoots!r}; use auto, true or false.")
        if self.near_copies == 0 and self.shoots not in ("auto", False):
            raise CautiousError("near_copies=0 looks for no shoots; drop one or the other.")
        h, k = self.bandwidth, self.n_neighbors
        if h != "auto" and not (isinstance(h, Real) and 1e-15 <= float(h) <= 1e15):
            raise CautiousError(f"bandwidth is {h!r}; give a positive number or auto.")
        if k is not None and not (isinstance(k, Integral) and 1 <= int(k) <= MAX_NEIGHBORS):
            raise CautiousError(
                f"n_neighbors is {k!r}; give a whole number from 1 to {MAX_NEIGHBORS}."
            )
        if self.cv is not None and not (isinstance(self.cv, Integral) and self.cv >= 2):
            raise CautiousError(
                f"cv is {self.cv!r}; give a number of folds, such as 5. To keep rows together, "
                "pass their groups to fit."
            )
        if not (isinstance(self.raps_penalty, Real) and isinstance(self.raps_free, Real)):
            raise CautiousError("raps_penalty and raps_free are not both numbers; give numbers.")

    @property
    def estimator(self) -> str:
        return "ConformalClassifier" if self.wraps else "CautiousClassifier"

    @property
    def kin(self) -> KinSettings:
        return KinSettings(self.near_copies, self.shoots, self.random_state)

    @property
    def density(self) -> tuple[float | None, int | None]:
        """The bandwidth and the number of neighbours, where they are set."""
        bandwidth = None if self.bandwidth == "auto" else float(self.bandwidth)
        return bandwidth, self.n_neighbors and int(self.n_neighbors)

    @property
    def rule(self) -> score_rule.ScoreRule:
        return score_rule.ScoreRule.of(vars(self))


def check_unchanged(fitted: Settings, now: Settings) -> None:
    """For a recalibration, which cannot apply the settings that shape the training rows."""
    names = ("bandwidth", "normalize", "n_neighbors", "gate", "near_copies", "shoots")
    if changed := [name for name in names if getattr(fitted, name) != getattr(now, name)]:
        raise CautiousError(
            f"{listing(changed)} cannot change in a fitted model; fit it again on the training "
            "data, or go back to the earlier setting."
        )
