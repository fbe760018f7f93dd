"""One record for each input, with a decision that says whether a person should look."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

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


class Proposal(NamedTuple):
    prediction: Prediction
    answer: Any = None  # Under a budget: what to answer if the row is accepted,
    error_p: float = math.inf  # and its `Assessment.error_p`.


def proposals(
    batches: Iterable[Assessment],
    classes: np.ndarray,
    thresholds: Tensor,
    budget: Budget | None,
    only: int | None,
) -> Iterator[Proposal]:
    labels = classes.tolist()
    for batch in batches:
        records = _records(batch, labels, thresholds)
        if budget is None:
            yield from map(Proposal, records)
        else:
            best, p = batch.error_p(budget.rule, only)
            yield from map(
                Proposal, records, (labels[number] for number in best.tolist()), p.tolist()
            )


def settle(proposed: Iterable[Proposal], budget: Budget | None) -> Iterator[Prediction]:
    """Streams, except under a budget, which is shared out over all rows and alone picks answers."""
    if budget is None:
        yield from (proposal.prediction for proposal in proposed)
        return
    proposed = list(proposed)
    error_p = np.array([proposal.error_p for proposal in proposed])
    outcomes = zip(budget.accept(error_p), expected_errors(error_p).tolist(), strict=True)
    for (record, answer, _), (accept, errors) in zip(proposed, outcomes, strict=True):
        record.answer, record.expected_errors = answer if accept else None, errors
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
