"""What a model's inputs must look like, and labelled rows that have been checked against it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cautious._base.errors import CautiousError, warn
from cautious._base.inputs import (
    as_matrix,
    as_rows,
    check_columns,
    check_width,
    column_names,
    count_rows,
    some_rows,
)
from cautious._base.labels import as_labels
from cautious.density.data_kind import DataKind, zero_rows
from cautious.features.spec import BackboneSpec, backbone_of
from cautious.kin.groups import as_groups


@dataclass(frozen=True)
class Schema:
    estimator: str  # What messages call the model.
    width: int | None  # None if a wrapped estimator takes the rows as they come, and checks them.
    columns: tuple[str, ...] | None
    backbone: BackboneSpec | None
    kind: DataKind | None = None  # None if nothing depends on it.

    @classmethod
    def of(cls, estimator: str, x: Any, numeric: bool = True) -> "Schema":
        width = as_matrix(x).shape[1] if numeric else None
        return cls(estimator, width, column_names(x), backbone_of(x))

    def check(self, x: Any) -> Any:
        """`x` as a matrix, or if the model is not `numeric`, in a form whose rows can be picked."""
        if self.backbone is not None:
            self.backbone.check_same(backbone_of(x))
        if self.width is None:
            x = as_rows(x)
            if 0 in getattr(x, "shape", ())[1:]:
                as_matrix(x)  # It says what is wrong.
            if not count_rows(x):
                raise CautiousError("there are no rows; give some.")
            return x
        matrix = as_matrix(x)
        check_width(self.estimator, matrix, self.width)
        check_columns(x, self.columns)
        return matrix


@dataclass(frozen=True, eq=False)
class Labelled:
    x: Any
    labels: np.ndarray  # (n,)
    groups: np.ndarray  # (n,) int64, 0 for none
    ids: np.ndarray  # (n,) int64: each row's place among those that were given

    @classmethod
    def of(cls, x: Any, y: Any, groups: Any = None) -> "Labelled":
        n = count_rows(x)
        return cls(x, as_labels(y, n), as_groups(groups, n), np.arange(n))

    def __len__(self) -> int:
        return len(self.labels)

    def where(self, kept: np.ndarray) -> "Labelled":
        """kept: (n,) bool."""
        index = np.flatnonzero(kept)
        return Labelled(
            some_rows(self.x, index), self.labels[index], self.groups[index], self.ids[index]
        )

    def without_blanks(self, kind: DataKind | None) -> "Labelled":
        """An embedding of zeros is a failed extraction, and says nothing about its class."""
        if kind is None or not kind.embedding or not (blank := zero_rows(as_matrix(self.x))).any():
            return self
        if blank.all():
            raise CautiousError("every row is all zeros; check how the features were made.")
        warn(
            f"{blank.sum():,} rows are all zeros and were left out, the first at position "
            f"{self.ids[blank][0]}; the promise does not cover such inputs."
        )
        return self.where(~blank)
