"""What a journal's audits say."""

import json
from typing import Any, NamedTuple

import numpy as np

from cautious.use.journal import Journal

_CHANCE = "coalesce(chance, 0.05)"  # Version 1 kept none, and this was the default.
_LATEST_AUDITS, _LATEST_INPUTS = 5000, 20_000
_STEPS, _STEP_INPUTS = 24, 20  # A timeline has at most so many steps, of at least so many inputs.


class Audit(NamedTuple):
    id: int
    site: str | None
    chance: float
    answer: str | None
    label: str | None
    labels: list[str]  # Its set.


def totals(journal: Journal, model: str | None = None) -> tuple[int, int, float, float]:
    """How many audited answers have a label, and how many are wrong; by one model or by any. Also
    the share that is wrong given their chances, and how many equal audits they are worth.

    An input that came several times counts once.
    """
    ((answers, wrong, weight, errors, squares),) = journal.read(
        "SELECT count(*), total(wrong), total(w), total(w * wrong), total(w * w) FROM ("
        f"SELECT max(label IS NOT answer) AS wrong, 1 / {_CHANCE} AS w FROM inputs "
        "WHERE labelled = 1 AND audited AND answer NOT NULL AND model = coalesce(?, model) "
        "GROUP BY coalesce(digest, features))",
        model,
    )
    return answers, int(wrong), errors / (weight or 1), weight**2 / (squares or 1)


def latest(journal: Journal, model: str) -> list[Audit]:
    """Those with a label, the latest first. An input that came several times counts once."""
    rows = journal.read(
        f"SELECT max(id), site, {_CHANCE}, answer, label, prediction FROM (SELECT * "
        "FROM inputs WHERE labelled = 1 AND audited AND model = ? ORDER BY id DESC LIMIT ?) "
        "GROUP BY coalesce(digest, features), site ORDER BY 1 DESC",
        model,
        _LATEST_AUDITS,
    )
    return [Audit._make([*row, list(map(str, json.loads(made)["labels"]))]) for *row, made in rows]


def unlabelled(journal: Journal) -> tuple[int, int]:
    """How many audits were drawn since one last got a label, and how many wait after a skip."""
    query = "SELECT total(id > ?), total(skips > 0) FROM inputs WHERE labelled = 0 AND audited"
    ((unchecked, skipped),) = journal.read(query, journal.state("journal").get("checked", 0))
    return int(unchecked), int(skipped)


def timeline(journal: Journal, site: str | None) -> list[dict[str, Any]]:
    """The latest inputs in equal steps, of one site or of all."""
    rows = journal.read(
        "SELECT time, answer NOT NULL, (labelled AND audited AND answer NOT NULL) * 1.0 / "
        f"{_CHANCE}, label IS NOT answer FROM inputs WHERE site IS coalesce(?, site) AND id > "
        "(SELECT max(id) FROM inputs) - ? ORDER BY id",
        site,
        _LATEST_INPUTS,
    )
    steps = np.array_split(np.array(rows, float), np.clip(len(rows) // _STEP_INPUTS, 1, _STEPS))
    return [
        {
            "time": times[-1],
            "inputs": len(times),
            "answered": answered.mean(),
            "audits": int(np.count_nonzero(weights)),
            "error_rate": weights @ wrong / weights.sum() if weights.any() else None,
        }
        for times, answered, weights, wrong in (step.T for step in steps if len(step))
    ]
