"""The builder: from a corpus to kin, a head, its scores and the `Calibration`."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from xxhash import xxh3_64_intdigest

from cautious._base.arrays import to_numpy
from cautious._base.devices import scoring_device
from cautious._base.inputs import as_matrix
from cautious._base.labels import class_numbers
from cautious.conformal.calibration import Calibration, RowScores, Units
from cautious.density.kde import KernelDensity
from cautious.heads.calibration_rows import CalibrationRows
from cautious.heads.density_fit import fit_density
from cautious.heads.density_head import DensityHead
from cautious.heads.head import Head
from cautious.heads.kinds import fit_head, learner
from cautious.heads.patches import PatchJudge
from cautious.kin.findings import describe
from cautious.kin.kin import Kin, KinSettings
from cautious.kin.links import copies_of, leave_out
from cautious.kin.strays import find_strays, minor_classes
from cautious.model import patches
from cautious.model.blueprint import Blueprint
from cautious.model.corpus import Corpus
from cautious.model.model import Model
from cautious.model.shortcut import mended
from cautious.model.trials import released, trials_of
from cautious.model.vetting import announced, unless_clusters


def build(plan: Blueprint, corpus: Corpus, labels: np.ndarray, old: Model | None = None) -> Model:
    """A model of the classes `labels`, with everything tuned anew. The kin of an `old` model keeps
    what it showed: shoots, or that rows are equal by chance.
    """
    train, like = corpus.training(labels), old.kin if old else None
    classes, groups = train.classes(labels), train.groups

    def make(plan: Blueprint) -> Model:
        sought = plan.settings.kin
        sought = replace(sought, shoots=True) if like and like.shoots else sought
        sought = train.sought(sought, plan.schema.kind)
        by_chance = like and like.by_chance and Kin.of_equal_rows(None, classes, groups, sought)
        density, kin = density_of(plan, train, classes, by_chance or (groups, sought))
        head = head_of(plan, train, density, kin, gated=not train.calibrates.any())
        plan, earlier = plan.with_notes(kin=describe(kin)), labels if old is None else old.classes
        judge = old.patches if old else None
        return calibrated(plan, head, labels, corpus, kin, earlier=earlier, judge=judge)

    return announced(unless_clusters(make, plan), corpus, like)


def rebuild(plan: Blueprint, corpus: Corpus, labels: np.ndarray, old: Model) -> Model:
    """As `build`, for an edit of `old`'s corpus, keeping the bandwidth and all that holds."""
    head, kin = learner(old.head), old.learned[1]
    kept = class_numbers(labels, old.classes) >= 0
    sound = plan.settings.conformity == old.settings.conformity and not head.is_shaped_by(~kept)
    if not kept.all():
        head, kin = head.only(kept), kin[kept[kin.rows.classes]].renumbered(np.flatnonzero(kept))
    for number in np.flatnonzero(class_numbers(old.classes, labels) < 0).tolist():
        new, space = corpus.training(labels[[number]]), corpus.stack.space
        kin = replace(kin, settings=new.sought(plan.settings.kin, plan.schema.kind))
        theirs = kin.of_new_class(rows := new.stack[new.places], new.groups)
        fitting = ~find_strays(space, rows, theirs)
        kin = replace(kin.with_class(number, theirs[fitting]), space=space)
        more = rows[fitting], new.ids[fitting], minor_classes(kin)[number]
        head = head.with_class(replace(head.density, space=space).with_class(number, *more), number)
    if not (sound := np.array_equal(minor := minor_classes(kin), head.density.minor) and sound):
        head = head_of(plan, corpus.training(labels), replace(head.density, minor=minor), kin)
    listed = old.held is not None and old.held.without is not None
    before: dict[str, Any] = {"old": old, "earlier": old.classes, "judge": old.patches}
    model = calibrated(plan, head, labels, corpus, kin, mend=sound and listed, **before)
    return announced(model, corpus, old.kin)


def density_of(
    plan: Blueprint, train: Corpus, classes: np.ndarray, kin: Kin | tuple[np.ndarray, KinSettings]
) -> tuple[KernelDensity, Kin]:
    """As `fit_density`, for rows that are sorted by class."""
    settings, kind, x = plan.settings, plan.schema.kind, as_matrix(train.x)
    assert kind is not None
    options = *settings.density, scoring_device(settings.device), settings.random_state
    # Where patches alone decide, an image that is odd as a whole may be just what they must learn.
    everyone = bool(plan.schema.grid) and not classes.any()
    density, kin = fit_density(x, classes, kind, kin, *options, everyone)
    return density.renamed(train.ids), kin


def head_of(
    plan: Blueprint, train: Corpus, density: KernelDensity, kin: Kin, gated: bool = True
) -> DensityHead:
    """Unless `gated`, the gate is left for the calibration rows to set."""
    strays = train.lacking_in(density) if gated else None
    return fit_head(density, kin, plan.settings.conformity, plan.settings.random_state, strays)


def calibrated(
    plan: Blueprint,
    head: Head,
    labels: np.ndarray,
    corpus: Corpus,
    kin: Kin | None,
    queries: Kin | None = None,
    score: Callable[[CalibrationRows], RowScores] | None = None,
    old: Model | None = None,
    mend: bool = False,
    earlier: np.ndarray | None = None,
    judge: PatchJudge | None = None,
) -> Model:
    """Every model is assembled here.

    kin: among the rows that the head learned from, if they are known.
    queries, score: the kin among the rows that calibrate, and how they are scored, where those do
        not follow from a density.
    old: the model whose corpus was edited. If `mend`, its scores lack only one class's change.
    earlier, judge: the classes that there were before, and what judged their patches.
    """
    earlier = labels if earlier is None else earlier
    if plan.schema.grid:
        patches.check_possible(plan.settings, len(labels))
        corpus = patches.judgeable(corpus, labels, earlier)
    classes, density, kept, scores = corpus.classes(labels), head.density, None, None
    chosen = np.flatnonzero(corpus.calibrates & (classes >= 0))
    held = CalibrationRows(corpus.stack, corpus.places[chosen], classes[chosen])
    rows, counted = corpus[chosen], None
    if density is not None and kin is not None:
        kept, places = corpus.around(density, labels)
        held = replace(held, table=kept.stack, places=places[chosen])
        new = ~rows.trains & (rows.fresh | (old is None))
        mend = mend and not density.truncation and not new.all()
        queries = queries or held.kin_among(kin, rows.groups, new if mend else ~rows.trains)
        if new.any():
            kept.stray[held.places[new]] = find_strays(density.space, held[new].rows, queries[new])
        if old is not None and mend:
            changed = learner(head), kin, queries, held, corpus.places, places
            held, scores, counted = mended(old, *changed)
        if held.without is None:
            held = replace(held, without=leave_out(kin, queries, held.places))
        if plan.schema.grid:
            judge, fits = patches.learn(corpus, labels, density, kin, held, judge, earlier)
            kept = kept.with_fits(fits[places.argsort()])
        rows = kept[held.places]
    assert queries is not None
    scores, own = scores or (score or head.held_scores)(held), rows.trains.any()
    without = held.without if own else None
    copies, pool_copies = copies_of(queries, rows.pooled, without, rows.stray, counted)
    columns = rows.groups, copies, rows.pooled, pool_copies, rows.stray
    units = Units(*map(torch.from_numpy, columns))
    if own and score is None:
        head, scores = learner(head).regated(scores, units, queries)
    minor = np.zeros(len(labels), dtype=bool) if kin is None else minor_classes(kin)
    # With draws that no calibration changes, a common row would be lucky in every model.
    ties = xxh3_64_intdigest(to_numpy(scores.scores.float()).tobytes(), plan.settings.random_state)
    grouped = queries.shoots or bool(rows.groups.any())
    if kept is not None and kin is not None and score is None:
        arrived = class_numbers(earlier, labels) < 0
        corpus = kept = released(kept, head, kin, scores, labels, arrived)
    if judge is not None:
        scores = judge.join_rows(scores, torch.from_numpy(rows.fits))
    strangers = None if density is None else corpus.strangers(density)
    corpus = corpus if density is None else corpus.in_space(density.space)
    tried = trials_of(corpus, labels, head, kin, queries, rows, scores, units, strangers, judge)
    calibration = Calibration(scores, units, labels, ties, grouped, minor, *tried)
    parts = plan.settings, plan.policy, plan.schema, plan.notes, head.beside(scores), calibration
    return Model(*parts, strangers, judge, kin, kept, None if kept is None else held)
