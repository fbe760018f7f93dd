"""The report's figures at each notch of its slider."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from cautious.conformal.assessment import ANSWER
from cautious.conformal.levels import class_alphas
from cautious.evaluation.row_results import RowResults, under_budget
from cautious.evaluation.verdicts import judged

OUTCOMES = ("answered", "wrong", "ambiguous", "unknown")  # Without labels, no answer is wrong.


def outcomes_at(result: RowResults, place: int) -> np.ndarray:
    """(n,) positions in `OUTCOMES`. Under a budget, it alone picks the answers."""
    decisions, right = (
        result.listed["decisions"][:, place],
        covered_at(result, place) & result.answerable,
    )
    if result.selector is not None:
        decisions = under_budget(decisions, result.decisions == ANSWER)
        right = np.asarray(result.answers) == result.truth
    return np.where(decisions == ANSWER, result.labelled & ~right, decisions + 1)


def covered_at(result: RowResults, place: int) -> np.ndarray:
    """(n,) bool."""
    return result.listed["covered"] >> place & 1 == 1


def figures_at(result: RowResults, place: int) -> dict[str, Any]:
    """As `evaluate --alpha` would give them."""
    assert result.listing is not None
    alpha, sizes = result.listing.notches[place], result.listed["sizes"][result.measured, place]
    outcomes = outcomes_at(result, place)
    counts = np.bincount(outcomes, minlength=len(OUTCOMES)).tolist()
    promised = 1 - class_alphas(alpha, result.model.classes)
    figures: dict[str, Any] = dict(zip(OUTCOMES, counts, strict=True)) | {
        "alpha": None if isinstance(alpha, Mapping) else alpha,
        "promised": float(promised.min()),
        "answered_other": int((outcomes[~result.measured] == OUTCOMES.index("wrong")).sum()),
        "mean_size": float(sizes.mean()),
    }
    if result.labelled:
        hits = int(covered_at(result, place).sum())
        figures |= judged(hits, len(sizes), float(promised[result.truth[result.measured]].mean()))
    return figures
