"""The `Model`: everything that predicts, and everything that a file holds."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import numpy as np
from torch import Tensor

from cautious._base.arrays import collect, to_numpy
from cautious._base.errors import CautiousError
from cautious._base.inputs import as_columns, as_rows, count_rows
from cautious._base.labels import as_labels, class_numbers, known_numbers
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
from cautious.heads.precomputed import PrecomputedHead
from cautious.heads.wrapped import WrappedHead
from cautious.kin.kin import Kin
from cautious.model.explain import Paths, Support, supports
from cautious.model.prediction import Prediction, Proposal, proposals, settle
from cautious.model.schema import Schema
from cautious.model.settings import Policy, Settings, WrapperSettings


@dataclass(frozen=True, eq=False)
class Notes:
    """What a model tells about its data. No score depends on it."""

    paths: Paths = field(default_factory=lambda: Paths.of(None, 0))
    class_names: dict[str, str] = field(default_factory=dict)  # Where they differ from the labels.
    left_out_classes: tuple[Any, ...] = ()
    updates: tuple[str, ...] = ()  # Digests of the batches of a discrete table that it has taken.
    group_column: str | None = None  # Where the data named its groups.
    label_level: str | None = None  # "leaf" if the classes were a tree's last folders.
    kin: str | None = None  # What kin was found among the rows that it was fitted on.
    caveat: str | None = None  # Why coverage is not guaranteed, if it is not.


@dataclass(frozen=True, eq=False)
class Model:
    """It never changes: a change returns a new one. So any number of threads can share it."""

    head: Head
    calibration: Calibration
    policy: Policy
    settings: Settings
    schema: Schema
    kin: Kin | None = None  # Among the rows that the head learned from, if they are known.
    held: CalibrationRows | None = None  # The calibration rows themselves, if there is a density.
    notes: Notes = field(default_factory=Notes)

    @property
    def classes(self) -> np.ndarray:
        """(n_classes,) labels, in the order of every result's columns."""
        return self.calibration.labels

    @property
    def density(self) -> KernelDensity:
        if self.head.density is None:
            way = "fit it with gate=True"
            if isinstance(self.head, PrecomputedHead):
                way = "fit a CautiousClassifier on the features behind these outputs"
            raise CautiousError(f"this model has no density to judge inputs by; {way}.")
        return self.head.density

    @property
    def leaves_one_out(self) -> bool:
        """Whether the thresholds come from rows that are each left out of their own density."""
        return self.held is not None and self.held.holdout is None and not self.folds

    @property
    def folds(self) -> int | None:
        """How many folds the thresholds come from, if they come from cross-validation."""
        return self.settings.cv if isinstance(self.settings, WrapperSettings) else None

    def with_policy(self, **changes: Any) -> "Model":
        return replace(self, policy=replace(self.policy, **changes))

    def with_notes(self, **changes: Any) -> "Model":
        return replace(self, notes=replace(self.notes, **changes))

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

    def rows(self, x: Any) -> Any:
        """`x`, checked, in a form that the head reads."""
        binary = isinstance(self.head, PrecomputedHead) and self.schema.width == 1
        checked = self.schema.check(as_columns(x) if binary else x)
        return as_rows(x) if isinstance(self.head, WrappedHead) else checked

    def assess(
        self, x: Any, alpha: Alpha | None = None, ties: TieBreaks | None = None
    ) -> Iterator[Assessment]:
        """`x` a batch at a time, for any number of results from one scoring pass."""
        rows, breaks, strata = self.rows(x), ties or self.tie_breaks(), self.strata(alpha)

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
        density, rows = self.density, self.schema.check(x)
        classes = class_numbers(self.classes, as_labels(y, len(rows)))
        if self.held is None or (self.kin is not None and self.kin.by_chance):
            return np.zeros(len(rows), dtype=bool)
        return self.held.seen(density, rows, classes)

    def class_number(self, label: Any) -> int | None:
        """The column of `label`; None for None."""
        return None if label is None else int(known_numbers(self.classes, [label])[0])

    def class_name(self, label: Any) -> str:
        """How to show a label: ImageNet's are identifiers, and their names repeat."""
        name = self.notes.class_names.get(str(label))
        return str(label) if name is None else f"{name} ({label})"
