"""A scikit-learn classifier as a head, with or without a density to gate it."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from cautious._base.arrays import to_numpy, to_tensor
from cautious._base.errors import CautiousError
from cautious._base.inputs import as_columns, as_matrix, read_rows
from cautious._base.sums import row_log_sums
from cautious.conformal.calibration import RowScores, Scored
from cautious.conformal.scores import gated
from cautious.density.kde import KernelDensity
from cautious.heads.calibration_rows import CalibrationRows
from cautious.heads.head import Head, rows_at_once
from cautious.heads.probabilities import ScoreRule, two_columns


class Classifier(Protocol):
    @property
    def classes_(self) -> np.ndarray: ...

    def predict_proba(self, X: Any, /) -> np.ndarray: ...


@dataclass(frozen=True, eq=False)
class Named:
    """Any object with `predict_proba`, and the labels of its columns."""

    estimator: Any
    classes_: np.ndarray

    def predict_proba(self, X: Any, /) -> np.ndarray:
        return self.estimator.predict_proba(X)


def probabilities_of(estimator: Any, x: Any) -> Tensor:
    """(n, n_classes), from an array, a list or a tensor of one column or more."""
    p = to_tensor(as_columns(to_numpy(estimator.predict_proba(x))))
    p = p if p.dtype in (torch.float32, torch.float64) else p.double()
    labels = getattr(estimator, "classes_", None)
    p = p if labels is not None and len(labels) == 1 else two_columns(p)
    if labels is not None and p.shape[1:] != (len(labels),):
        raise CautiousError(
            f"predict_proba gave the shape {tuple(p.shape)} for {len(labels)} classes; it must "
            "give a column for each."
        )
    return p


@dataclass(frozen=True, eq=False)
class WrappedHead(Head):
    estimator: Classifier  # Fitted, and ours alone.
    rule: ScoreRule
    density: KernelDensity | None = None
    log_floor: float = 0.0

    def read(self, x: Any, block: slice) -> Any:
        return read_rows(x, block)

    def batch_size(self, x: Any) -> int:
        return (
            self.density.batch_size if self.density else rows_at_once(len(self.estimator.classes_))
        )

    def score(self, batch: Any, log_total: Tensor | None = None) -> Scored:
        if self.density is not None and log_total is None:
            rows = self.density.space.encode(as_matrix(batch))
            log_total = row_log_sums(self.density.log_density(rows)).cpu()
        p = probabilities_of(self.estimator, batch)
        if not p.sum().isfinite():
            raise CautiousError("the estimator gave NaN probabilities; check its inputs.")
        scores = self.rule(p, batch) if log_total is None else gated(p, log_total, self.log_floor)
        return Scored(p, scores, log_total)

    def honest_scores(
        self, x: Any, classes: np.ndarray, held: CalibrationRows | None = None
    ) -> RowScores:
        """Only the gate can leave rows out: the estimator must not have seen `x` or its kin."""
        if held is None or self.density is None:
            return super().honest_scores(x, classes)
        log_totals = held.log_totals(self.density).cpu()
        parts = (
            RowScores.of(self.score(batch, log_totals[block]), classes[block])
            for block, batch in self.batches(x, "calibrating")
        )
        return RowScores.collect(parts, len(classes))
