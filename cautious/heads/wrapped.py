"""A scikit-learn classifier as a head, with or without a density to gate it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np
import torch
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from torch import Tensor

from cautious._base.arrays import to_numpy, to_tensor
from cautious._base.errors import CautiousError
from cautious._base.inputs import as_columns, as_matrix, as_rows, read_rows
from cautious._base.tensor_file import Contents, Tensors, expect
from cautious._base.tracing import TRACED
from cautious.conformal.calibration import Scored
from cautious.conformal.score_rule import ScoreRule, two_columns
from cautious.conformal.scores import gated
from cautious.density.kde import KernelDensity
from cautious.heads.calibration_rows import CalibrationRows
from cautious.heads.head import Head, rows_at_once
from cautious.heads.probe import LinearProbe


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
    key = "probe"

    @property
    def wrapped(self) -> Any:
        return self.estimator.estimator if isinstance(self.estimator, Named) else self.estimator

    def accept(self, x: Any, check: Callable[[Any], Any]) -> Any:
        check(x)
        return as_rows(x)

    def read(self, x: Any, block: slice) -> Any:
        return read_rows(x, block)

    def batch_size(self, x: Any) -> int:
        return (
            self.density.batch_size if self.density else rows_at_once(len(self.estimator.classes_))
        )

    def score(self, batch: Any, log_total: Tensor | None = None) -> Scored:
        if self.density is not None and log_total is None:
            rows = self.density.space.encode(batch if TRACED.get() else as_matrix(batch))
            log_total = self.density.log_total(rows).cpu()
        if TRACED.get():
            p = self.wrapped.probabilities(batch)
        elif not (p := probabilities_of(self.estimator, batch)).sum().isfinite():
            raise CautiousError("the estimator gave NaN probabilities; check its inputs.")
        scores = self.rule(p, batch) if log_total is None else gated(p, log_total, self.log_floor)
        return Scored(p, scores, log_total)

    def check_portable(self) -> None:
        if self.rule.conformity in ("aps", "raps") and self.rule.randomize:
            raise CautiousError(
                f"{self.rule.conformity} draws a number for each input, which an exported model "
                "cannot; fit it with randomize=False, or with another conformity."
            )

    def held_batches(self, held: CalibrationRows, x: Any) -> Iterator[tuple[np.ndarray, Scored]]:
        """Only the gate can leave rows out: the estimator must not have seen `x` or its kin."""
        for block, batch in self.batches(x, "calibrating"):
            gate, part = self.density, held[block]
            total = None if gate is None else gate.log_total(part.rows, part.without).cpu()
            yield np.arange(block.start, block.stop), self.score(batch, total)

    def pack(self, tensors: Tensors) -> Contents:
        probe = (
            self.wrapped.estimator if isinstance(self.wrapped, FrozenEstimator) else self.wrapped
        )
        probe = LinearProbe.of(probe) if type(probe) is LogisticRegression else probe
        if type(probe) is not LinearProbe:
            raise CautiousError(
                f"a model file holds no code, so it cannot hold a {type(probe).__name__}. Use "
                'LinearProbe or LogisticRegression, or save a "precomputed" model and keep the '
                "estimator yourself."
            )
        tensors["probe.coef"] = torch.from_numpy(probe.coef_)
        tensors["probe.intercept"] = torch.from_numpy(probe.intercept_)
        columns = list(getattr(probe, "feature_names_in_", ())) or None
        settings = {"C": float(probe.C), "normalize": probe.normalize_, "columns": columns}
        return settings | {"log_floor": self.log_floor}

    @classmethod
    def unpack(cls, contents: Contents, tensors: Tensors, density: Any) -> Self:
        own = contents[cls.key]
        probe = LinearProbe(own["C"], normalize=bool(own["normalize"]))
        probe.classes_, probe.normalize_ = contents["classes"], bool(own["normalize"])
        probe.coef_, probe.intercept_ = (
            tensors[f"probe.{n}"].numpy() for n in ("coef", "intercept")
        )
        sound = probe.coef_.shape[:-1] == probe.intercept_.shape == probe.classes_.shape
        expect(sound, "its probe is off")
        if own["columns"] is not None:
            probe.feature_names_in_ = np.array(list(own["columns"]), dtype=object)
        return cls(probe, ScoreRule.of(contents["settings"]), density, float(own["log_floor"]))
