"""Which label each column of a classifier's outputs stands for, where it does not say."""

from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.sparse import coo_array

from cautious._base.errors import CautiousError, listing
from cautious._base.labels import as_labels

_SIGMAS = 3.5
_NAMED_SHARE = 0.2  # Columns that the user has named are refused only for so many more errors.


def column_labels(given: Any, header: Any, y: np.ndarray, width: int) -> np.ndarray:
    """From `classes=`, a data frame's `header`, or the labels `y`. One column has two labels."""
    present, count = np.unique(y), max(2, width)
    if given is None and width > 1 and header is not None and _names(header, present):
        given = list(header)
    if given is not None:
        labels = as_labels(given, count, "classes").copy()
        if len(np.unique(labels)) < count:
            raise CautiousError("classes repeats a label; give one for each column.")
        return labels
    if len(present) == count:
        return present
    if present.dtype.kind in "iuf" and 0 <= present[0] <= present[-1] < count:
        return np.arange(count)
    raise CautiousError(
        f"there are {width} columns and {len(present)} distinct labels, which are not column "
        "numbers; name the columns' labels with classes=."
    )


def _names(header: Any, labels: np.ndarray) -> bool:
    """Whether a header has all of the labels, or the labels have all of it beside strangers."""
    return set(labels.tolist()) <= set(header) or (
        set(header) <= set(labels.tolist()) and labels.dtype.kind in "OU"
    )


def check_columns_fit(
    labels: np.ndarray, classes: np.ndarray, best: np.ndarray, named: bool
) -> None:
    """Refuse `labels` if the classifier is clearly more often right with them in another order.

    classes, best: (n,) int64, each row's column by its label and by its highest output. An order is
    found on each half of the rows and tried on the other, so chance finds none.
    """
    halves = np.zeros(len(classes), dtype=bool)
    halves[np.argsort(classes, kind="stable")[::2]] = True
    moved = classes.copy()
    for half in (halves, ~halves):
        order = _best_order(classes[~half], best[~half], len(labels))
        moved[half] = order[classes[half]]
    gains, losses = ((moved != classes) & (best == side) for side in (moved, classes))
    lead = gains.sum() - losses.sum()
    if lead <= max(_SIGMAS * (gains.sum() + losses.sum()) ** 0.5, named * _NAMED_SHARE * len(best)):
        return
    pairs = np.unique(np.stack([classes[gains], best[gains]]), axis=1).T.tolist()
    examples = (f"{labels.tolist()[label]!r} in column {column}" for label, column in pairs)
    raise CautiousError(
        f"the labels do not match the columns, which were taken for {listing(labels.tolist(), 4)}: "
        f"the outputs are highest for {listing(examples, 3)}, counted from 0. Give every column's "
        "label, in order, with classes=."
    )


def _best_order(classes: np.ndarray, best: np.ndarray, width: int) -> np.ndarray:
    """(width,) int64: the column for each class under which most rows are right."""
    order = np.arange(width)
    keys, counts = np.unique(classes * width + best, return_counts=True)
    ones, others = np.divmod(keys, width)
    right = np.bincount(ones, counts * (ones == others), width)
    # Only classes that prefer another column, and those columns, can gain by moving.
    prefers = (counts > right[ones]) & (counts > 1)
    if len(some := np.union1d(ones[prefers], others[prefers])):
        table = coo_array((counts, (ones, others)), shape=(width, width)).tocsr()[some][:, some]
        order[some] = some[linear_sum_assignment(-table.toarray() - np.eye(len(some)) / 2)[1]]
    return order
