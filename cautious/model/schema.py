"""What a model's inputs must look like."""

from dataclasses import dataclass, replace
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
from cautious.features.encoder import BackboneChoice
from cautious.features.patches import PatchedRows, wide_width, without_patches
from cautious.features.spec import BackboneSpec, backbone_of


@dataclass(frozen=True)
class Schema:
    estimator: str  # What messages call the model.
    width: int | None  # None if a wrapped estimator takes the rows as they come, and checks them.
    columns: tuple[str, ...] | None
    backbone: BackboneSpec | None
    kind: DataKind | None = None  # None if nothing depends on it.
    resize: str | None = None  # For images, if the backbone is not known and this is no default.

    @classmethod
    def of(cls, estimator: str, x: Any, numeric: bool = True) -> "Schema":
        width = as_matrix(without_patches(x)).shape[1] if numeric else None
        return cls(estimator, width, column_names(x), backbone_of(x))

    @property
    def grid(self) -> int:
        """Patches a side, or 0. `width` does not count their features."""
        return self.backbone.patches if self.backbone else 0

    @property
    def given_width(self) -> int | None:
        return wide_width(self.width, self.grid) if self.grid and self.width else self.width

    def following(self, choice: BackboneChoice) -> BackboneChoice:
        """`choice`, for images that this model is to take."""
        return replace(choice, like=self.backbone, resize=choice.resize or self.resize)

    def whole(self, x: Any) -> Any:
        """`x` as the features of whole images, which it is if there are no patches."""
        patched = self.grid and not isinstance(x, PatchedRows)
        return PatchedRows(as_matrix(x), self.grid) if patched else x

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
        matrix = as_matrix(self.whole(x))
        check_width(self.estimator, matrix, self.width)
        check_columns(x, self.columns)
        return matrix
