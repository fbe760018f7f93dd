"""What both classifiers share: everything after the scores."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from numbers import Integral
from os import PathLike
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor

from cautious._base.arrays import Matrix, collect, to_numpy
from cautious._base.errors import CautiousError, cause, check_choice, check_share
from cautious._base.progress import blocks
from cautious.conformal.assessment import RULES, Assessment
from cautious.conformal.calibration import Calibration, Scored
from cautious.conformal.levels import Alpha, class_alphas
from cautious.conformal.rejection import Budget, discoveries, expected_errors
from cautious.conformal.shift import Shift
from cautious.conformal.tie_breaks import row_draws
from cautious.density.kde import KernelDensity
from cautious.estimators.explain import Paths, Support, supports
from cautious.estimators.inputs import (
    as_labels,
    as_matrix,
    check_width,
    class_numbers,
    count_rows,
    known_numbers,
)
from cautious.estimators.panel import Panel
from cautious.estimators.prediction import Prediction, Proposal, proposals, settle
from cautious.features.spec import BackboneSpec, backbone_of


class SetClassifier(ClassifierMixin, BaseEstimator, ABC):
    """A subclass supplies scores and a `Calibration`.

    In every method `x` is (n, n_features), and the columns of a result are `classes_`. Fitted
    attributes are replaced, never changed in place, so a failed change can be undone.
    """

    alpha: Alpha
    per_class: bool
    novelty_level: float
    near_copies: float
    random_state: Any

    classes_: np.ndarray
    calibration_: Calibration
    seed_: int
    density_: KernelDensity | None
    panel_: Panel | None
    log_floor_: float
    backbone_: BackboneSpec | None
    class_names_: dict[str, str]  # How to show a label, where that differs from the label.
    paths_: Paths
    caveat_: str | None  # Why coverage is not guaranteed, if it is not.

    @abstractmethod
    def _rows(self, x: Any) -> Any:
        """`x`, checked against the fitted model, in a form that `_slice` takes."""

    @abstractmethod
    def _scored(self, rows: Any) -> Scored: ...

    @abstractmethod
    def _batch_size(self, rows: Any) -> int: ...

    def _slice(self, rows: Any, block: slice) -> Any:
        return rows[block]

    def _output(self, result: Tensor, x: Any) -> Any:
        return result.numpy(force=True)

    @property
    def thresholds_(self) -> np.ndarray:
        """(n_classes,) float64: a class is in the set if its conformity score is at least this."""
        return self.thresholds().numpy(force=True).copy()

    @property
    def bandwidth_(self) -> float:
        if self.density_ is None:
            raise AttributeError("only a model with a density has a bandwidth")
        return self.density_.bandwidth

    def thresholds(self, alpha: Alpha | None = None) -> Tensor:
        """(n_classes,) float64 at `alpha`, by default the model's."""
        check_is_fitted(self, "calibration_")
        return self.calibration_.thresholds(self.alpha if alpha is None else alpha, self.per_class)

    def predict_set(self, x: Any, alpha: Alpha | None = None) -> Any:
        """(n, n_classes) bool. An all-false row is a real answer: "I don't know".

        If a row is exchangeable with the calibration rows of its class (with all of them, if
        pooled), its set holds its label with probability at least 1 - α.
        """
        thresholds = self.thresholds(alpha)
        return self._gather(x, lambda batch: batch.sets(thresholds))

    def predict_p(self, x: Any, smooth: bool = False) -> Any:
        """(n, n_classes) float64 p-values. The set at α is `predict_p(x) > α`.

        `smooth` breaks ties with one draw per row, made from the seed and the row's content.
        """
        return self._gather(x, lambda batch: batch.smoothed_p if smooth else batch.p)

    def predict(self, x: Any) -> np.ndarray:
        """(n,) best guesses, whether or not they deserve trust."""
        best = to_numpy(self._gather(x, lambda batch: batch.best))
        return self.classes_[best]

    def confidence(self, x: Any) -> Any:
        """(n,) float64: one minus the second largest p-value."""
        return self._gather(x, lambda batch: batch.confidence)

    def credibility(self, x: Any) -> Any:
        """(n,) float64: the largest p-value."""
        return self._gather(x, lambda batch: batch.credibility)

    def conformity_scores(self, x: Any) -> Any:
        """(n, n_classes) floats, higher for more typical: what `thresholds_` is compared with."""
        return self._gather(x, lambda batch: batch.scored.scores)

    def novelty_p(self, x: Any) -> Any:
        """(n,) float64: the rank of each row's total density among the calibration rows'."""
        self._density()
        return self._gather(x, lambda batch: batch.novelty_p)

    def predict_outliers(self, x: Any, fdr: float = 0.1) -> np.ndarray:
        """(n,) bool. The expected share of ordinary rows among those flagged is at most `fdr`
        (Bates et al. 2023).
        """
        return discoveries(self.novelty_p(x), check_share("fdr", fdr))

    def check_shift(self, x: Any) -> Shift:
        """Whether the batch `x` is unlike the calibration rows, which voids the guarantee."""
        novelty_p = self.novelty_p(x)
        return self.calibration_.shift(novelty_p)

    def log_density(self, x: Any) -> np.ndarray:
        """(n, n_classes) float64: log p̂(x|y), without the Gaussian's constant."""
        density, rows = self._density(), self._matrix(x)
        result = np.empty((len(rows), len(density.counts)))
        for block in blocks(len(rows), density.batch_size, "scoring"):
            result[block] = to_numpy(density.log_density(density.space.encode(rows, block)))
        return result

    def predict_with_reject(
        self,
        x: Any,
        max_errors: float | None = None,
        *,
        max_error_rate: float | None = None,
        rule: str = "direct",
        only_label: Any = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """(n,) labels and (n,) bool: which of them to accept, as many as the budget allows.

        The accepted rows hold at most `max_errors` errors, or a share of at most `max_error_rate`,
        in expectation, if `x` is exchangeable with the calibration rows. Novel rows are never
        accepted. With `only_label`, the whole budget goes to rows predicted as that class.
        """
        budget = Budget(max_errors, max_error_rate, rule, only_label)
        best, p = self._error_p(x, rule, only_label)
        return self.classes_[best], budget.accept(p)

    def expected_errors(
        self, x: Any, *, rule: str = "direct", only_label: Any = None
    ) -> np.ndarray:
        """(n,) float64: the smallest `max_errors` that accepts each row of this batch, or +∞."""
        return expected_errors(self._error_p(x, rule, only_label)[1])

    def decide(
        self, x: Any, alpha: Alpha | None = None, budget: Budget | None = None
    ) -> Iterator[Prediction]:
        """One `Prediction` for each row, which says whether a person should look."""
        return settle(self.propose(x, alpha, budget), budget)

    def propose(
        self, x: Any, alpha: Alpha | None = None, budget: Budget | None = None
    ) -> Iterator[Proposal]:
        """The part of `decide` that needs no other rows, for a batch that comes in parts."""
        thresholds = self.thresholds(alpha)
        only = self.class_number(budget.only_label) if budget else None
        return proposals(self.assess(x), self.classes_, thresholds, budget, only)

    def explain(
        self, x: Any, alpha: Alpha | None = None, count: int = 3
    ) -> list[dict[Any, list[Support]]]:
        """For each row, {label in its set: the `count` nearest training rows with that label}."""
        density = self._density()
        sets = self.predict_set(x, alpha)
        return supports(density, self._matrix(x), sets, self.classes_, self.paths_, count)

    def assess(self, x: Any) -> Iterator[Assessment]:
        """`x` a batch at a time, for any number of results from one scoring pass."""
        check_is_fitted(self, "calibration_")
        return self._assess(self._rows(x))

    def seen(self, x: Any, y: Any) -> np.ndarray:
        """(n,) bool: labelled rows that the model's density was fitted or calibrated on."""
        density, rows = self._density(), self._matrix(x)
        assert self.panel_ is not None
        return self.panel_.seen(
            density, rows, class_numbers(self.classes_, as_labels(y, len(rows)))
        )

    def class_number(self, label: Any) -> int | None:
        """The column of `label`; None for None."""
        check_is_fitted(self, "calibration_")
        return None if label is None else int(known_numbers(self.classes_, [label])[0])

    def class_name(self, label: Any) -> str:
        """How to show a label: ImageNet's are identifiers, and their names repeat."""
        name = self.class_names_.get(str(label))
        return str(label) if name is None else f"{name} ({label})"

    def save(self, path: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write one safetensors file, atomically. Anything at `path` other than a model is kept,
        unless `overwrite`.
        """
        from cautious.estimators.model_file import save

        check_is_fitted(self, "calibration_")
        save(self, path, overwrite)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "calibration_")

    def _assess(self, rows: Any) -> Iterator[Assessment]:
        level = check_share("novelty_level", self.novelty_level)
        for block in blocks(count_rows(rows), self._batch_size(rows), "scoring"):
            part = self._slice(rows, block)
            draws = cache(partial(row_draws, part, self.seed_, "smoothing"))
            yield Assessment(self._scored(part), self.calibration_, self.per_class, level, draws)

    def _gather(self, x: Any, pick: Callable[[Assessment], Any]) -> Any:
        check_is_fitted(self, "calibration_")
        rows = self._rows(x)
        (result,) = collect(([pick(batch)] for batch in self._assess(rows)), count_rows(rows))
        return self._output(result, x)

    def _error_p(self, x: Any, rule: str, only_label: Any) -> tuple[np.ndarray, np.ndarray]:
        check_choice("rule", rule, RULES)
        only = self.class_number(only_label)
        best, p = collect((batch.error_p(rule, only) for batch in self.assess(x)), count_rows(x))
        return to_numpy(best), to_numpy(p)

    def _density(self) -> KernelDensity:
        check_is_fitted(self, "calibration_")
        if self.density_ is None:
            raise CautiousError("this model has no density; fit it with gate=True.")
        return self.density_

    def _matrix(self, x: Any, reset: bool = False) -> Matrix:
        """`x` as numbers. It sets, or must have, the model's width, column names and backbone."""
        matrix = as_matrix(x)
        self._check_backbone(x, reset)
        if not reset:
            check_width(self, matrix, self.n_features_in_)
        try:
            named = x if hasattr(x, "columns") else matrix
            validate_data(self, named, reset=reset, skip_check_array=True)
        except ValueError as error:
            raise CautiousError(f"{cause(error)} Give the training columns, in order.") from error
        return matrix

    def _check_backbone(self, x: Any, reset: bool) -> None:
        if reset:
            self.backbone_ = backbone_of(x)
        elif self.backbone_ is not None:
            self.backbone_.check_same(backbone_of(x))

    def _start(self) -> None:
        """Check the shared settings and forget any earlier fit."""
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        check_share("novelty_level", self.novelty_level)
        if self.near_copies != 0:
            check_share("near_copies", self.near_copies)
        if not hasattr(self.alpha, "items"):
            class_alphas(self.alpha, np.empty(0))
        seed = self.random_state
        if not isinstance(seed, Integral):
            seed = (np.random.RandomState() if seed is None else check_random_state(seed)).randint(
                2**31
            )
        self.seed_ = int(seed) % 2**32
        self.density_ = self.panel_ = self.backbone_ = self.caveat_ = None
        self.log_floor_, self.class_names_, self.paths_ = 0.0, {}, Paths.of(None, 0)

    @contextmanager
    def _changing(self) -> Iterator[None]:
        """Leaves the model as it was unless the change ends with usable thresholds."""
        before = dict(vars(self))
        try:
            yield
            self.thresholds()
        except BaseException:
            self.__dict__ = before
            raise
