"""Whether labelled inputs bear out a model's promises: each is "kept", "broken" or "open"."""

from typing import Any

import numpy as np
from scipy.special import betaincinv
from scipy.stats import betabinom, binom

from cautious.conformal.assessment import ANSWER
from cautious.conformal.strata import OWN, SHARED
from cautious.evaluation.row_results import RowResults

Figures = dict[str, Any]
_LEVEL = 0.01  # The chance that any class, or any site, of a sound model is called broken.


def judged(hits: float, trials: float, promised: float) -> Figures:
    """For a promised share of hits. It is "open" while chance could explain a gap.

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


def promises(result: RowResults) -> list[Figures]:
    """Each promise that the rows bear on. One for many classes or sites says where it is broken."""
    model, known, answered = result.model, result.measured, result.decisions == ANSWER
    strata, missed = model.strata(result.alpha), known & ~result.covered
    alphas, sites, wrong = strata.alphas[result.truth], model.calibration.sites, result.wrong
    found = [coverage := _overall("coverage", missed[known], float(alphas[known].mean()))]
    if model.policy.per_class:
        shared, last = strata.promises == SHARED, len(model.classes)
        parts = np.where(strata.promises == OWN, np.arange(last), np.where(shared, last, -1))
        names = [*map(model.class_name, model.classes.tolist()), "the rare classes"]
        units = np.append(strata.units, strata.units[shared].max(initial=1))
        rows = np.where(known, parts[result.truth], -1), missed, alphas
        found.append(_in_each(coverage, "class", names, units, *rows))
    if (tests := model.calibration.site_tests(strata)) and result.sites is not None:
        rows = _promised(tests.promised, result.sites, known), missed, alphas
        found.append(_in_each(coverage, "site", sites.tolist(), tests.keys.units, *rows))
    if (selector := result.selector) is None:
        return found
    if (rate := selector.budget.max_error_rate) is None:
        limit, rows_set = float(selector.budget.max_errors or 0), model.calibration.traffic.units
        counts = np.array([int(wrong.sum()), len(wrong), limit / len(wrong), rows_set])[:, None]
        verdict = "broken" if _too_many(*counts).any() else "kept"
        figures = {"promised": limit, "measured": int(wrong.sum()), "verdict": verdict}
        return [*found, {"promise": "errors", "of": "all"} | figures]
    found.append(errors := _overall("error rate", wrong[answered], rate))
    if len(sites) and selector.promised is not None and result.sites is not None:
        own = zip(model.cutoffs(selector.budget), model.calibration.trials_by_site, strict=False)
        units = np.array([cutoff.answered * rows.units if cutoff else 0 for cutoff, rows in own])
        rows = _promised(selector.promised, result.sites, answered), wrong, 0 * alphas + rate
        found.append(_in_each(errors, "site", sites.tolist(), units, *rows))
    return found


def worst(found: list[Figures]) -> str:
    return min((one["verdict"] for one in found), key=["broken", "open", "kept"].index)


def _overall(name: str, failed: np.ndarray, allowed: float) -> Figures:
    """Without any rows, as when nothing is answered, a promise is kept."""
    if not len(failed):
        figures: Figures = {"coverage": 1.0, "verdict": "kept"}
    else:
        figures = judged(int((~failed).sum()), len(failed), 1 - allowed)
    promised, measured = allowed, float(failed.sum() / max(1, len(failed)))
    if name == "coverage":
        promised, measured = 1 - allowed, figures["coverage"]
    about = {"promise": name, "of": "all", "promised": promised, "measured": measured}
    return about | {"verdict": figures["verdict"]}


def _promised(promised: np.ndarray, sites: np.ndarray, counted: np.ndarray) -> np.ndarray:
    return np.where(counted & np.append(promised, False)[sites], sites, -1)


def _in_each(
    overall: Figures,
    kind: str,
    names: list[str],
    units: np.ndarray,
    parts: np.ndarray,
    failed: np.ndarray,
    allowed: np.ndarray,
) -> Figures:
    """names, units: for each part. The rest is for each row, where part -1 has no promise."""
    kept = parts >= 0
    counts, failures, shares = (
        np.bincount(parts[kept], values[kept], len(names)) for values in (kept, failed, allowed)
    )
    broken = np.flatnonzero(_too_many(failures, counts, shares / counts.clip(1), units))
    measured = failures[broken] / counts[broken]
    measured = 1 - measured if overall["promise"] == "coverage" else measured
    verdict = "broken" if len(broken) else "kept" if overall["verdict"] == "kept" else "open"
    where = {names[at]: share for at, share in zip(broken, measured.tolist(), strict=True)}
    about = {"promise": overall["promise"], "of": kind, "promised": overall["promised"]}
    return about | {"broken_in": where, "verdict": verdict}


def _too_many(
    failures: np.ndarray, counts: np.ndarray, allowed: np.ndarray, units: np.ndarray
) -> np.ndarray:
    """For each part. A bar that few `units` have set scatters, so failures are beta-binomial."""
    level, allowed = _LEVEL / max(1, int(np.count_nonzero(counts))), allowed.clip(1e-9, 1 - 1e-9)
    found = binom.sf(failures - 1, counts, allowed) < level
    for at in np.flatnonzero(found):
        law = betabinom(counts[at], *(units[at] + 1) * np.array([allowed[at], 1 - allowed[at]]))
        found[at] = law.pmf(np.arange(failures[at], counts[at] + 1)).sum() < level
    return found
