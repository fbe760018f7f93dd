"""One scoring pass, reduced to a few numbers for each row, from which every figure follows."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from cautious._base.arrays import collect, to_numpy
from cautious._base.inputs import as_rows, count_rows
from cautious.conformal.assessment import AMBIGUOUS, ANSWER, UNKNOWN, Assessment
from cautious.conformal.levels import Alpha
from cautious.conformal.ranks import rows_needed
from cautious.conformal.rejection import Budget, Selector
from cautious.conformal.shift import Shift
from cautious.evaluation.listing import Listing
from cautious.kin.sites import as_sites
from cautious.model.model import Model

ALPHAS = np.arange(1, 100) / 100
_LISTED = "listed "


@dataclass(frozen=True, eq=False)
class RowResults:
    """Arrays are (n,). Where a row's class is unknown, `truth` is -1 and `covered` is false."""

    model: Model
    alpha: Alpha
    selector: Selector | None
    alphas: np.ndarray  # The levels of `ALPHAS` that the calibration rows allow.
    size_curve: np.ndarray  # (n_alphas,) the mean size at each of the sets that are `measured`
    truth: np.ndarray
    best: np.ndarray
    place: np.ndarray  # How many classes have more evidence than the true one.
    sizes: np.ndarray
    covered: np.ndarray
    decisions: np.ndarray  # Positions in `DECISIONS`. Under a budget, it alone picks the answers.
    novel: np.ndarray
    true_p: np.ndarray
    credibility: np.ndarray
    second_p: np.ndarray
    novelty_p: np.ndarray | None = None
    familiarity: np.ndarray | None = None
    spots: np.ndarray | None = None  # As in `Scored`. Only a report has the heat.
    heat: np.ndarray | None = None
    shift: Shift | None = None
    sites: np.ndarray | None = None  # Their numbers in a model with sites,
    site_names: np.ndarray | None = None  # and their names, if any were given.
    answers: np.ndarray | None = None  # With a budget: `Selector.risks`.
    risks: np.ndarray | None = None
    listing: Listing | None = None  # For a report, with what its `reduce` gives.
    listed: dict[str, np.ndarray] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.truth)

    @property
    def labelled(self) -> bool:
        return bool((self.truth >= 0).any())

    @property
    def measured(self) -> np.ndarray:
        """The rows whose sets the figures describe: with labels, those of the model's classes."""
        return _measured(self.truth)

    @property
    def answerable(self) -> np.ndarray:
        """The rows whose true class can be an answer."""
        return (self.truth >= 0) & ~self.model.calibration.minor[self.truth]

    @property
    def wrong(self) -> np.ndarray:
        """The rows that got a wrong answer."""
        right = (
            self.covered & self.answerable if self.answers is None else self.answers == self.truth
        )
        return (self.decisions == ANSWER) & ~right


def under_budget(decisions: np.ndarray, accepted: np.ndarray) -> np.ndarray:
    return np.where(accepted, ANSWER, np.where(decisions == UNKNOWN, UNKNOWN, AMBIGUOUS))


def row_results(
    model: Model,
    x: Any,
    truth: np.ndarray | None = None,
    alpha: Alpha | None = None,
    budget: Budget | None = None,
    listed: bool = False,
    by: Any = None,
) -> RowResults:
    """truth: (n,) int64 class numbers, if they are known. A report needs the rows `listed`."""
    alpha = model.policy.alpha if alpha is None else alpha
    thresholds = model.thresholds(alpha)
    selector = model.selector(budget)
    fewest = model.calibration.fewest_units(model.strata(alpha))
    sites = model.sites(by, x, alpha, selector) if len(model.calibration.sites) else None
    alphas = ALPHAS[[rows_needed(level) <= fewest for level in ALPHAS.tolist()]]
    names: list[str] = []
    total, exit_counts = count_rows(as_rows(x)), np.zeros(len(alphas) + 1, dtype=np.int64)
    classes = torch.full([total], -1) if truth is None else torch.from_numpy(truth)
    measured, listing = (
        _measured(classes.numpy()),
        Listing.of(model, alpha, total) if listed else None,
    )

    def reduced() -> Iterator[Iterable[torch.Tensor]]:
        start = 0
        for batch in model.assess(x, alpha, None, sites):
            known = classes[start : start + len(batch.best)].to(batch.best.device)
            part = _reduce(batch, batch.sets(thresholds), known)
            if batch.novelty_p is not None:
                part |= {"novelty_p": batch.novelty_p, "familiarity": batch.scored.familiarity}
            if model.patches:
                part |= {"spots": batch.scored.spots} | (
                    {"heat": batch.scored.heat} if listed else {}
                )
            if selector:
                part["answers"], part["risks"] = selector.risks(batch)
            if listing:
                more = listing.reduce(batch, known, model.head.probabilities(batch.scored.evidence))
                part |= {f"{_LISTED}{name}": values for name, values in more.items()}
            p = batch.p if measured.all() else batch.p[known >= 0]
            admitted = p[p > alphas[0]]  # A label is in the set at every α below its p.
            exits = torch.bucketize(admitted, admitted.new_tensor(alphas))
            exit_counts[:] += to_numpy(exits.bincount(minlength=len(exit_counts)))
            names[:], start = part, start + len(known)
            yield part.values()

    results = collect(reduced(), total)
    columns: dict[str, Any] = dict(zip(names, map(to_numpy, results), strict=True))
    columns |= {"sites": sites, "site_names": None if by is None else as_sites(by, total)}
    if selector:
        columns["decisions"] = under_budget(columns["decisions"], selector.accept(columns["risks"]))
    if "novelty_p" in columns:
        columns["shift"] = model.shift(columns["novelty_p"], x)
    size_curve = exit_counts[:0:-1].cumsum()[::-1] / measured.sum()
    more = {name.removeprefix(_LISTED): columns.pop(name) for name in names if _LISTED in name}
    return RowResults(
        model, alpha, selector, alphas, size_curve, **columns, listing=listing, listed=more
    )


def _measured(truth: np.ndarray) -> np.ndarray:
    return (truth >= 0) | (truth < 0).all()


def _reduce(batch: Assessment, sets: torch.Tensor, truth: torch.Tensor) -> dict[str, Any]:
    column, known, sizes = truth.clamp(min=0)[:, None], truth >= 0, sets.sum(1)
    evidence = batch.scored.evidence
    ahead = (evidence >= evidence.gather(1, column)).sum(1) - 1
    return {
        "truth": truth,
        "best": batch.best,
        "place": torch.where(batch.best == truth, 0, ahead),
        "sizes": sizes,
        "covered": sets.gather(1, column)[:, 0] & known,
        "decisions": batch.decisions(sets),
        "novel": batch.novel,
        "true_p": batch.p.gather(1, column)[:, 0] * known,
        "credibility": batch.credibility,
        "second_p": batch.second_p,
    }
