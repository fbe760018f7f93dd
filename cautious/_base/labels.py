"""Labels as users give them, and their numbers."""

import re
from typing import Any
from unicodedata import normalize

import numpy as np
from sklearn.utils import column_or_1d

from cautious._base.arrays import to_numpy
from cautious._base.errors import CautiousError, listing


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


def labels_or_none(y: Any, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """As `as_labels`, where None says that no class fits: the other labels, and (n_rows,) bool for
    their rows. A blank or NaN is no label at all.
    """
    given = np.ones(n_rows, dtype=bool)
    if y is not None and (y := to_numpy(y)).dtype == object and y.shape == (n_rows,):
        given = np.array([label is not None for label in y], dtype=bool)
        y = y[given]
    return as_labels(y, int(given.sum())), given


def check_not_blank(labels: np.ndarray) -> None:
    if any(isinstance(label, str) and not label.strip() for label in labels.tolist()):
        raise CautiousError("some labels are blank; label those rows, with None if no class fits.")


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


def labels_like(classes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """`labels` as text or as numbers, whichever `classes` are. They need not be among them."""
    numbers = class_numbers(classes, labels)
    if classes.dtype.kind in "OU":
        return labels.astype(str)
    try:
        new = labels[numbers < 0].astype(np.int64)
    except (ValueError, OverflowError):
        names = listing(map(repr, np.unique(labels[numbers < 0]).tolist()), 3)
        raise CautiousError(
            f"the model's labels are numbers, such as {classes.tolist()[0]!r}, and {names} is not; "
            "give a number."
        ) from None
    result = classes[numbers].astype(np.result_type(classes, new) if len(new) else classes.dtype)
    result[numbers < 0] = new
    return result


def can_be_like(classes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """(n,) bool: the `labels` that `labels_like` takes."""
    if classes.dtype.kind in "OU" or labels.dtype.kind not in "OU":
        return np.ones(len(labels), dtype=bool)
    whole = [bool(re.fullmatch(r"-?[0-9]{1,18}", label)) for label in labels.tolist()]
    return np.array(whole, dtype=bool) | (class_numbers(classes, labels) >= 0)


def twins(classes: np.ndarray, labels: np.ndarray) -> dict[Any, Any]:
    """For each of `labels` that is none of `classes`, but differs from one or from another of
    `labels` only in case or spaces: that one.
    """

    def bare(label: Any) -> str:
        return "".join(normalize("NFKC", str(label)).casefold().split())

    known, new = {bare(label): label for label in classes.tolist()}, np.unique(labels)
    new = new[class_numbers(classes, new) < 0].tolist()
    firsts = {label: known.setdefault(bare(label), label) for label in new}
    return {label: first for label, first in firsts.items() if label != first}


def about_twins(found: dict[Any, Any]) -> str:
    pairs = listing((f"{label!r} from {twin!r}" for label, twin in found.items()), 3)
    return f"only case or spaces tell {pairs}"
