"""One record for each input, with a decision that says whether a person should look."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from cautious.conformal.assessment import DECISIONS, Assessment, decide
from cautious.conformal.rejection import Budget, expected_errors


@dataclass(slots=True)
class Prediction:
    decision: str  # "answer" needs no person; "ambiguous" and "unknown" (empty or novel) do.
    answer: Any  # The label if the decision is "answer", else None.
    labels: list[Any]  # The set, most likely first.
    best: Any  # The best guess, whatever the decision.
    confidence: float
    credibility: float
    novelty_p: float | None
    expected_errors: float | None = None  # Under a budget; +∞ if no budget would accept the row.


def predictions(
    batches: Iterable[Assessment],
    classes: np.ndarray,
    thresholds: Tensor,
    budget: Budget | None,
    only: int | None,
) -> Iterator[Prediction]:
    """Streams, except under a budget, which is shared out over all rows and alone picks answers."""
    labels = classes.tolist()
    if budget is None:
        for batch in batches:
            yield from _records(batch, labels, thresholds)
        return
    records: list[Prediction] = []
    answers: list[int] = []
    error_p: list[float] = []
    for batch in batches:
        best, p = batch.error_p(budget.rule, only)
        records += _records(batch, labels, thresholds)
        answers += best.tolist()
        error_p += p.tolist()
    accepted, expected = budget.accept(np.array(error_p)), expected_errors(np.array(error_p))
    for record, answer, accept, errors in zip(records, answers, accepted, expected, strict=True):
        record.answer, record.expected_errors = labels[answer] if accept else None, float(errors)
        if accept or record.decision == "answer":
            record.decision = "answer" if accept else "ambiguous"
        yield record


def _records(batch: Assessment, labels: list[Any], thresholds: Tensor) -> Iterator[Prediction]:
    sets = batch.sets(thresholds)
    sizes = sets.sum(1)
    rows, members = sets.nonzero().T
    order = batch.scored.evidence[rows, members].argsort(descending=True, stable=True)
    ordered = iter(members[order[rows[order].argsort(stable=True)]].tolist())
    novelty = [None] * len(sets) if batch.novelty_p is None else batch.novelty_p.tolist()
    columns = (sizes, decide(sizes, batch.novel), batch.best, batch.confidence, batch.credibility)
    for size, code, best, confidence, credibility, novelty_p in zip(
        *(column.tolist() for column in columns), novelty, strict=True
    ):
        chosen = [labels[next(ordered)] for _ in range(size)]
        answer = chosen[0] if DECISIONS[code] == "answer" else None
        yield Prediction(
            DECISIONS[code], answer, chosen, labels[best], confidence, credibility, novelty_p
        )
