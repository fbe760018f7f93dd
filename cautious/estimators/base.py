"""What both estimators offer once they hold a `Model`."""

import json
from collections.abc import Callable, Iterator
from dataclasses import fields, replace
from numbers import Integral
from os import PathLike
from pathlib import Path
from threading import Lock
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from cautious._base.arrays import to_numpy
from cautious._base.errors import CautiousError, check_share
from cautious.conformal.assessment import Assessment
from cautious.conformal.levels import Alpha
from cautious.conformal.rejection import Budget, Selector, discoveries, expected_errors
from cautious.conformal.shift import Shift
from cautious.features.spec import BackboneSpec
from cautious.model import file
from cautious.model.explain import Support
from cautious.model.model import Model
from cautious.model.prediction import Prediction
from cautious.model.settings import Policy, Settings

_SWAP = Lock()  # Held only while one model takes another's place.


class SetClassifier(ClassifierMixin, BaseEstimator):
    """In every method `X` is (n, n_features), and the columns of a result are `classes_`. `by` is
    each row's site, or one site for all, for a model that was fitted with sites.

    The only fitted state is `model_`, which is replaced whole or not at all. Each call works on
    the model that it found, whatever another thread does meanwhile.
    """

    model_: Model
    random_state: Any

    @property
    def classes_(self) -> np.ndarray:
        return self.model_.classes.copy()

    @property
    def thresholds_(self) -> np.ndarray:
        """(n_classes,) float64: a class is in the set if its conformity score is at least this."""
        return self.snapshot().thresholds().numpy(force=True).copy()

    @property
    def promises_(self) -> np.ndarray:
        """(n_classes,) texts: the coverage that each class is promised at this α. It is its "own",
        "shared" with the other rare classes, "pooled" with all classes, or "none".
        """
        return self.snapshot().strata().promises.astype(str)

    @property
    def sites_(self) -> dict[str, bool]:
        """Each site, and whether it has enough rows for promises of its own."""
        model = self.snapshot()
        promised = model.promised_sites(None, model.selector())[:-1]
        return dict(zip(model.calibration.sites.tolist(), promised.tolist(), strict=True))

    @property
    def backbone_(self) -> BackboneSpec | None:
        return self.model_.schema.backbone

    @property
    def bandwidth_(self) -> float:
        return _present(self.model_.head.density, "bandwidth_").bandwidth

    @property
    def data_kind_(self) -> str:
        """Whether the rows were taken for "embeddings" or for a "table"."""
        return (
            "embeddings" if _present(self.model_.schema.kind, "data_kind_").embedding else "table"
        )

    @property
    def kin_(self) -> str:
        """A sentence on the copies, groups and shoots that the fit found."""
        return _present(self.model_.notes.kin, "kin_")

    @property
    def n_features_in_(self) -> int:
        return _present(self.model_.schema.given_width, "n_features_in_")

    @property
    def feature_names_in_(self) -> np.ndarray:
        return np.array(_present(self.model_.schema.columns, "feature_names_in_"), dtype=object)

    def snapshot(self) -> Model:
        """The fitted model under the settings that may change after a fit, as they are now."""
        check_is_fitted(self)
        state = self.__dict__.copy()
        return replace(state["model_"], policy=self._policy(state))

    def predict_set(self, X: Any, alpha: Alpha | None = None, *, by: Any = None) -> Any:
        """(n, n_classes) bool. An all-false row is a real answer: "I don't know".

        If a row is exchangeable with the calibration rows of its class (with all of them, if
        pooled), its set holds its label with probability at least 1 - α.
        """
        return _sets(self.snapshot(), X, alpha, by)

    def predict_p(self, X: Any, smooth: bool = False, *, by: Any = None) -> Any:
        """(n, n_classes) float64 p-values. The set at α is `predict_p(X) > α`, in every class that
        has enough independent rows for α.

        `smooth` breaks ties with one draw per row, made from the seed and the row's content.
        """
        return self._by_site(X, by, lambda batch: batch.smoothed_p if smooth else batch.p)

    def predict(self, X: Any, *, by: Any = None) -> np.ndarray:
        """(n,) best guesses, whether or not they deserve trust. No site changes them."""
        model = self.snapshot()
        return model.classes[to_numpy(model.gather(X, lambda batch: batch.best))]

    def predict_proba(self, X: Any, *, by: Any = None) -> Any:
        """(n, n_classes) probabilities, if the row is of one of the classes at all.

        They carry no guarantee. A density takes all classes to be equally likely beforehand.
        """
        model = self.snapshot()
        return model.gather(X, lambda batch: model.head.probabilities(batch.scored.evidence))

    def confidence(self, X: Any, *, by: Any = None) -> Any:
        """(n,) float64: one minus the second largest p-value."""
        return self._by_site(X, by, lambda batch: batch.confidence)

    def credibility(self, X: Any, *, by: Any = None) -> Any:
        """(n,) float64: the largest p-value."""
        return self._by_site(X, by, lambda batch: batch.credibility)

    def conformity_scores(self, X: Any) -> Any:
        """(n, n_classes) floats, higher for more typical: what `thresholds_` is compared with."""
        return self.snapshot().gather(X, lambda batch: batch.scored.scores)

    def novelty_p(self, X: Any) -> Any:
        """(n,) float64: how familiar each row is, as a rank among the calibration rows."""
        return self.snapshot().novelty_p(X)

    def predict_outliers(self, X: Any, fdr: float = 0.1) -> np.ndarray:
        """(n,) bool. The expected share of ordinary rows among those flagged is at most `fdr`
        (Bates et al. 2023).
        """
        return discoveries(self.novelty_p(X), check_share("fdr", fdr))

    def check_shift(self, X: Any) -> Shift:
        """Whether the batch `X` is unlike the calibration rows, which voids the guarantee."""
        model = self.snapshot()
        return model.shift(model.novelty_p(X), X)

    def log_density(self, X: Any) -> np.ndarray:
        """(n, n_classes) float64: log p̂(x|y), without the Gaussian's constant."""
        return self.snapshot().log_density(X)

    def predict_with_reject(
        self,
        X: Any,
        max_errors: float | None = None,
        *,
        max_error_rate: float | None = None,
        confidence: float | None = None,
        rule: str = "direct",
        only_label: Any = None,
        by: Any = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """(n,) labels and (n,) bool: which of them to accept, as many as the budget allows.

        If `X` is exchangeable with the calibration rows, this batch's accepted rows hold at most
        `max_errors` errors in expectation. With `max_error_rate`, by default the model's own, at
        most that share of the answers is wrong on average over models, and a row's result is the
        same in any batch. With `confidence`, that holds for this very model with such a
        probability. Novel rows are never accepted. With `only_label`, no other label is.
        """
        model = self.snapshot()
        selector = model.selector(
            model.policy.budget_for(max_errors, max_error_rate, rule, only_label, confidence)
        )
        assert selector is not None
        best, risks = model.risks(X, selector, model.sites(by, X, None, selector))
        return model.classes[best], selector.accept(risks)

    def expected_errors(
        self, X: Any, *, rule: str = "direct", only_label: Any = None, by: Any = None
    ) -> np.ndarray:
        """(n,) float64: the smallest `max_errors` that accepts each row of this batch, or +∞."""
        model = self.snapshot()
        selector = Selector(Budget(0, rule=rule), model.class_number(only_label))
        return expected_errors(model.risks(X, selector, model.sites(by, X))[1])

    def decide(
        self, X: Any, alpha: Alpha | None = None, budget: Budget | None = None, *, by: Any = None
    ) -> Iterator[Prediction]:
        """One `Prediction` for each row, which says whether a person should look."""
        return self.snapshot().decide(X, alpha, budget, by)

    def explain(
        self, X: Any, alpha: Alpha | None = None, count: int = 3, *, by: Any = None
    ) -> list[dict[Any, list[Support]]]:
        """For each row, {label in its set: the `count` nearest training rows with that label}."""
        model = self.snapshot()
        return model.supports(X, _sets(model, X, alpha, by), count)

    def seen(self, X: Any, y: Any) -> np.ndarray:
        """(n,) bool: labelled rows that the model's density was fitted or calibrated on."""
        return self.snapshot().seen(X, y)

    def save(self, path: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write one safetensors file, atomically. Anything at `path` other than a model is kept,
        unless `overwrite`.
        """
        file.save(self.snapshot(), Path(path), overwrite, self._subclass())

    def __sklearn_is_fitted__(self) -> bool:
        return "model_" in self.__dict__

    @classmethod
    def _around(cls, model: Model, settings: dict[str, Any]) -> Self:
        """An estimator that holds `model`, with its settings and these further ones."""
        settings = vars(model.settings) | vars(model.policy) | settings
        estimator = cls(
            **{name: settings[name] for name in cls._get_param_names() if name in settings}
        )
        estimator.__dict__.update(vars(replace(model.policy)), model_=model)
        return estimator

    def _by_site(self, x: Any, by: Any, pick: Callable[[Assessment], Any]) -> Any:
        model = self.snapshot()
        return model.gather(x, pick, None, model.sites(by, x))

    def _policy(self, state: dict[str, Any] | None = None) -> Policy:
        state = state or self.__dict__
        return Policy(**{field.name: state[field.name] for field in fields(Policy)})

    def _settings(self, wraps: bool = False) -> Settings:
        seed = self.random_state
        if not isinstance(seed, Integral):
            rng = np.random.RandomState() if seed is None else check_random_state(seed)
            seed = rng.randint(2**31)
        given = {name: getattr(self, name) for name in self._own_class()._get_param_names()}
        given = {field.name: given[field.name] for field in fields(Settings) if field.name in given}
        given.update(wraps=wraps, random_state=int(seed) % 2**32)
        return Settings(**given)

    @classmethod
    def _own_class(cls) -> Any:
        """The estimator of ours that this is, or that it is a subclass of."""
        return next(kind for kind in cls.__mro__ if kind.__module__.startswith("cautious."))

    def _change(self, change: Callable[[Model], Model]) -> Self:
        """Swaps in the changed model, and its α. If another thread was faster, it starts over."""
        while True:
            check_is_fitted(self)
            fitted, before = self.model_, self.snapshot()
            after = change(before)
            alpha: dict[str, Any] = (
                {} if after.policy is before.policy else {"alpha": after.policy.alpha}
            )
            with _SWAP:
                if self.model_ is fitted:
                    self.__dict__.update(alpha | {"model_": after})
                    return self

    def _subclass(self) -> file.Subclass | None:
        if type(self) is (own := self._own_class()):
            return None
        known = own._get_param_names()
        settings = {
            name: file.plain(value)
            for name, value in self.get_params(deep=False).items()
            if name not in known
        }
        try:
            json.dumps(settings)
        except TypeError as error:
            raise CautiousError(
                f"a model file holds no code, so it cannot hold the settings of "
                f"{type(self).__name__} ({error}); use numbers, texts and lists."
            ) from None
        return file.Subclass(type(self).__qualname__, settings)


def _sets(model: Model, x: Any, alpha: Alpha | None, by: Any) -> Any:
    thresholds = model.thresholds(alpha)
    return model.gather(x, lambda batch: batch.sets(thresholds), alpha, model.sites(by, x, alpha))


def _present[Value](value: Value | None, name: str) -> Value:
    if value is None:
        raise AttributeError(f"this model has no {name}")
    return value
