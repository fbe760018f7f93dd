"""The figures of `evaluate` and `outliers`, as plain dictionaries that serialise to JSON."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from scipy.special import betaincinv

from cautious._base.errors import CautiousError, check_share, listing
from cautious._base.inputs import as_rows, count_rows, some_rows
from cautious._base.labels import as_labels, class_numbers
from cautious.conformal.assessment import ANSWER, DECISIONS, UNKNOWN
from cautious.conformal.levels import Alpha, class_alphas
from cautious.conformal.rejection import Budget, discoveries, singleton_error_of
from cautious.estimators.base import SetClassifier
from cautious.evaluation.row_results import RowResults, row_results
from cautious.model.model import Model

Figures = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Evaluation:
    figures: Figures
    results: RowResults  # Of the rows that count,
    rows: np.ndarray  # whose positions in the input these are.


def evaluate(
    model: SetClassifier,
    X: Any,
    y: Any,
    alpha: Alpha | None = None,
    *,
    budget: Budget | None = None,
    include_seen: bool = False,
) -> Figures:
    """Coverage, set sizes, the empty rate and more, from one pass; see docs/commands.md.

    Rows that the model's density was fitted or calibrated on are counted in `n_seen` and left
    out, unless `include_seen`. Coverage and set sizes are those of the model's classes. Decisions
    count every row, and any answer to a row of a class that the model lacks is an error.
    """
    return evaluation(model.snapshot(), X, y, alpha, budget, include_seen).figures


def evaluation(
    model: Model,
    x: Any,
    y: Any,
    alpha: Alpha | None = None,
    budget: Budget | None = None,
    include_seen: bool = False,
    listed: bool = False,
) -> Evaluation:
    model.thresholds(alpha)
    y = as_labels(y, count_rows(x := as_rows(x)))
    truth = class_numbers(model.classes, y)
    if (truth < 0).all():
        raise CautiousError(
            f"none of the labels ({listing(np.unique(y).tolist(), 3)}) is a class of the model "
            f"({listing(model.classes.tolist(), 3)}); check them, or use outliers for such inputs."
        )
    seen = model.seen(x, y) if model.head.density else np.zeros(len(y), dtype=bool)
    rows = np.flatnonzero(include_seen | ~seen)
    if (truth[rows] < 0).all():
        raise CautiousError(
            "the model was fitted or calibrated on every one of these rows; evaluate on new "
            "ones, set some aside with calibrate --test-fraction, or pass --include-seen."
        )
    result = row_results(model, some_rows(x, rows), truth[rows], alpha, budget, listed)
    figures = labelled_figures(result) | {"n_seen": int(seen.sum()), "seen_included": include_seen}
    foreign = ~result.measured
    labels, numbers, counts = np.unique(y[rows][foreign], return_inverse=True, return_counts=True)
    unknown = np.bincount(numbers, result.decisions[foreign] == UNKNOWN) / counts
    figures["other_classes"] = _by_label(labels, n=counts, unknown_rate=unknown)
    return Evaluation(figures, result, rows)


def unlabelled_figures(result: RowResults) -> Figures:
    alpha, shift, sizes = result.alpha, result.shift, result.sizes[result.measured]
    shares = np.bincount(result.decisions, minlength=len(DECISIONS)) / len(result)
    return {
        "n": len(sizes),
        "alpha": {str(k): float(v) for k, v in alpha.items()}
        if isinstance(alpha, Mapping)
        else float(alpha),
        "pooled": not result.model.policy.per_class,
        "mean_size": float(sizes.mean()),
        "null_rate": float((sizes == 0).mean()),
        "novel_rate": float(result.novel.mean()),
        **{f"{name}_rate": float(share) for name, share in zip(DECISIONS, shares, strict=True)},
        "size_counts": np.bincount(sizes).tolist(),
        "shift": shift and asdict(shift),
        "caveat": result.model.notes.caveat,
        "curve": {
            "alpha": result.alphas.tolist(),
            "mean_size": result.size_curve.tolist(),
            "null_rate": _share_at_most(
                result.credibility[result.measured], result.alphas
            ).tolist(),
        },
    }


def outlier_figures(result: RowResults, fdr: float | None) -> tuple[Figures, np.ndarray]:
    """The figures, and (n,) bool: the rows flagged at `fdr`, or else those called unknown."""
    if fdr is None:
        return unlabelled_figures(result), result.decisions == UNKNOWN
    _ = result.model.density
    assert result.novelty_p is not None
    flagged = discoveries(result.novelty_p, check_share("fdr", fdr))
    return unlabelled_figures(result) | {"fdr": fdr, "n_flagged": int(flagged.sum())}, flagged


def labelled_figures(result: RowResults) -> Figures:
    """For labelled rows, of which some may be of classes that the model lacks."""
    model, known = result.model, result.measured
    truth, covered, sizes = result.truth[known], result.covered[known], result.sizes[known]
    present, numbers, counts = np.unique(truth, return_inverse=True, return_counts=True)
    promised = 1 - class_alphas(result.alpha, model.classes, model.policy.per_class)
    hits, answered = np.bincount(numbers, covered), result.decisions == ANSWER
    right = result.covered & result.answerable
    per_class = {
        "n": counts,
        "promised": promised[present],
        "promise": model.strata(result.alpha).promises[present],
        "coverage": hits / counts,
        "coverage_interval": interval(hits, counts),
        "mean_size": np.bincount(numbers, sizes) / counts,
        "null_rate": np.bincount(numbers, sizes == 0) / counts,
    }
    figures: Figures = unlabelled_figures(result) | {
        "n_other": int((~known).sum()),
        "promised": float(promised[truth].mean()),
        "coverage": float(covered.mean()),
        "coverage_interval": interval(hits.sum(), counts.sum()).tolist(),
        "verdict": judged(int(hits.sum()), len(truth), float(promised[truth].mean()))["verdict"],
        "top1": float((result.place[known] < 1).mean()),
        "top5": float((result.place[known] < 5).mean()),
        "answers": int(answered.sum()),
        "wrong_answers": int((answered & ~right).sum()),
        "answer_accuracy": float(right[answered].mean()) if answered.any() else None,
    }
    if len(model.classes) == 2:
        figures["singleton_error"] = singleton_error_of(sizes, 1 - figures["promised"])
    figures["curve"] |= _labelled_curves(result)
    if result.selector and result.risks is not None:
        accepted = result.selector.accept(result.risks)
        wrong = accepted & (result.answers != result.truth)
        figures["budget"] = asdict(result.selector.budget) | {
            "answered": int(accepted.sum()),
            "answered_rate": float(accepted.mean()),
            "errors": int(wrong.sum()),
            "error_rate": float(wrong.sum() / max(1, accepted.sum())),
        }
        per_class["answered_rate"] = np.bincount(numbers, accepted[known]) / counts
        per_class["errors"] = np.bincount(numbers, wrong[known]).astype(np.int64)
    return figures | {"classes": _by_label(model.classes[present], **per_class)}


def _labelled_curves(result: RowResults) -> Figures:
    """Coverage, and the shares of sets with one right label, one wrong one, or several."""

    def share_up_to(p: np.ndarray) -> np.ndarray:
        return _share_at_most(p[result.measured], result.alphas)

    empty, several = share_up_to(result.credibility), 1 - share_up_to(result.second_p)
    missed = share_up_to(result.true_p)
    right = share_up_to(result.second_p) - share_up_to(np.maximum(result.second_p, result.true_p))
    curves = {
        "coverage": 1 - missed,
        "right": right,
        "wrong": (1 - empty - several - right).clip(0),
        "several": several,
    }
    return {name: values.tolist() for name, values in curves.items()}


def _share_at_most(values: np.ndarray, levels: np.ndarray) -> np.ndarray:
    return np.searchsorted(np.sort(values), levels, side="right") / len(values)


def judged(hits: int, trials: int, promised: float) -> Figures:
    """Whether a promised share of hits is "kept" or "broken", or is still "open" to chance.

    A tenth more misses than promised passes, since one model scatters around its promise.
    """
    share, misses = hits / trials, 1 - promised
    low, high = interval(np.array(hits), np.array(trials)).tolist()
    enough = 40 / misses  # With so many trials, the interval is a third of the misses either way.
    verdict = "broken" if high < promised - misses / 10 else "open"
    if share >= promised - misses / 10 and (low >= promised - misses / 2 or trials >= enough / 3):
        verdict = "kept"
    figures = {"coverage": share, "interval": [low, high], "promised": promised, "verdict": verdict}
    return figures | {"enough": int(round(max(enough, 4 * trials), -2)) or 100}


def interval(hits: np.ndarray, trials: np.ndarray) -> np.ndarray:
    """(..., 2): Clopper and Pearson's 95% interval."""
    low = np.where(hits == 0, 0, betaincinv(hits, trials - hits + 1, 0.025))
    high = np.where(hits == trials, 1, betaincinv(hits + 1, trials - hits, 0.975))
    return np.stack([low, high], axis=-1)


def _by_label(labels: np.ndarray, **columns: np.ndarray) -> dict[str, Figures]:
    rows = zip(*(values.tolist() for values in columns.values()), strict=True)
    named = zip(map(str, labels.tolist()), rows, strict=True)
    return {label: dict(zip(columns, row, strict=True)) for label, row in named}
