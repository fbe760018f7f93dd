"""A linear classifier on features, in a form that a model file can hold."""

from typing import Any, Self

import numpy as np
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import LogisticRegression

from cautious._base.arrays import take
from cautious._base.devices import CPU
from cautious.density.rows import EMBEDDING_COLUMNS, unit_length
from cautious.estimators.inputs import as_matrix, check_width


class LinearProbe(ClassifierMixin, BaseEstimator):
    """Logistic regression, on rows scaled to unit length from 64 columns up."""

    classes_: np.ndarray
    coef_: np.ndarray  # (n_classes, n_features) float64
    intercept_: np.ndarray  # (n_classes,) float64
    normalize_: bool

    def __init__(self, C: float = 30.0) -> None:
        self.C = C

    def fit(self, x: Any, y: Any) -> Self:
        self.normalize_ = as_matrix(x).shape[1] >= EMBEDDING_COLUMNS
        rows = self._scaled(x)
        mean = rows.mean(0)  # Centred rows give the same model in fewer steps.
        self._copy(LogisticRegression(C=self.C, max_iter=1000).fit(rows - mean, y))
        self.intercept_ -= self.coef_ @ mean
        return self

    @classmethod
    def of(cls, regression: LogisticRegression) -> "LinearProbe":
        """The same classifier as a fitted `regression`."""
        probe = cls(regression.C)
        probe.normalize_ = False
        return probe._copy(regression)

    def predict_proba(self, x: Any) -> np.ndarray:
        """(n, n_classes) float64."""
        check_width(self, as_matrix(x), self.coef_.shape[1])
        return softmax(self._scaled(x) @ self.coef_.T + self.intercept_, axis=1)

    def predict(self, x: Any) -> np.ndarray:
        return self.classes_[self.predict_proba(x).argmax(1)]

    def _scaled(self, x: Any) -> np.ndarray:
        rows = take(as_matrix(x), slice(None), CPU)
        return (unit_length(rows) if self.normalize_ else rows).numpy()

    def _copy(self, regression: LogisticRegression) -> Self:
        self.classes_ = regression.classes_
        # Of two classes, scikit-learn keeps only the second's row; the first's is zero.
        missing = len(self.classes_) - len(regression.coef_)
        self.coef_ = np.pad(regression.coef_.astype(np.float64), ((missing, 0), (0, 0)))
        self.intercept_ = np.pad(regression.intercept_.astype(np.float64), (missing, 0))
        return self
