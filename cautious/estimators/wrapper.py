"""Conformal sets and a reject option for a classifier that already exists."""

from copy import deepcopy
from numbers import Number
from typing import Any, Self

from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags, get_tags

from cautious._base.errors import CautiousError, check_choice, listing, warn
from cautious.conformal.levels import Alpha
from cautious.estimators.base import SetClassifier
from cautious.heads.wrapped import Classifier
from cautious.model import wrapped
from cautious.model.corpus import Given
from cautious.model.model import Model


class ConformalClassifier(SetClassifier):
    """Label sets and an error budget from any classifier's probabilities.

    estimator: anything with `predict_proba`; or "precomputed", and then `X` is (n, n_classes)
        probabilities or logits, and tensors give tensors on their device. One column stands for
        the second of two classes.
    conformity: "lac" (the probability; the smallest sets), "margin", "aps" or "raps".
    gate: multiply the probabilities by a density's `p̂(x) / (p̂(x) + ε)`, so that unfamiliar rows
        get the empty set and a novelty p-value. For "lac", on numeric features.
    holdout_fraction: the share of rows that `fit` keeps for calibration.
    cv: calibrate on the out-of-fold scores of so many folds, and train on all rows. Coverage then
        holds as far as the estimator scores alike with and without a fold; a holdout's is exact.
    randomize: whether "aps" and "raps" use a draw per row. Without it, sets are larger and never
        empty.
    raps_penalty, raps_free: "raps" adds the penalty for each label beyond the first `raps_free`.
    classes, outputs: for "precomputed", the columns' labels (by default their numbers), and
        whether they hold "probabilities" or "logits". An estimator without `classes_` takes
        `classes` too.

    The other settings are those of `CautiousClassifier`.
    """

    def __init__(
        self,
        estimator: Any = "precomputed",
        alpha: Alpha = 0.1,
        *,
        conformity: str = "lac",
        per_class: bool = True,
        gate: bool = False,
        holdout_fraction: float = 0.25,
        cv: int | None = None,
        randomize: bool = True,
        raps_penalty: float = 0.01,
        raps_free: int = 5,
        classes: Any = None,
        outputs: str = "auto",
        novelty_level: float = 0.05,
        max_error_rate: float | None = None,
        rate_confidence: float | None = None,
        near_copies: float | str = "auto",
        shoots: bool | str = "auto",
        device: str = "auto",
        random_state: Any = 0,
    ) -> None:
        self.estimator = estimator
        self.alpha = alpha
        self.conformity = conformity
        self.per_class = per_class
        self.gate = gate
        self.holdout_fraction = holdout_fraction
        self.cv = cv
        self.randomize = randomize
        self.raps_penalty = raps_penalty
        self.raps_free = raps_free
        self.classes = classes
        self.outputs = outputs
        self.novelty_level = novelty_level
        self.max_error_rate = max_error_rate
        self.rate_confidence = rate_confidence
        self.near_copies = near_copies
        self.shoots = shoots
        self.device = device
        self.random_state = random_state

    @property
    def estimator_(self) -> Classifier | None:
        """The fitted estimator; None if precomputed."""
        return self.model_.head.wrapped

    @property
    def n_features_in_(self) -> int:
        return self.model_.schema.width or self.estimator_.n_features_in_  # type: ignore[union-attr]

    def fit(
        self,
        X: Any,
        y: Any,
        groups: Any = None,
        *,
        holdout: tuple[Any, ...] | None = None,
        paths: Any = None,
        by: Any = None,
        holdout_by: Any = None,
        **fit_params: Any,
    ) -> Self:
        """Fit a clone of the estimator on most rows, and calibrate on the rest.

        Near-copies and `groups` stay on one side. `holdout=(X, y)` or `(X, y, groups)` is used in
        place of that split. To keep an estimator that is already fitted, call `calibrate` alone.

        `fit_params`, such as `sample_weight`, go to the estimator's `fit`. Those with an entry for
        each row are cut down to the rows that it gets. They play no part in the thresholds.
        """
        given, held = Given(X, y, groups, paths, by), Given.held(holdout, holdout_by)
        frozen = isinstance(self.estimator, FrozenEstimator)
        if not hasattr(self.estimator, "fit") or (frozen and not holdout):
            if fit_params:
                raise CautiousError(
                    f"there is no estimator to fit, so {listing(fit_params)} would change nothing; "
                    "drop that, or give an estimator that is not frozen."
                )
            if holdout:
                warn("there is nothing to fit, so only the holdout is used.")
            return self._take_as_fitted((held or given)._replace(paths=paths))
        settings, policy = self._settings(wraps=True), self._policy()
        model = wrapped.fit(self.estimator, settings, policy, given, held, fit_params)
        return self._holding(model, _recipe(self.estimator))

    def calibrate(self, X: Any, y: Any, groups: Any = None, *, by: Any = None) -> Self:
        """Set the thresholds from rows that the estimator was not fitted on.

        It keeps what `fit` trained, unless `estimator` has changed since. Otherwise a copy of the
        estimator is used as it is, and a gate's density comes from these rows, by leave-one-out.
        A row labelled None, or with a label that the estimator lacks, is a stranger.
        """
        given = Given(X, y, groups, None, by)
        if not _same(self.__dict__.get("_trained_from"), _recipe(self.estimator)):
            return self._take_as_fitted(given)
        settings = self._settings(wraps=True)
        return self._change(lambda model: wrapped.calibrate(model, settings, given))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if hasattr(self.estimator, "__sklearn_tags__") and not self.gate:
            theirs = get_tags(self.estimator).input_tags
            tags.input_tags.sparse, tags.input_tags.allow_nan = theirs.sparse, theirs.allow_nan
        return tags

    def _take_as_fitted(self, given: Given) -> Self:
        settings, policy = self._settings(wraps=True), self._policy()
        if not isinstance(self.estimator, str):
            model = wrapped.around_fitted(self.estimator, settings, policy, given)
            return self._holding(model, None)
        check_choice("estimator", self.estimator, ["precomputed"])
        if self.gate or given.paths is not None:
            raise CautiousError(
                "gate=True needs an estimator on features, such as LinearProbe(), and so do "
                "paths; give one, or drop them."
            )
        return self._holding(wrapped.around_outputs(settings, policy, given), None)

    def _holding(self, model: Model, trained_from: dict[str, Any] | None) -> Self:
        self.__dict__.update(model_=model, _trained_from=trained_from)
        return self

    @classmethod
    def _around(cls, model: Model, settings: dict[str, Any]) -> Self:
        if (estimator := deepcopy(model.head.wrapped)) is None:
            return super()._around(model, settings | {"estimator": "precomputed"})
        loaded = super()._around(model, settings | {"estimator": estimator})
        return loaded._holding(model, _recipe(estimator))


def _recipe(estimator: object) -> dict[str, Any]:
    """An estimator itself and all its settings, to tell later whether it is still the same."""
    return {"": estimator} | getattr(estimator, "get_params", dict)()


def _same(before: dict[str, Any] | None, now: dict[str, Any]) -> bool:
    def same(old: object, new: object) -> bool:  # A pickle keeps the identity of all but these.
        return old is new or (isinstance(old, Number | str) and repr(old) == repr(new))

    return (
        before is not None
        and before.keys() == now.keys()
        and all(same(before[k], now[k]) for k in now)
    )
