"""What is kept of the calibration rows, and the rankings that follow from it."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from cautious._base.arrays import Columns
from cautious._base.errors import CautiousError, listing
from cautious.conformal.levels import Alpha, check_sizes, class_alphas
from cautious.conformal.ranks import Ranks
from cautious.conformal.scores import top_two
from cautious.conformal.shift import Shift, shift_test


@dataclass(frozen=True)
class Scored:
    """A batch of rows as a model sees them."""

    evidence: Tensor  # (n, n_classes) log densities or probabilities; the highest is the best guess
    scores: Tensor  # (n, n_classes) conformity scores
    totals: Tensor | None  # (n,) float64 log p̂(x), if the model has a density


@dataclass(frozen=True)
class Record(Columns):
    """Each field is (n,), with an entry for every calibration row."""

    classes: Tensor  # int64, the true class
    scores: Tensor  # float64, its conformity score
    own: Tensor  # float64, its evidence
    best: Tensor  # int64, the class with the most evidence
    top: Tensor  # float64, that evidence
    second: Tensor  # float64, the runner-up's
    totals: Tensor  # float64, log p̂(x); 0 without a density
    weights: Tensor  # float64, 1/m for one of m copies
    pooled: Tensor  # bool: in the sample in which the classes have their true shares

    @classmethod
    def of(cls, scored: Scored, classes: Tensor) -> "Record":
        classes = classes.to(scored.scores.device)
        scores, own = (
            matrix.gather(1, classes[:, None])[:, 0].double()
            for matrix in (scored.scores, scored.evidence)
        )
        best, top, second = top_two(scored.evidence)
        totals = torch.zeros_like(own) if scored.totals is None else scored.totals
        ones = torch.ones_like(own)
        return cls(
            classes, scores, own, best, top.double(), second.double(), totals, ones, ones.bool()
        )


@dataclass(frozen=True, eq=False)
class Calibration:
    record: Record
    labels: np.ndarray  # (n_classes,), for messages and for α by label
    grouped: bool = False  # Whether the user named groups.

    def ranks(self, per_class: bool) -> Ranks:
        return self._by_class if per_class else self._pooled

    def thresholds(self, alpha: Alpha, per_class: bool) -> Tensor:
        """(n_classes,) float64, all finite: a class is in the set if its score is at least this."""
        alphas = class_alphas(alpha, self.labels, per_class)
        ranks = self.ranks(per_class)
        alphas = alphas[: len(ranks.rows)]
        labels = self.labels if per_class else None
        check_sizes(labels, alphas, ranks.rows, ranks.units, self.grouped)
        thresholds = ranks.thresholds(alphas).expand(len(self.labels))
        if len(lost := self.labels[(thresholds == -math.inf).numpy(force=True)]):
            raise CautiousError(
                f"too many rows of {listing(map(repr, lost.tolist()))} have nothing left to be "
                "compared with once their copies and their group are left out, so no set could "
                "be empty. Add distinct rows or groups, or remove those classes."
            )
        return thresholds

    @cached_property
    def novelty(self) -> Ranks:
        """Ranks the total density log p̂(x)."""
        return Ranks(self._pool.totals, self._pool.weights)

    def shift(self, novelty_p: np.ndarray) -> Shift:
        return shift_test(novelty_p, int(self.novelty.rows[0]), int(self.novelty.units[0]))

    def errors(self, only: int | None) -> Ranks:
        """Ranks minus the margin among the wrong rows; right rows never count against one.

        With `only`, a wrong row counts only if that class was its best guess.
        """
        if only not in self._errors:
            pool = self._pool
            wrong = pool.best != pool.classes
            if only is not None:
                wrong &= pool.best == only
            keys = torch.where(wrong, -margins(pool.top, pool.second), math.inf)
            self._errors[only] = Ranks(keys, pool.weights)
        return self._errors[only]

    @cached_property
    def _errors(self) -> dict[int | None, Ranks]:
        return {}

    @cached_property
    def _pool(self) -> Record:
        return self.record[self.record.pooled]

    @cached_property
    def _by_class(self) -> Ranks:
        return Ranks(self.record.scores, self.record.weights, self.record.classes, len(self.labels))

    @cached_property
    def _pooled(self) -> Ranks:
        return Ranks(self._pool.scores, self._pool.weights)


def margins(top: Tensor, second: Tensor) -> Tensor:
    """The lead of the best class over the runner-up; 0 if no class has any evidence."""
    return (top.double() - second.double()).nan_to_num_(0, math.inf)
