"""What a model's inputs must look like."""

from dataclasses import dataclass
from typing import Any

from cautious._base.errors import CautiousError
from cautious._base.inputs import (
    as_matrix,
    as_rows,
    check_columns,
    check_width,
    column_names,
    count_rows,
)
from cautious.density.data_kind import DataKind
from cautious.features.spec import BackboneSpec, backbone_of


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
