"""A linear classifier on features, in a form that a model file can hold."""

from numbers import Real
from typing import Any, Self

import numpy as np
import torch
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import LogisticRegression
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, check_scalar
from torch import Tensor

from cautious._base.arrays import Matrix, take
from cautious._base.devices import CPU
from cautious._base.inputs import as_matrix, check_columns, check_width, column_names
from cautious._base.labels import as_labels
from cautious.density.data_kind import decide_kind
from cautious.density.rows import unit_length


class LinearProbe(ClassifierMixin, BaseEstimator):
    """Logistic regression. `normalize` is as in `CautiousClassifier`."""

    classes_: np.ndarray
    coef_: np.ndarray  # (n_classes, n_features) float64
    intercept_: np.ndarray  # (n_classes,) float64
    normalize_: bool

    def __init__(self, C: float = 30.0, *, normalize: bool | str = "auto") -> None:
        self.C = C
        self.normalize = normalize

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        check_scalar(self.C, "C", Real, min_val=0, include_boundaries="neither")
        matrix = as_matrix(X)
        y = as_labels(y, len(matrix))
        classes = np.unique(y, return_inverse=True)[1]
        normalize = decide_kind(matrix, classes, self.normalize).embedding
        rows = _scaled(matrix, normalize)
        weights = _check_sample_weight(sample_weight, rows, ensure_non_negative=True)
        # Centred rows give the same model in fewer steps.
        mean = weights @ rows / max(weights.sum(), np.finfo(weights.dtype).tiny)
        regression = LogisticRegression(alpha=1 / self.C, max_iter=1000)
        regression.fit(rows - mean, y, weights)
        regression.intercept_ -= regression.coef_ @ mean
        self.__dict__.pop("feature_names_in_", None)
        if (names := column_names(X)) is not None:
            self.feature_names_in_ = np.array(names, dtype=object)
        self.normalize_ = normalize
        return self._copy(regression)

    @classmethod
    def of(cls, regression: LogisticRegression) -> "LinearProbe":
        """The same classifier as a fitted `regression`."""
        C = getattr(regression, "C", None)  # scikit-learn is replacing it with its inverse.
        if not isinstance(C, Real):
            C = 1 / regression.alpha if regression.alpha else np.inf
        probe = cls(float(C), normalize=False)
        probe.normalize_ = False
        if hasattr(regression, "feature_names_in_"):
            probe.feature_names_in_ = regression.feature_names_in_
        return probe._copy(regression)

    @property
    def n_features_in_(self) -> int:
        return self.coef_.shape[1]

    def predict_proba(self, X: Any) -> np.ndarray:
        """(n, n_classes) float64."""
        check_is_fitted(self)
        matrix = as_matrix(X)
        check_width(type(self).__name__, matrix, self.n_features_in_)
        check_columns(X, getattr(self, "feature_names_in_", None))
        return softmax(_scaled(matrix, self.normalize_) @ self.coef_.T + self.intercept_, axis=1)

    def probabilities(self, rows: Tensor) -> Tensor:
        """`predict_proba` for a trace. That one keeps to scikit-learn's very bits."""
        rows = (unit_length(rows) if self.normalize_ else rows).double()
        return (rows @ torch.tensor(self.coef_).T + torch.tensor(self.intercept_)).softmax(1)

    def predict(self, X: Any) -> np.ndarray:
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]

    def _copy(self, regression: LogisticRegression) -> Self:
        self.classes_ = regression.classes_
        # Of two classes, scikit-learn keeps only the second's row; the first's is zero.
        missing = len(self.classes_) - len(regression.coef_)
        self.coef_ = np.pad(regression.coef_.astype(np.float64), ((missing, 0), (0, 0)))
        self.intercept_ = np.pad(regression.intercept_.astype(np.float64), (missing, 0))
        return self


def _scaled(x: Matrix, normalize: bool) -> np.ndarray:
    rows = take(x, slice(None), CPU)
    return (unit_length(rows) if normalize else rows).numpy()
