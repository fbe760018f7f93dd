"""Checks and conversions at the estimators' boundary."""

from typing import Any

import numpy as np
from sklearn.utils import _safe_indexing, check_array, column_or_1d
from torch import Tensor
from xxhash import xxh3_64_intdigest

from cautious._base.arrays import LazyRows, Matrix, Subset, to_numpy
from cautious._base.errors import CautiousError, cause, listing


def as_matrix(x: Any) -> Matrix:
    """`x` as (n, n_features) numbers. Arrays, tensors and stores are not copied."""
    if not isinstance(x, Tensor | LazyRows):
        try:
            x = check_array(
                x,
                dtype=[np.float64, np.float32, np.float16, np.uint8, np.int8],
                ensure_all_finite=False,
                ensure_2d=False,
                allow_nd=True,
                ensure_min_samples=0,
            )
        except ValueError as error:
            raise CautiousError(
                f"the features are not a table of numbers: {cause(error)}"
            ) from None
    if x.ndim != 2:
        raise CautiousError(
            f"the features have shape {tuple(x.shape)} and must be (rows, columns). Reshape your "
            "data: x[None] for one row, and cautious.extract for images."
        )
    if 0 in x.shape:
        raise CautiousError(f"the features are empty, with shape {tuple(x.shape)}; give some rows.")
    return x


def check_width(estimator: object, x: Matrix, width: int) -> None:
    if x.shape[1] != width:
        raise CautiousError(
            f"X has {x.shape[1]} features, but {type(estimator).__name__} is expecting {width} "
            "features as input. Give features made the same way as the training rows."
        )


def count_rows(x: Any) -> int:
    return x.shape[0] if hasattr(x, "shape") else len(x)


def read_rows(x: Any, index: slice | np.ndarray) -> Any:
    """Rows of anything that a scikit-learn estimator may take; data frames stay data frames."""
    return to_numpy(x[index]) if isinstance(x, Tensor | LazyRows) else _safe_indexing(x, index)


def some_rows(x: Any, positions: np.ndarray) -> Any:
    """As `read_rows`, but a matrix of floats is not copied."""
    if len(positions) == count_rows(x):
        return x
    floats = (
        isinstance(x, Matrix)
        and x.ndim == 2
        and (not isinstance(x, np.ndarray) or x.dtype.kind == "f")
    )
    return Subset(x, positions) if floats else read_rows(x, positions)


def as_labels(y: Any, n_rows: int, name: str = "labels") -> np.ndarray:
    """(n_rows,) whole numbers or strings."""
    if y is None:
        raise CautiousError(
            "fitting requires y to be passed, but the target y is None; give labels."
        )
    y = to_numpy(y)
    y = column_or_1d(y, warn=True) if y.shape[1:] == (1,) else y
    if y.shape != (n_rows,):
        raise CautiousError(
            f"the {name} have shape {y.shape} for {n_rows:,} rows; give one for each row."
        )
    if y.dtype == object and not all(isinstance(label, str) for label in y):
        if not all(isinstance(label, int | np.integer) for label in y):
            raise CautiousError(
                f"Unknown label type: the {name} have missing values or mixed types; make them "
                "all strings or all whole numbers."
            )
        return y.astype(np.int64)
    if y.dtype.kind == "f" and not (np.isfinite(y) & (y == y.round())).all():
        raise CautiousError(
            f"Unknown label type: the {name} are continuous or hold NaN; give strings or "
            "whole numbers."
        )
    return y.astype(str) if y.dtype.kind == "S" else y


def as_groups(groups: Any, n_rows: int) -> np.ndarray:
    """(n_rows,) int64 codes that follow from the names alone, and 0 for no group or ""."""
    if groups is None:
        return np.zeros(n_rows, dtype=np.int64)
    names, numbers = np.unique(as_labels(groups, n_rows, "groups"), return_inverse=True)
    names = names.astype(np.int64) if names.dtype.kind == "f" else names
    codes = [
        xxh3_64_intdigest(name.encode(errors="replace")) >> 1 | 1 if name else 0
        for name in map(str, names.tolist())
    ]
    return np.array(codes, dtype=np.int64)[numbers]


def class_numbers(classes: np.ndarray, labels: Any) -> np.ndarray:
    """Each label's position in `classes`, or -1. The number 7 and the text "7" match."""
    known: dict[Any, int] = {str(label): number for number, label in enumerate(classes.tolist())}
    known |= {label: number for number, label in enumerate(classes.tolist())}
    distinct, inverse = np.unique(labels, return_inverse=True)
    found = [known.get(label, known.get(str(label), -1)) for label in distinct.tolist()]
    return np.array(found, dtype=np.int64)[inverse]


def known_numbers(classes: np.ndarray, labels: Any) -> np.ndarray:
    """As `class_numbers`, for labels that must all be classes."""
    numbers = class_numbers(classes, labels)
    if (numbers < 0).any():
        unknown = np.unique(np.asarray(labels)[numbers < 0]).tolist()
        raise CautiousError(
            f"the model has no class {listing(map(repr, unknown))}; its classes are "
            f"{listing(map(repr, classes.tolist()))}. Correct the label or leave it out."
        )
    return numbers
