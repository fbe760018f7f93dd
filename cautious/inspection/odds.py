"""Probabilities for judging labels, which must be right where they are small.

The fused head is tuned to tell the likeliest classes apart. A label is doubted for being among the
least likely, and there the head is too sure, most of all for classes whose scores vary widely.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from cautious.heads.blend import Blend, Measures

_SHARPNESS = {1.5: 0.5, 0.75: 0.4, 0.375: 0.1}  # Factors on the evidence, and their weights.
_EVEN_KDE = 0.35  # The KDE's share of the evened evidence is at least this.
_LIKENESS = 0.2  # The weight of the classes that rise and fall together with a class.
_MOST_LOST = 0.03  # The share of right guesses that evening may cost.
_BALANCE_STEPS = 12
_CLASS_ROWS = 5  # As if every class had so many more rows.


@dataclass(frozen=True, eq=False)
class Evening:
    """Evidence in which every class varies as much, and look-alike classes speak for each other."""

    centres: Tensor  # (2, 1, n_classes): of the KDE's term, and of the Gaussians'
    gains: Tensor  # (2, 1, n_classes)
    axes: Tensor  # (n_classes, k): the main ways in which the classes' evidence moves together
    pulls: Tensor  # (k, n_classes)

    @classmethod
    def fit(cls, terms: Tensor, shares: Tensor) -> "Evening":
        """terms: as `_terms` gives them; shares: (n,), the rows' weights, which sum to 1."""

        def spread(values: Tensor) -> Tensor:
            return (shares @ values.square()).sqrt().clamp(min=1e-9).unsqueeze(-2)

        centres = (shares @ terms)[:, None]
        centred = terms - centres
        spreads, whole = spread(centred), spread(centred.sum(0)).mean()
        kde = (spreads[0].mean() / spreads.mean(2).sum()).clamp(min=_EVEN_KDE)
        gains = torch.stack([kde, 1 - kde])[:, None, None] / spreads
        even = (centred * gains).sum(0)
        _, sizes, axes = torch.linalg.svd(even * shares.sqrt()[:, None], full_matrices=False)
        pulls = axes * sizes.square()[:, None]
        pulls *= _LIKENESS * spread(even) / spread(even @ axes.T @ pulls)
        gains *= whole / spread(even + even @ axes.T @ pulls).mean()
        return cls(centres, gains, axes.T, pulls)

    def __call__(self, terms: Tensor) -> Tensor:
        even = ((terms - self.centres) * self.gains).sum(0)
        return even + even @ self.axes @ self.pulls


@dataclass(frozen=True, eq=False)
class Odds:
    blend: Blend
    evening: Evening | None
    offsets: Tensor  # (len(_SHARPNESS), n_classes)

    @classmethod
    def fit(cls, blend: Blend, measures: Measures, classes: Tensor) -> "Odds":
        """From left-out rows of these `classes`, (n,) int64."""
        counts = classes.bincount(minlength=measures.distances.shape[1]).double() + _CLASS_ROWS
        shares = 1 / counts[classes]
        plain = cls(blend, None, counts)
        evened = replace(plain, evening=Evening.fit(_terms(blend, measures), shares / shares.sum()))
        # Among a few classes that lie far apart, as in a table, evening can blur the near ones.
        right = []
        for odds in (plain, evened):
            evidence = odds._evidence(measures)
            guesses = (evidence + _balance(evidence, counts)).argmax(1)
            right.append(shares @ (guesses == classes).double())
        odds = evened if right[1] >= (1 - _MOST_LOST) * right[0] else plain
        evidence = odds._evidence(measures)
        offsets = [_balance(evidence * factor, counts) for factor in _SHARPNESS]
        return replace(odds, offsets=torch.stack(offsets))

    def log_probabilities(self, measures: Measures) -> Tensor:
        """(n, n_classes): a mix of sharp and blunt guesses, so that a hard row has some doubt."""
        evidence = self._evidence(measures)
        factors, weights = evidence.new_tensor(list(_SHARPNESS.items())).T[:, :, None, None]
        each = (evidence * factors + self.offsets[:, None]).log_softmax(2)
        return each.add_(weights.log()).logsumexp(0)

    def _evidence(self, measures: Measures) -> Tensor:
        plain = self.blend.evidence(measures)
        if self.evening is None:
            return plain
        return torch.where(plain.isfinite(), self.evening(_terms(self.blend, measures)), plain)


def _terms(blend: Blend, measures: Measures) -> Tensor:
    """(2, n, n_classes): the two parts of the evidence, about each row's mean; 0 where unknown."""
    kde = measures.log_density * blend.kde
    terms = torch.stack([kde, blend.gaussian(measures.distances, measures.counts)])
    terms.masked_fill_(~terms.isfinite(), torch.nan)
    return terms.sub_(terms.nanmean(2, keepdim=True)).nan_to_num_()


def _balance(evidence: Tensor, counts: Tensor) -> Tensor:
    """(n_classes,): offsets under which each class is guessed as often as it occurs. Without them,
    the labels of a varied class would be doubted more than those of a tight one.
    """
    offsets = counts.log()
    for _ in range(_BALANCE_STEPS):
        offsets += (counts / ((evidence + offsets).softmax(1).nansum(0) + _CLASS_ROWS)).log()
    return offsets
