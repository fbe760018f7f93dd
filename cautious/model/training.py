"""Training a wrapped estimator: once, or for each fold of a cross-validation."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from sklearn.base import BaseEstimator, clone

from cautious._base.arrays import by_class
from cautious._base.errors import CautiousError
from cautious._base.inputs import count_rows, read_rows
from cautious._base.labels import class_numbers
from cautious.conformal.calibration import RowScores
from cautious.density.data_kind import DataKind
from cautious.heads.calibration_rows import CalibrationRows
from cautious.heads.probe import LinearProbe
from cautious.heads.wrapped import Classifier, Named, WrappedHead, probabilities_of
from cautious.kin.kin import Kin
from cautious.kin.splits import folds
from cautious.model.corpus import Corpus


@dataclass(frozen=True, eq=False)
class Trainer:
    estimator: BaseEstimator
    kind: DataKind | None
    fit_params: Mapping[str, Any]
    n_rows: int  # As they were given.

    def __post_init__(self) -> None:
        for name, value in self.fit_params.items():
            if name.endswith("sample_weight") and _length(value) not in (None, self.n_rows):
                raise CautiousError(
                    f"{name} has {_length(value):,} entries for {self.n_rows:,} rows; give one "
                    "each."
                )

    def fitted(self, data: Corpus) -> Any:
        """A clone of the estimator."""
        estimator = clone(self.estimator, safe=False)
        if isinstance(estimator, LinearProbe) and self.kind is not None:
            estimator.set_params(normalize=self.kind.embedding)
        params = {
            name: read_rows(value, data.ids) if _length(value) == self.n_rows else value
            for name, value in self.fit_params.items()
        }
        estimator.fit(read_rows(data.x, slice(None)), data.labels, **params)
        named = hasattr(estimator, "classes_")
        return estimator if named else Named(estimator, np.unique(data.labels))

    def out_of_fold(
        self, head: WrappedHead, data: Corpus, kin: Kin, count: int, held: CalibrationRows
    ) -> RowScores:
        """Each row's scores from an estimator that saw neither it nor its kin. `held` has the rows
        of `data`, and `kin` is among them.
        """
        fold, classes, parts = folds(kin, count), held.classes, []
        if not fold.any():
            raise CautiousError(
                "the rows are one sample, its copies or one group, so they cannot be cut into "
                "folds; add distinct rows or groups."
            )
        for number, rows in enumerate(by_class(fold)):
            fitted = _Widened(
                self.fitted(data[fold != number]), np.asarray(head.estimator.classes_)
            )
            part = replace(head, estimator=fitted).held_scores(held[rows], data[rows].x)
            # A class that lies wholly in this fold has nothing to be compared with.
            alone = torch.from_numpy(~np.isin(classes[rows], classes[fold != number]))
            parts.append((rows, part.replace(scores=part.scores.masked_fill(alone, -torch.inf))))
        return RowScores.in_order(parts, len(held))


@dataclass(frozen=True, eq=False)
class _Widened:
    """A fold's estimator, with probability 0 for the classes that it never saw."""

    estimator: Classifier
    classes_: np.ndarray

    def predict_proba(self, X: Any, /) -> np.ndarray:
        p = probabilities_of(self.estimator, X).numpy()
        wide = np.zeros((len(p), len(self.classes_)), dtype=p.dtype)
        wide[:, class_numbers(self.classes_, np.asarray(self.estimator.classes_))] = p
        return wide


def _length(value: Any) -> int | None:
    """Of an array or a list; None for anything else."""
    sized = isinstance(value, list) or len(getattr(value, "shape", ())) > 0
    return count_rows(value) if sized else None
