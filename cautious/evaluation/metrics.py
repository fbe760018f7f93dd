"""The figures of `evaluate` and `outliers`, as plain dictionaries that serialise to JSON."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from scipy.special import betaincinv

from cautious._base.errors import CautiousError, check_share, listing
from cautious.conformal.assessment import ANSWER, DECISIONS, UNKNOWN
from cautious.conformal.levels import Alpha, class_alphas
from cautious.conformal.rejection import Budget, discoveries, singleton_error_of
from cautious.estimators.base import SetClassifier
from cautious.estimators.inputs import as_labels, class_numbers, count_rows, some_rows
from cautious.evaluation.survey import Survey, survey

Figures = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Evaluation:
    figures: Figures
    survey: Survey  # Of the rows that count,
    rows: np.ndarray  # whose positions in the input these are.


def evaluate(
    model: SetClassifier,
    x: Any,
    y: Any,
    alpha: Alpha | None = None,
    *,
    budget: Budget | None = None,
    include_seen: bool = False,
) -> Figures:
    """Coverage, set sizes, the empty rate and more, from one pass; see docs/commands.md.

    Rows that the model's density was fitted or calibrated on are counted in `n_seen` and left
    out, unless `include_seen`. Rows of classes that the model lacks are reported apart.
    """
    return evaluation(model, x, y, alpha, budget, include_seen).figures


def evaluation(
    model: SetClassifier,
    x: Any,
    y: Any,
    alpha: Alpha | None,
    budget: Budget | None,
    include_seen: bool,
) -> Evaluation:
    model.thresholds(alpha)
    y = as_labels(y, count_rows(x))
    truth = class_numbers(model.classes_, y)
    if (truth < 0).all():
        raise CautiousError(
            f"none of the labels ({listing(np.unique(y).tolist(), 3)}) is a class of the model "
            f"({listing(model.classes_.tolist(), 3)}); check them, or use outliers for such inputs."
        )
    seen = model.seen(x, y) if model.density_ is not None else np.zeros(len(y), dtype=bool)
    rows, foreign = np.flatnonzero((truth >= 0) & (include_seen | ~seen)), np.flatnonzero(truth < 0)
    if not len(rows):
        raise CautiousError(
            "the model was fitted or calibrated on every one of these rows; evaluate on new "
            "ones, set some aside with calibrate --test-fraction, or pass --include-seen."
        )
    result = survey(model, some_rows(x, rows), truth[rows], alpha, budget)
    figures = labelled_figures(result) | {"n_seen": int(seen.sum()), "seen_included": include_seen}
    figures["other_classes"] = {}
    if len(foreign):
        unknown = survey(model, some_rows(x, foreign), None, alpha).decisions == UNKNOWN
        labels, numbers, counts = np.unique(y[foreign], return_inverse=True, return_counts=True)
        rates = np.bincount(numbers, unknown) / counts
        figures["other_classes"] = _by_label(labels, n=counts, unknown_rate=rates)
    return Evaluation(figures, result, rows)


def unlabelled_figures(result: Survey) -> Figures:
    alpha, shift = result.alpha, result.shift
    shares = np.bincount(result.decisions, minlength=len(DECISIONS)) / len(result)
    return {
        "n": len(result),
        "alpha": {str(k): float(v) for k, v in alpha.items()}
        if isinstance(alpha, Mapping)
        else float(alpha),
        "pooled": not result.model.per_class,
        "mean_size": float(result.sizes.mean()),
        "null_rate": float((result.sizes == 0).mean()),
        "novel_rate": float(result.novel.mean()),
        **{f"{name}_rate": float(share) for name, share in zip(DECISIONS, shares, strict=True)},
        "size_counts": np.bincount(result.sizes).tolist(),
        "shift": shift and asdict(shift),
        "caveat": result.model.caveat_,
        "curve": {
            "alpha": result.alphas.tolist(),
            "mean_size": result.size_curve.tolist(),
            "null_rate": _share_at_most(result.credibility, result.alphas).tolist(),
        },
    }


def outlier_figures(result: Survey, fdr: float | None) -> tuple[Figures, np.ndarray]:
    """The figures, and (n,) bool: the rows flagged at `fdr`, or else those called unknown."""
    if fdr is None:
        return unlabelled_figures(result), result.decisions == UNKNOWN
    if result.novelty_p is None:
        raise CautiousError("--fdr needs a model with a density; fit it with gate=True.")
    flagged = discoveries(result.novelty_p, check_share("fdr", fdr))
    return unlabelled_figures(result) | {"fdr": fdr, "n_flagged": int(flagged.sum())}, flagged


def labelled_figures(result: Survey) -> Figures:
    """For a survey in which every row's class is known."""
    model, truth, n = result.model, result.truth, len(result)
    present, numbers, counts = np.unique(truth, return_inverse=True, return_counts=True)
    promised = 1 - class_alphas(result.alpha, model.classes_, model.per_class)
    hits, answered = np.bincount(numbers, result.covered), result.decisions == ANSWER
    per_class = {
        "n": counts,
        "promised": promised[present],
        "coverage": hits / counts,
        "coverage_interval": interval(hits, counts),
        "mean_size": np.bincount(numbers, result.sizes) / counts,
        "null_rate": np.bincount(numbers, result.sizes == 0) / counts,
    }
    figures: Figures = unlabelled_figures(result) | {
        "promised": float(promised[truth].mean()),
        "coverage": float(result.covered.mean()),
        "coverage_interval": interval(hits.sum(), np.array(n)).tolist(),
        "top1": float((result.place < 1).mean()),
        "top5": float((result.place < 5).mean()),
        "answer_accuracy": float(result.covered[answered].mean()) if answered.any() else None,
    }
    if len(model.classes_) == 2:
        figures["singleton_error"] = singleton_error_of(result.sizes, 1 - figures["promised"])
    figures["curve"] |= _labelled_curves(result)
    if result.budget and result.error_p is not None:
        accepted = result.budget.accept(result.error_p)
        wrong = accepted & (result.answers != truth)
        figures["budget"] = asdict(result.budget) | {
            "answered": int(accepted.sum()),
            "answered_rate": float(accepted.mean()),
            "errors": int(wrong.sum()),
            "error_rate": float(wrong.sum() / max(1, accepted.sum())),
        }
        per_class["answered_rate"] = np.bincount(numbers, accepted) / counts
        per_class["errors"] = np.bincount(numbers, wrong).astype(np.int64)
    return figures | {"classes": _by_label(model.classes_[present], **per_class)}


def _labelled_curves(result: Survey) -> Figures:
    """Coverage, and the shares of sets with one right label, one wrong one, or several."""
    alphas = result.alphas
    empty = _share_at_most(result.credibility, alphas)
    several = 1 - _share_at_most(result.second_p, alphas)
    missed = _share_at_most(result.true_p, alphas)
    right = _share_at_most(result.second_p, alphas) - _share_at_most(
        np.maximum(result.second_p, result.true_p), alphas
    )
    curves = {
        "coverage": 1 - missed,
        "right": right,
        "wrong": (1 - empty - several - right).clip(0),
        "several": several,
    }
    return {name: values.tolist() for name, values in curves.items()}


def _share_at_most(values: np.ndarray, levels: np.ndarray) -> np.ndarray:
    return np.searchsorted(np.sort(values), levels, side="right") / len(values)


def interval(hits: np.ndarray, trials: np.ndarray) -> np.ndarray:
    """(..., 2): Clopper and Pearson's 95% interval."""
    low = np.where(hits == 0, 0, betaincinv(hits, trials - hits + 1, 0.025))
    high = np.where(hits == trials, 1, betaincinv(hits + 1, trials - hits, 0.975))
    return np.stack([low, high], axis=-1)


def _by_label(labels: np.ndarray, **columns: np.ndarray) -> dict[str, Figures]:
    rows = zip(*(values.tolist() for values in columns.values()), strict=True)
    named = zip(map(str, labels.tolist()), rows, strict=True)
    return {label: dict(zip(columns, row, strict=True)) for label, row in named}
