"""The `Model`: everything that predicts, and everything that a file holds."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cautious._base.arrays import collect, to_numpy
from cautious._base.errors import CautiousError, listing, warn
from cautious._base.inputs import as_rows, count_rows, read_rows
from cautious._base.labels import class_numbers, known_numbers
from cautious._base.progress import blocks
from cautious.conformal.assessment import Assessment
from cautious.conformal.calibration import Calibration, Scored
from cautious.conformal.levels import Alpha
from cautious.conformal.rejection import Budget, Selector
from cautious.conformal.shift import Shift, shift_sample
from cautious.conformal.strata import Strata
from cautious.conformal.tie_breaks import TieBreaks
from cautious.conformal.trials import Cutoff, site_cutoffs
from cautious.density.kde import KernelDensity
from cautious.heads.calibration_rows import CalibrationRows
from cautious.heads.gate import Totals
from cautious.heads.head import Head
from cautious.heads.kinds import learner
from cautious.heads.patches import PatchJudge
from cautious.kin.kin import Kin
from cautious.kin.repeats import new_in_batch
from cautious.kin.sites import as_sites
from cautious.kin.strangers import Strangers
from cautious.model.blueprint import Blueprint
from cautious.model.corpus import Corpus, Given
from cautious.model.explain import Support, supports
from cautious.model.prediction import Prediction, Proposal, proposals, settle


@dataclass(frozen=True, eq=False)
class Model(Blueprint):
    """It never changes: a change returns a new one. So any number of threads can share it."""

    head: Head
    calibration: Calibration
    strangers: Strangers | None
    patches: PatchJudge | None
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
        *own, overall = self.cutoffs(budget)
        assert overall is not None
        return Selector(budget, only, site_cutoffs(own, overall), np.array(own).astype(bool))

    def cutoffs(self, budget: Budget) -> list[Cutoff | None]:
        """As `Calibration.cutoffs`, for a budget that is an error rate."""
        rate, only = float(budget.max_error_rate or 0), self.class_number(budget.only_label)
        return self.calibration.cutoffs(rate, budget.confidence, only, self.novelty_level)

    def promised_sites(self, alpha: Alpha | None, selector: Selector | None) -> np.ndarray:
        """(n_sites + 1,) bool: those with enough rows for α and any error rate; then false."""
        tests = self.calibration.site_tests(self.strata(alpha))
        promised = np.zeros(0, dtype=bool) if tests is None else tests.promised
        rates = True if selector is None or selector.promised is None else selector.promised
        return np.append(promised & rates, False)

    def sites(
        self, by: Any, x: Any, alpha: Alpha | None = None, selector: Selector | None = None
    ) -> np.ndarray | None:
        """The numbers of the sites `by` for the rows `x`. Any that has no promise is told so."""
        if not len(known := self.calibration.sites):
            if by is not None:
                warn("the model has no sites, so none has a promise; fit it with --by (by=).")
            return None
        names = as_sites(by, count_rows(as_rows(x)))
        numbers = class_numbers(known, names)
        if len(others := np.unique(names[~self.promised_sites(alpha, selector)[numbers]])):
            shown = (repr(name) if name else "inputs without a site" for name in others.tolist())
            warn(
                f"there is no promise for {listing(shown)}, since a site needs calibration rows of "
                "its own and is named with --by (by=). They get the most careful site's thresholds."
            )
        return numbers

    @property
    def novelty_level(self) -> float | None:
        """None if without a density no input is novel."""
        return None if self.head.density is None else self.novelty_level_at(self.policy.alpha)

    def novelty_level_at(self, alpha: Alpha | None = None) -> float:
        """With one class, an unknown input is a false alarm, and α alone gives their rate."""
        if len(self.classes) > 1:
            return self.policy.novelty_level
        return float(self.strata(alpha).alphas[0])

    def tie_breaks(self) -> TieBreaks:
        return TieBreaks(self.calibration.tie_seed)

    def assess(
        self,
        x: Any,
        alpha: Alpha | None = None,
        ties: TieBreaks | None = None,
        sites: np.ndarray | None = None,
    ) -> Iterator[Assessment]:
        """`x` a batch at a time, for any number of results from one scoring pass."""
        rows = self.head.accept(x, self.schema.check)
        breaks, strata = ties or self.tie_breaks(), self.strata(alpha)

        places = torch.full([count_rows(rows)], -1) if sites is None else torch.from_numpy(sites)

        def draw(batch: Any) -> Tensor:
            return breaks.draw(breaks.hashes(batch))

        def images(block: slice) -> Iterator[tuple[Tensor, Tensor]]:
            return (rows.patches(at, self.density.device) for at in range(block.start, block.stop))

        return (
            Assessment(
                self.scored(batch, images(block)),
                self.calibration,
                strata,
                self.novelty_level_at(alpha),
                cache(partial(draw, batch)),
                places[block],
            )
            for block, batch in self.head.batches(rows, "scoring")
        )

    def gather(
        self,
        x: Any,
        pick: Callable[[Assessment], Any],
        alpha: Alpha | None = None,
        sites: np.ndarray | None = None,
    ) -> Any:
        """What `pick` takes from each batch, for all of `x`."""
        batches = ([pick(batch)] for batch in self.assess(x, alpha, None, sites))
        return self.head.output(collect(batches, count_rows(as_rows(x)))[0], x)

    def risks(
        self, x: Any, selector: Selector, sites: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """`Selector.risks` for all of `x`."""
        batches = self.assess(x, sites=sites)
        best, risks = collect(map(selector.risks, batches), count_rows(as_rows(x)))
        return to_numpy(best), to_numpy(risks)

    def decide(
        self, x: Any, alpha: Alpha | None = None, budget: Budget | None = None, by: Any = None
    ) -> Iterator[Prediction]:
        selector = self.selector(budget)
        batches = self.assess(x, alpha, None, self.sites(by, x, alpha, selector))
        return settle(self.proposals(batches, alpha, selector), selector)

    def proposals(
        self,
        batches: Iterable[Assessment],
        alpha: Alpha | None = None,
        selector: Selector | None = None,
    ) -> Iterator[Proposal]:
        """The part of `decide` that needs no other rows. The default budget is the policy's."""
        thresholds, selector = self.thresholds(alpha), selector or self.selector()
        promised = self.promised_sites(alpha, selector)
        made = self.classes, thresholds, selector, self.head.probabilities
        return proposals(batches, *made, promised if len(promised) > 1 else None)

    def novelty_p(self, x: Any) -> np.ndarray:
        """(n,) float64."""
        _ = self.density
        return self.gather(x, lambda batch: batch.novelty_p)

    def shift(self, novelty_p: np.ndarray, x: Any, sample: np.ndarray | None = None) -> Shift:
        """The shift test, where repeats count once. `x` has the inputs with these p-values, or
        only those at `sample`, which is their `shift_sample`, and then without their patches.
        """
        if not (found := self.calibration.shift(novelty_p)).detected:
            return found
        if sample is None:
            x = read_rows(as_rows(self.schema.whole(x)), sample := shift_sample(len(novelty_p)))

        def strange(at: np.ndarray) -> np.ndarray:
            if self.patches is not None:  # Those are no longer at hand.
                bar = self.calibration.novelty_p(torch.tensor([self.calibration.strange]).double())
                return novelty_p[sample][at] <= bar.item()
            familiarity = self.gather(read_rows(x, at), lambda batch: batch.scored.familiarity)
            return to_numpy(familiarity) < self.calibration.strange

        return self.calibration.shift(
            novelty_p[sample][new_in_batch(self.kin, x, len(sample), strange)]
        )

    def held_out(self, held: CalibrationRows, sites: Tensor, x: Any = None) -> Iterator[Assessment]:
        """For rows of its corpus, each without itself and its kin, in any order."""
        rules = self.calibration, self.strata(), self.novelty_level_at(), torch.zeros(0).clone
        for at, scored in self.head.held_batches(held, x):
            if self.patches is not None:
                fits = torch.from_numpy(self.learned[0].fits[held.places[at]])
                scored = self.patches.join_fits(scored, fits)
            yield Assessment(scored, *rules, sites[at])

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
        _, given = self.density, Corpus.of(Given(self.schema.check(x), y), strangers=True)
        if self.corpus is None or (self.kin is not None and self.kin.by_chance):
            return np.zeros(len(given), dtype=bool)
        return self.corpus.holds(given.named_like(self.classes))

    def class_number(self, label: Any) -> int | None:
        """The column of `label`; None for None."""
        return None if label is None else int(known_numbers(self.classes, [label])[0])

    def class_name(self, label: Any) -> str:
        """How to show a label: ImageNet's are identifiers, and their names repeat."""
        name = self.notes.class_names.get(str(label))
        return str(label) if name is None else f"{name} ({label})"

    def scored(self, batch: Any, images: Iterable[tuple[Tensor, Tensor]] = ()) -> Scored:
        """images: as `PatchJudge.join` takes them, if the model has one."""
        scored = self.head.score(batch)
        if self.patches is not None:
            scored = self.patches.join(scored, images)
        if self.strangers is None or scored.totals is None:
            return scored
        rows, log_total = self.density.space.encode(batch), Totals(*scored.totals.T).log_total
        return replace(scored, log_odds=self.strangers.log_odds(rows, log_total))
