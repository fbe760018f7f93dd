"""One record for each input, with a decision that says whether a person should look."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from cautious.conformal.assessment import DECISIONS, UNKNOWN, Assessment
from cautious.conformal.rejection import Selector, expected_errors

_NOVEL = "It is unlike the data that the model learned from."
_STRANGER = "It is like inputs that were labelled as of no class."
_EMPTY = "No class fits it well enough."
_UNSURE = "The best guess is not sure enough for the error budget."
_OTHER_LABEL = "The best guess is not the one label that may be answered."


@dataclass(slots=True)
class Prediction:
    decision: str  # "answer" needs no person; "ambiguous" and "unknown" (empty or novel) do.
    answer: Any  # The label if the decision is "answer", else None.
    labels: list[Any]  # The set, most likely first.
    best: Any  # The best guess, whatever the decision.
    confidence: float
    credibility: float
    novelty_p: float | None
    expected_errors: float | None = None  # Under `max_errors`; +∞ if none would accept the row.
    probabilities: list[float] = field(default_factory=list)  # Of each of `labels`.
    reason: str | None = None  # Why the input was not answered, in words.
    site_promise: bool | None = None  # Whether its site has one; None if the model has no sites.
    spot: tuple[int, int] | None = None  # With patches: the oddest place, as (x, y) in pixels.

    def withhold(self, reason: str = _UNSURE) -> None:
        """Leaves it to a person."""
        self.answer = None
        if self.decision != "unknown":
            self.decision, self.reason = "ambiguous", reason

    @classmethod
    def unreadable(cls, reason: str) -> "Prediction":
        return cls("unreadable", None, [], None, math.nan, math.nan, None, reason=reason)


class Proposal(NamedTuple):
    prediction: Prediction
    answer: Any = None  # Under a budget: what to answer if the row is accepted,
    risk: float = math.inf  # and its `Selector.risks`.


def proposals(
    batches: Iterable[Assessment],
    classes: np.ndarray,
    thresholds: Tensor,
    selector: Selector | None,
    probabilities: Callable[[Tensor], Tensor],
    promised: np.ndarray | None,
) -> Iterator[Proposal]:
    """They are final, unless a budget is shared out over the whole batch. promised: by site."""
    labels = classes.tolist()
    for batch in batches:
        made = list(_predictions(batch, labels, thresholds, probabilities(batch.scored.evidence)))
        for row, own in zip(
            made, [] if promised is None else promised[batch.sites.numpy()].tolist(), strict=False
        ):
            row.site_promise = own
        for row, (x, y) in zip(
            made, [] if (at := batch.scored.spots) is None else at.tolist(), strict=False
        ):
            row.spot = x, y
        if selector is None:
            yield from map(Proposal, made)
            continue
        best, risks = selector.risks(batch)
        some = list(map(Proposal, made, (labels[at] for at in best.tolist()), risks.tolist()))
        if not selector.by_batch:
            _select(some, selector)
        yield from some


def settle(proposed: Iterable[Proposal], selector: Selector | None) -> Iterator[Prediction]:
    """Streams, except under `max_errors`, which needs all rows."""
    if selector is not None and selector.by_batch:
        proposed = list(proposed)
        _select(proposed, selector)
    yield from (proposal.prediction for proposal in proposed)


def _select(proposed: list[Proposal], selector: Selector) -> None:
    """Under a budget, it alone picks the answers."""
    risks = np.array([proposal.risk for proposal in proposed])
    errors = expected_errors(risks).tolist() if selector.by_batch else [None] * len(risks)
    for (row, answer, _), accept, expected in zip(
        proposed, selector.accept(risks), errors, strict=True
    ):
        row.answer, row.expected_errors = answer, expected
        if accept:
            row.decision, row.reason = "answer", None
        else:
            only = selector.budget.only_label
            other = only is not None and str(only) != str(answer)
            row.withhold(_OTHER_LABEL if other else _UNSURE)


def _predictions(
    batch: Assessment, labels: list[Any], thresholds: Tensor, p: Tensor
) -> Iterator[Prediction]:
    sets = batch.sets(thresholds)
    sizes = sets.sum(1)
    rows, members = sets.nonzero().T
    order = batch.scored.evidence[rows, members].argsort(descending=True, stable=True)
    order = order[rows[order].argsort(stable=True)]
    ordered, chances = iter(members[order].tolist()), iter(p[rows, members][order].tolist())
    novelty = [None] * len(sets) if batch.novelty_p is None else batch.novelty_p.tolist()
    columns = (
        sizes,
        batch.decisions(sets),
        batch.calibration.counted(sets).byte().argmax(1),
        batch.novel,
        batch.foreign,
        batch.best,
        batch.confidence,
        batch.credibility,
    )
    for size, code, only, novel, foreign, best, confidence, credibility, novelty_p in zip(
        *(column.tolist() for column in columns), novelty, strict=True
    ):
        chosen = [labels[next(ordered)] for _ in range(size)]
        answer = labels[only] if DECISIONS[code] == "answer" else None
        reason = None
        if DECISIONS[code] != "answer":
            reason = _EMPTY if code == UNKNOWN else f"{size:,} labels fit it."
            reason = _NOVEL if novel else _STRANGER if foreign else reason
        scores = confidence, credibility, novelty_p
        own = [next(chances) for _ in range(size)]
        yield Prediction(DECISIONS[code], answer, chosen, labels[best], *scores, None, own, reason)
