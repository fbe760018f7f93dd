"""The figures of `evaluate` and `outliers`, as plain dictionaries that serialise to JSON."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

from cautious._base.errors import CautiousError, check_share, listing
from cautious._base.inputs import as_rows, count_rows, some_rows
from cautious._base.labels import class_numbers, labels_or_none
from cautious.conformal.assessment import ANSWER, DECISIONS, UNKNOWN
from cautious.conformal.levels import Alpha, class_alphas
from cautious.conformal.rejection import Budget, discoveries, singleton_error_of
from cautious.estimators.base import SetClassifier
from cautious.evaluation.row_results import RowResults, row_results
from cautious.evaluation.verdicts import Figures, interval, promises, worst
from cautious.kin.sites import as_sites
from cautious.model.model import Model

NO_CLASS = "(no class)"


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
    by: Any = None,
) -> Figures:
    """Coverage, set sizes, the empty rate and more, from one pass; see docs/commands.md.

    Rows that the model's density was fitted or calibrated on are counted in `n_seen` and left
    out, unless `include_seen`. Coverage and set sizes are those of the model's classes. Decisions
    count every row, and any answer to a row of a class that the model lacks, or labelled None, is
    an error. With the rows' sites `by`, the figures also describe each site.
    """
    return evaluation(model.snapshot(), X, y, alpha, budget, include_seen, by=by).figures


def evaluation(
    model: Model,
    x: Any,
    y: Any,
    alpha: Alpha | None = None,
    budget: Budget | None = None,
    include_seen: bool = False,
    listed: bool = False,
    by: Any = None,
) -> Evaluation:
    model.thresholds(alpha)
    given, named = labels_or_none(y, count := count_rows(x := as_rows(x)))
    truth = np.full(count, -1)
    truth[named] = class_numbers(model.classes, given)
    if (truth < 0).all():
        raise CautiousError(
            f"none of the labels ({listing(np.unique(given).tolist(), 3)}) is a class of the model "
            f"({listing(model.classes.tolist(), 3)}); check them, or use outliers for such inputs."
        )
    seen = model.seen(x, y) if model.head.density else np.zeros(count, dtype=bool)
    rows = np.flatnonzero(include_seen | ~seen)
    if (truth[rows] < 0).all():
        raise CautiousError(
            "the model was fitted or calibrated on every one of these rows; evaluate on new "
            "ones, set some aside with calibrate --test-fraction, or pass --include-seen."
        )
    sites = None if by is None else as_sites(by, count)[rows]
    result = row_results(model, some_rows(x, rows), truth[rows], alpha, budget, listed, sites)
    figures = labelled_figures(result) | {"n_seen": int(seen.sum()), "seen_included": include_seen}
    foreign = ~result.measured
    names, codes = np.unique(given, return_inverse=True)
    (kinds := np.full(count, len(names)))[named] = codes
    present, numbers, counts = np.unique(
        kinds[rows][foreign], return_inverse=True, return_counts=True
    )
    labels = np.append(names.astype(str), NO_CLASS)[present]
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
    wrong, found = result.wrong, promises(result)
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
        "verdict": worst(found),
        "promises": found,
        "top1": float((result.place[known] < 1).mean()),
        "top5": float((result.place[known] < 5).mean()),
        "answers": int(answered.sum()),
        "wrong_answers": int(wrong.sum()),
        "answer_accuracy": float((~wrong)[answered].mean()) if answered.any() else None,
    }
    if len(model.classes) == 1:
        figures |= _alarm_figures(result)
    if len(model.classes) == 2:
        figures["singleton_error"] = singleton_error_of(sizes, 1 - figures["promised"])
    figures["curve"] |= _labelled_curves(result)
    if result.site_names is not None:
        figures["sites"] = _site_figures(result, result.site_names)
    if result.selector:
        figures["budget"] = asdict(result.selector.budget) | {
            "answered": int(answered.sum()),
            "answered_rate": float(answered.mean()),
            "errors": int(wrong.sum()),
            "error_rate": float(wrong.sum() / max(1, answered.sum())),
        }
        per_class["answered_rate"] = np.bincount(numbers, answered[known]) / counts
        per_class["errors"] = np.bincount(numbers, wrong[known]).astype(np.int64)
    return figures | {"classes": _by_label(model.classes[present], **per_class)}


def _alarm_figures(result: RowResults) -> Figures:
    """For a model of one class, to which any other row is a defect."""
    good, flagged = result.measured, result.decisions == UNKNOWN
    figures: Figures = {"false_alarms": float(flagged[good].mean()), "caught": None, "auroc": None}
    if not good.all() and result.familiarity is not None:
        area = roc_auc_score(good, np.nan_to_num(result.familiarity))
        figures |= {"caught": float(flagged[~good].mean()), "auroc": float(area)}
    return figures


def _site_figures(result: RowResults, names: np.ndarray) -> dict[str, Figures]:
    """As for all rows. Those without a site come under ""."""
    sites, firsts, numbers = np.unique(names, return_index=True, return_inverse=True)
    known, promised = result.measured, result.model.promised_sites(result.alpha, result.selector)
    counted = known | ~known, known, result.covered, result.decisions == ANSWER, result.wrong
    total, n, hits, answers, wrong = (np.bincount(numbers, rows).astype(int) for rows in counted)
    return _by_label(
        sites,
        n=n,
        n_other=total - n,
        promise=promised[np.full(len(sites), -1) if result.sites is None else result.sites[firsts]],
        coverage=np.where(n > 0, hits / n.clip(1), np.array(None)),
        coverage_interval=interval(hits, n),
        mean_size=np.bincount(numbers, result.sizes) / total,
        answers=answers,
        answer_rate=answers / total,
        wrong_answers=wrong,
        error_rate=wrong / answers.clip(1),
    )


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


def _by_label(labels: np.ndarray, **columns: np.ndarray) -> dict[str, Figures]:
    rows = zip(*(values.tolist() for values in columns.values()), strict=True)
    named = zip(map(str, labels.tolist()), rows, strict=True)
    return {label: dict(zip(columns, row, strict=True)) for label, row in named}
