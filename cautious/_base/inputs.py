"""Rows as users give them: checking, counting, reading and hashing them."""

from collections.abc import Iterator
from numbers import Real
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.utils import _safe_indexing, check_array, indexable
from torch import Tensor
from xxhash import xxh3_64_intdigest

from cautious._base.arrays import LazyRows, Matrix, Subset, to_numpy
from cautious._base.errors import CautiousError, cause, listing
from cautious._base.feature_array import FeatureArray


def as_matrix(x: Any) -> Matrix:
    """`x` as (n, n_features) numbers. Arrays, tensors and stores are not copied."""
    if issparse(x):
        raise CautiousError(
            "the features are a sparse matrix, and these must be dense; pass X.toarray(), or "
            "reduce them with scikit-learn's TruncatedSVD."
        )
    plain = type(x) in (np.ndarray, FeatureArray) and x.dtype in (
        np.float16,
        np.float32,
        np.float64,
    )
    if not (plain or isinstance(x, Tensor | LazyRows)):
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
    if x.shape[1] == 0:  # In the words that scikit-learn asks of an estimator.
        raise CautiousError(
            f"there are 0 feature(s) (shape={tuple(x.shape)}) while a minimum of 1 is required; "
            "give some columns."
        )
    if not len(x):
        raise CautiousError(f"the features are empty, with shape {tuple(x.shape)}; give some rows.")
    return x


def as_columns(outputs: Any) -> Any:
    """A classifier's outputs, of which one number for each row is one column."""
    if isinstance(outputs, Tensor):
        return outputs[:, None] if outputs.ndim == 1 else outputs
    flat = outputs.ndim == 1 if hasattr(outputs, "ndim") else np.ndim(outputs[:1]) == 1
    return np.asarray(outputs)[:, None] if flat else outputs


def check_width(estimator: str, x: Matrix, width: int) -> None:
    if x.shape[1] != width:
        raise CautiousError(
            f"X has {x.shape[1]} features, but {estimator} is expecting {width} "
            "features as input. Give features made the same way as the training rows."
        )


def column_names(x: Any) -> tuple[str, ...] | None:
    """A data frame's header, if it is text."""
    names = tuple(getattr(x, "columns", ()))
    return names if names and all(isinstance(name, str) for name in names) else None


def check_columns(x: Any, expected: Any) -> None:
    """Refuse a data frame whose header is not the `expected` one, if there is one."""
    names = column_names(x)
    if expected is not None and names is not None and names != tuple(expected):
        raise CautiousError(
            "The feature names should match those that were passed during fit. Give the training "
            f"columns, in order: {listing(expected, 4)}."
        )


def count_rows(x: Any) -> int:
    return x.shape[0] if hasattr(x, "shape") else len(x)


def as_rows(x: Any) -> Any:
    """Anything that a scikit-learn estimator may take, in a form whose rows can be picked."""
    return x if isinstance(x, Matrix) else indexable(x)[0]


def numbers_in(x: Any) -> Matrix | None:
    """`x` if it is a full table of finite numbers."""
    try:
        matrix = as_matrix(x)
    except (CautiousError, TypeError):
        return None
    return matrix if isinstance(matrix, LazyRows) or np.isfinite(to_numpy(matrix)).all() else None


def read_rows(x: Any, index: slice | np.ndarray) -> Any:
    """Rows of anything that a scikit-learn estimator may take; data frames stay data frames."""
    return to_numpy(x[index]) if isinstance(x, Tensor | LazyRows) else _safe_indexing(x, index)


def some_rows(x: Any, positions: np.ndarray) -> Any:
    """As `read_rows`, but a matrix of floats is not copied."""
    if np.array_equal(positions, np.arange(count_rows(x))):
        return x
    floats = (
        isinstance(x, Matrix)
        and x.ndim == 2
        and (not isinstance(x, np.ndarray) or x.dtype.kind == "f")
    )
    return Subset(x, positions) if floats else read_rows(x, positions)


def row_hashes(rows: Any, seed: int = 0) -> np.ndarray:
    """(n,) uint64, the same for equal rows whatever the type of their numbers."""
    contents: Iterator[Any]
    if hasattr(rows, "toarray"):  # A SciPy sparse matrix.
        contents = (row.indices.tobytes() + row.data.tobytes() for row in rows.tocsr())
    elif isinstance(rows, list) and not isinstance(rows[0], np.ndarray | Real | list):
        contents = (repr(row).encode() for row in rows)
    elif isinstance(rows, list):  # One at a time, since they may differ in length.
        return np.concatenate([row_hashes(np.asarray(row)[None], seed) for row in rows])
    elif (values := to_numpy(rows)).dtype.kind in "biuf":
        numbers = np.ascontiguousarray(values, dtype=np.float64).reshape(len(values), -1)
        contents = (row.data for row in numbers)
    else:
        contents = (repr(row).encode() for row in values.tolist())
    return np.fromiter((xxh3_64_intdigest(content, seed) for content in contents), np.uint64)
