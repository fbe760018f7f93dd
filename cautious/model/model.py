"""The `Model`: everything that predicts, and everything that a file holds."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
from torch import Tensor

from cautious._base.arrays import collect, to_numpy
from cautious._base.errors import CautiousError
from cautious._base.inputs import as_rows, count_rows
from cautious._base.labels import known_numbers
from cautious._base.progress import blocks
from cautious.conformal.assessment import Assessment
from cautious.conformal.calibration import Calibration
from cautious.conformal.levels import Alpha
from cautious.conformal.rejection import Budget, Selector
from cautious.conformal.strata import Strata
from cautious.conformal.tie_breaks import TieBreaks
from cautious.density.kde import KernelDensity
from cautious.heads.calibration_rows import CalibrationRows
from cautious.heads.head import Head
from cautious.heads.kinds import learner
from cautious.kin.kin import Kin
from cautious.model.blueprint import Blueprint
from cautious.model.corpus import Corpus, Given
from cautious.model.explain import Support, supports
from cautious.model.prediction import Prediction, Proposal, proposals, settle


@dataclass(frozen=True, eq=False)
class Model(Blueprint):
    """It never changes: a change returns a new one. So any number of threads can share it."""

    head: Head
    calibration: Calibration
    # What the builder starts from when the model is changed. No prediction needs these.
    kin: Kin | None  # Among the rows that the head learned from, if they are known.
    corpus: Corpus | None  # With a density: its rows, and then all others,
    held: CalibrationRows | None  # and those of them that set the thresholds.

    @property
    def classes(self) -> np.ndarray:
        """(n_classes,) labels, in the order of every result's columns."""
        return self.calibration.labels

    @property
    def density(self) -> KernelDensity:
        if self.head.density is None:
            raise CautiousError(
                f"this model has no density to judge inputs by; {self.head.way_to_density}."
            )
        return self.head.density

    @property
    def leaves_one_out(self) -> bool:
        """Whether the thresholds come from rows that are each left out of their own density."""
        corpus = None if self.settings.cv else self.corpus
        return corpus is not None and bool(corpus.calibrates[corpus.trains].any())

    @property
    def learned(self) -> tuple[Corpus, Kin]:
        """Its rows and their kin, if it can learn more."""
        learner(self.head)
        assert self.corpus is not None and self.kin is not None  # noqa: PT018
        return self.corpus, self.kin

    def checked(self) -> "Model":
        """This model, if its policy gives usable thresholds."""
        self.thresholds()
        return self

    def thresholds(self, alpha: Alpha | None = None) -> Tensor:
        """(n_classes,) float64 at `alpha`, by default the policy's."""
        return self.strata(alpha).thresholds()

    def strata(self, alpha: Alpha | None = None) -> Strata:
        """Which rows each class is ranked among at `alpha`, and so which promise it has."""
        policy = self.policy
        return self.calibration.strata(policy.alpha if alpha is None else alpha, policy.per_class)

    def selector(self, budget: Budget | None = None) -> Selector | None:
        """How this model spends `budget`, or else its policy's, if there is one."""
        if (budget := budget or self.policy.budget) is None:
            return None
        only = self.class_number(budget.only_label)
        if budget.max_error_rate is None:
            return Selector(budget, only)
        cutoff = self.calibration.cutoff(
            float(budget.max_error_rate), budget.confidence, only, self.novelty_level
        )
        return Selector(budget, only, cutoff)

    @property
    def novelty_level(self) -> float | None:
        """The policy's, or None if without a density no input is novel."""
        return None if self.head.density is None else self.policy.novelty_level

    def tie_breaks(self) -> TieBreaks:
        return TieBreaks(self.calibration.tie_seed)

    def assess(
        self, x: Any, alpha: Alpha | None = None, ties: TieBreaks | None = None
    ) -> Iterator[Assessment]:
        """`x` a batch at a time, for any number of results from one scoring pass."""
        rows = self.head.accept(x, self.schema.check)
        breaks, strata = ties or self.tie_breaks(), self.strata(alpha)

        def draw(batch: Any) -> Tensor:
            return breaks.draw(breaks.hashes(batch))

        return (
            Assessment(
                self.head.score(batch),
                self.calibration,
                strata,
                self.policy.novelty_level,
                cache(partial(draw, batch)),
            )
            for _, batch in self.head.batches(rows, "scoring")
        )

    def gather(self, x: Any, pick: Callable[[Assessment], Any], alpha: Alpha | None = None) -> Any:
        """What `pick` takes from each batch, for all of `x`."""
        batches = ([pick(batch)] for batch in self.assess(x, alpha))
        return self.head.output(collect(batches, count_rows(as_rows(x)))[0], x)

    def risks(self, x: Any, selector: Selector) -> tuple[np.ndarray, np.ndarray]:
        """`Selector.risks` for all of `x`."""
        best, risks = collect(map(selector.risks, self.assess(x)), count_rows(as_rows(x)))
        return to_numpy(best), to_numpy(risks)

    def decide(
        self, x: Any, alpha: Alpha | None = None, budget: Budget | None = None
    ) -> Iterator[Prediction]:
        selector = self.selector(budget)
        return settle(self.propose(x, alpha, selector), selector)

    def propose(
        self, x: Any, alpha: Alpha | None, selector: Selector | None, ties: TieBreaks | None = None
    ) -> Iterator[Proposal]:
        """The part of `decide` that needs no other rows, for a batch that comes in parts."""
        return self.proposals(self.assess(x, alpha, ties), alpha, selector)

    def proposals(
        self,
        batches: Iterable[Assessment],
        alpha: Alpha | None = None,
        selector: Selector | None = None,
    ) -> Iterator[Proposal]:
        """As `propose`, for rows that are scored already. The default budget is the policy's."""
        thresholds, selector = self.thresholds(alpha), selector or self.selector()
        return proposals(batches, self.classes, thresholds, selector, self.head.probabilities)

    def novelty_p(self, x: Any) -> np.ndarray:
        """(n,) float64."""
        _ = self.density
        return self.gather(x, lambda batch: batch.novelty_p)

    def log_density(self, x: Any) -> np.ndarray:
        """(n, n_classes) float64."""
        density, rows = self.density, self.schema.check(x)
        result = np.empty((len(rows), len(density.counts)))
        for block in blocks(len(rows), density.batch_size, "scoring"):
            result[block] = to_numpy(density.log_density(density.space.encode(rows, block)))
        return result

    def supports(self, x: Any, wanted: np.ndarray, count: int) -> list[dict[Any, list[Support]]]:
        """The nearest training rows with each label that is `wanted`, (n, n_classes) bool."""
        rows = self.schema.check(x)
        return supports(self.density, rows, wanted, self.classes, self.notes.paths, count)

    def seen(self, x: Any, y: Any) -> np.ndarray:
        """(n,) bool: labelled rows that the density was fitted or calibrated on.

        Where rows are equal by chance, a new input cannot be told from an old one, so none is.
        """
        _, given = self.density, Corpus.of(Given(self.schema.check(x), y))
        if self.corpus is None or (self.kin is not None and self.kin.by_chance):
            return np.zeros(len(given), dtype=bool)
        return self.corpus.holds(given) & (given.classes(self.classes) >= 0)

    def class_number(self, label: Any) -> int | None:
        """The column of `label`; None for None."""
        return None if label is None else int(known_numbers(self.classes, [label])[0])

    def class_name(self, label: Any) -> str:
        """How to show a label: ImageNet's are identifiers, and their names repeat."""
        name = self.notes.class_names.get(str(label))
        return str(label) if name is None else f"{name} ({label})"
