"""α for each class, and whether there are enough calibration rows for it."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from cautious._base.errors import CautiousError, check_share, listing, warn
from cautious.conformal.ranks import rows_needed

Alpha = float | Mapping[Any, float]


def by_label(alpha: Alpha, labels: np.ndarray) -> dict[Any, float]:
    """`alpha` as a new {label: α}."""
    return dict(alpha) if isinstance(alpha, Mapping) else dict.fromkeys(labels.tolist(), alpha)


def class_alphas(alpha: Alpha, labels: np.ndarray, per_class: bool = True) -> np.ndarray:
    """(n_classes,) float64 from one α or from {label: α}."""
    if not isinstance(alpha, Mapping):
        return np.full(len(labels), check_share("alpha", alpha))
    if not per_class:
        raise CautiousError(
            "an alpha for each class needs per-class thresholds; give one alpha, or drop "
            "--pooled (per_class=False)."
        )
    by_name = {str(label): value for label, value in alpha.items()}
    names = [str(label) for label in labels.tolist()]
    if missing := [repr(name) for name in names if name not in by_name]:
        raise CautiousError(f"alpha has no entry for {listing(missing)}; give one for every class.")
    return np.array([check_share(f"alpha for {name!r}", by_name[name]) for name in names])


def fewest_rows(alphas: np.ndarray) -> np.ndarray:
    """`rows_needed` for each α."""
    distinct, places = np.unique(alphas, return_inverse=True)
    return np.array([rows_needed(alpha) for alpha in distinct.tolist()], dtype=np.int64)[places]


def too_small(alphas: np.ndarray, rows: np.ndarray, units: np.ndarray, grouped: bool) -> np.ndarray:
    """(n_strata,) bool: those with too few rows for α, or too few units among rows that are mostly
    copies. Their threshold would be -∞, so they would be in every set, and no set be empty.
    """
    needed = fewest_rows(alphas)
    return (rows < needed) | ((units < needed) & (2 * units <= rows) & (not grouped))


def check_sizes(
    labels: np.ndarray | None,
    alphas: np.ndarray,
    rows: np.ndarray,
    units: np.ndarray | None = None,
    grouped: bool = False,
) -> None:
    """Refuse strata that are `too_small`.

    labels: (n_strata,), or None if pooled; units: how many of the rows are independent. For any
    other shortage of those, the lowest score is the threshold and a warning gives the coverage.
    """
    needed, units = fewest_rows(alphas), rows if units is None else units
    if not (short := units < needed).any():
        return
    refused = too_small(alphas, rows, units, grouped)
    names = ["the pool"] if labels is None else [f"class {label!r}" for label in labels.tolist()]

    def describe(stratum: int) -> str:
        copies = (
            "" if units[stratum] == rows[stratum] else f", {units[stratum]} of them independent"
        )
        count = "one sample" if rows[stratum] == 1 else f"{rows[stratum]} calibration rows"
        return (
            f"{names[stratum]} has {count}{copies} "
            f"(alpha={alphas[stratum]:g} needs {needed[stratum]})"
        )

    shown = np.flatnonzero(refused if refused.any() else short)
    fewest = int(units[shown].min())
    problem = listing(map(describe, shown.tolist()), 5)
    if not refused.any():
        warn(
            f"{problem}. A group or a set of near-copies counts once, so coverage there is "
            f"guaranteed only to {fewest / (fewest + 1):.0%}; add independent rows or raise alpha."
        )
        return
    ways = ["Add rows"]
    if labels is not None and len(labels) > 1:
        problem += ", and there are too few for the classes to share a threshold"
    if fewest:
        ways.append(f"raise alpha to {math.ceil(1000 / (fewest + 1)) / 1000:g}")
    if (units[shown] < rows[shown]).any() and not grouped:
        ways.append("if similar rows are no copies, pass --near-copies 0 (near_copies=0)")
    raise CautiousError(f"{problem}. {', or '.join(ways)}.")
