"""Labelling a folder: which photo a person should label next, and when a model can do the rest.

The photos stand in one random order. The *sample* is the start of that order, as far as every photo
has a label, for whatever reason it got one. So it is random, and it alone sets the cutoff.
"""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from cautious._base.arrays import Subset
from cautious._base.errors import CautiousError
from cautious.conformal.trials import fewest_for_rate
from cautious.model import changes
from cautious.model.corpus import Given
from cautious.model.model import Model
from cautious.model.settings import Policy, Settings

# Of all labels that the person is expected to give. The sample comes first, because a weak model
# would pick many photos as hard that a later one finds easy.
_SAMPLE_SHARE = 0.25
_NOVELTY = 0.01  # The sample speaks for all photos, so only the very oddest need be turned away.

Known = dict[int, str | None]  # The person's labels by row; None where no class fits.


class Plan(NamedTuple):
    """What a model makes of the photos. Arrays are (n,)."""

    model: Model | None
    guesses: np.ndarray
    answered: np.ndarray  # bool: the model may label it
    hardest: np.ndarray  # The others that had no label, from the least sure on.
    sample: np.ndarray  # The rows that set its cutoff.

    def left(self, known: Known) -> int:
        """How many photos the person has yet to label under this plan."""
        return len(self.answered) - len(known) - int(np.delete(self.answered, list(known)).sum())


@dataclass(frozen=True, eq=False)
class Folder:
    features: Any  # (n, n_features)
    paths: np.ndarray
    order: np.ndarray  # A random permutation of the rows.
    rate: float
    device: str = "auto"
    start: Model | None = None  # What is known beforehand.

    def sample(self, known: Known) -> np.ndarray:
        first = self.order[: len(known) + 1]
        return self.order[: np.append(np.isin(first, list(known)), False).argmin()]

    def queue(self, plan: Plan, known: Known) -> Iterator[int]:
        """The rows to ask for, from the first on."""
        count = len(self.sample(known))
        wanted = _SAMPLE_SHARE * (len(known) + plan.left(known))
        drawn = count < max(fewest_for_rate(self.rate, None), wanted)
        rows = self.order[count:] if drawn or not len(plan.hardest) else plan.hardest
        return (row for row in map(int, rows) if row not in known)

    def plan(self, known: Known) -> Plan:
        sample, n = self.sample(known), len(self.order)
        guesses, answered, model = np.full(n, None), np.zeros(n, dtype=bool), None
        if len(sample) and len(rest := np.delete(np.arange(n), list(known))):
            # Too few labels make no model, and what it would warn of changes with the next ones.
            with suppress(CautiousError), warnings.catch_warnings(action="ignore"):
                model = self._fitted(known, sample)
        if model is None:
            return Plan(self.start, guesses, answered, sample[:0], sample)
        selector = model.selector()
        assert selector is not None and selector.cutoffs is not None  # noqa: PT018
        parts = [batch.margin() for batch in model.assess(Subset(self.features, rest))]
        best, margins = (
            np.concatenate([p.numpy(force=True) for p in c]) for c in zip(*parts, strict=True)
        )
        guesses[rest] = model.classes[best]
        if len(sample) >= fewest_for_rate(self.rate, None):
            answered[rest] = margins >= selector.cutoffs[-1].item()
        hardest = rest[np.argsort(margins, kind="stable")]
        return Plan(model, guesses, answered, hardest[~answered[hardest]], sample)

    def _fitted(self, known: Known, sample: np.ndarray) -> Model:
        rows = np.array(sorted(known))
        labels = np.array([known[row] for row in rows.tolist()], dtype=object)
        given = Given(Subset(self.features, rows), labels, np.full(len(rows), ""), self.paths[rows])
        policy = Policy(0.5, False, _NOVELTY, self.rate)  # Its sets are not used.
        if self.start is None or self.start.settings.wraps:
            # The other photos have their shoots and copies in the folder, as the sample's do.
            settings = Settings(device=self.device, shoots=False, near_copies=0)
            return changes.fit(settings, policy, given, sampled=np.isin(rows, sample))
        fresh = replace(
            self.start, policy=policy, corpus=self.start.learned[0].without_calibration()
        )
        return changes.update(fresh, given, np.isin(rows, sample))[0]
