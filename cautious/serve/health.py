"""What the evidence says about a service, why, and what to do."""

from typing import Any

import numpy as np

from cautious.evaluation.verdicts import Figures, interval, judged
from cautious.model.model import Model
from cautious.use.audits import Audit

_FEWEST, _ERRORS = 300, 15  # A verdict is on so many of the latest audits, or room for these.
_RELABEL = "Label the queue, and teach the model: on the review page, or with cautious update."
# From the gravest on. The status is the first that holds.
_REMEDIES = {
    "failing": "Make room on its disk, raise --journal-size, or restore it.",
    "broken": _RELABEL,
    "refused": "Put a sound model in its place.",
    "drift": f"Watch the audits. {_RELABEL}",
    "unchecked": "Label the queue on the review page, or send labels to /feedback.",
}


def status(reasons: list[tuple[str, str]]) -> Figures:
    """reasons: each a status, and a sentence on why it holds."""
    reasons = sorted(reasons, key=lambda reason: list(_REMEDIES).index(reason[0]))
    problems = [{"status": kind, "why": why, "remedy": _REMEDIES[kind]} for kind, why in reasons]
    return {"status": reasons[0][0] if reasons else "ok", "problems": problems}


def error_figures(answers: int, wrong: int, share: float, worth: float) -> Figures:
    """`share` allows for each audit's chance, and the audits are `worth` so many equal ones."""
    return {
        "answers": answers,
        "wrong": wrong,
        "error_rate": share if answers else None,
        "interval": interval(np.array(share * worth), np.array(worth)).tolist(),
    }


def verdicts(model: Model, audits: list[Audit]) -> dict[str, Figures | None]:
    """On each promise, from these audits with the latest first; None where there are none."""
    rate, alphas = model.policy.max_error_rate, model.strata().alphas
    levels = dict(zip(map(str, model.classes.tolist()), alphas.tolist(), strict=True))
    # Without an error rate the sets give the answers, so one to a stranger is a miss of theirs.
    sets = [
        (one.chance, one.label not in one.labels, levels.get(one.label or "", alphas.max()))
        for one in audits
        if one.label in levels or (rate is None and one.answer is not None)
    ]
    found = {"coverage": _judged(sets)}
    if rate is not None:
        answers = [one for one in audits if one.answer is not None]
        found["error_rate"] = _judged(
            [(one.chance, one.label != one.answer, rate) for one in answers]
        )
    return found


def broken(found: dict[str, Figures | None], site: str | None = None) -> list[tuple[str, str]]:
    """As reasons for `status`."""
    what = {"coverage": "sets missed the true label", "error_rate": "answers were wrong"}
    where = "" if site is None else f" at the site {site!r}"
    return [
        (
            "broken",
            f"Of the latest {one['audits']:,} audited{where}, {one['failed']:.1%} of the "
            f"{what[name]}, and the promise is at most {one['allowed']:.1%}.",
        )
        for name, one in found.items()
        if one is not None and one["verdict"] == "broken"
    ]


def _judged(audits: list[tuple[float, bool, Any]]) -> Figures | None:
    """Each has its chance, whether it failed, and the share that may."""
    if not audits:
        return None
    chances, failed, allowed = np.array(audits[: max(_FEWEST, round(_ERRORS / audits[0][2]))]).T
    weights = (1 / chances) / (1 / chances).sum()
    worth, share, limit = 1 / (weights @ weights), min(1.0, weights @ failed), weights @ allowed
    found = judged((1 - share) * worth, worth, 1 - limit)
    low, high = found["interval"]
    figures = {"audits": len(chances), "failed": float(share), "allowed": float(limit)}
    return figures | {"interval": [1 - high, 1 - low], "verdict": found["verdict"]}
