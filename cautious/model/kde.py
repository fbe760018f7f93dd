"""Making a model with a KDE head, and setting its thresholds."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from cautious._base.devices import scoring_device
from cautious._base.errors import CautiousError, listing, warn
from cautious._base.labels import class_numbers, known_numbers
from cautious.conformal.calibration import Calibration, RowScores, Units
from cautious.conformal.levels import check_sizes, class_alphas
from cautious.conformal.ranks import rows_needed
from cautious.density.data_kind import decide_kind
from cautious.density.index import import_faiss
from cautious.density.kde import KernelDensity
from cautious.density.rows import Decoded, Rows
from cautious.features.spec import check_untrained
from cautious.heads.calibration_rows import (
    FLOOR_ROWS,
    CalibrationRows,
    floor_of,
    measure_floor,
    nested_sample,
)
from cautious.heads.density_fit import fit_density
from cautious.heads.kde import KdeHead
from cautious.kin.findings import describe
from cautious.kin.kin import Kin
from cautious.kin.links import leave_out
from cautious.model.explain import Paths
from cautious.model.model import Model, Notes
from cautious.model.schema import Labelled, Schema
from cautious.model.settings import KdeSettings, Policy, check_unchanged
from cautious.model.units import announce_shoots, units_of, warn_of_missing_groups

_POOL_ROWS = 10_000  # Leave-one-out scores this many rows across the classes,
_CLASS_ROWS = 100  # and at least this many of each.


def fit(
    settings: KdeSettings,
    policy: Policy,
    x: Any,
    y: Any,
    groups: Any = None,
    holdout: tuple[Any, ...] | None = None,
    paths: Any = None,
) -> Model:
    """As `CautiousClassifier.fit`."""
    if settings.n_neighbors:
        import_faiss()
    device, schema = scoring_device(settings.device), Schema.of("CautiousClassifier", x)
    data = Labelled.of(schema.check(x), y, groups)
    notes = Notes(Paths.of(paths, len(data)))
    labels, classes = np.unique(data.labels, return_inverse=True)
    kind = decide_kind(data.x, classes, settings.normalize)
    schema, data = replace(schema, kind=kind), data.without_blanks(kind)
    check_untrained(None if holdout else x)
    held = _read_holdout(schema, (), *holdout) if holdout else None
    kept = _large_enough(
        labels, known_numbers(labels, (data if held is None else held).labels), settings, policy
    )
    notes, labels = replace(notes, left_out_classes=tuple(labels[~kept].tolist())), labels[kept]
    data = data.where(class_numbers(labels, data.labels) >= 0)
    classes = known_numbers(labels, data.labels)
    if len(absent := labels[np.bincount(classes, minlength=len(labels)) == 0]):
        raise CautiousError(f"every row of {listing(absent)} is all zeros; check those features.")
    density, kin = fit_density(
        data.x,
        classes,
        kind,
        (data.groups, settings.kin),
        bandwidth=None if settings.bandwidth == "auto" else float(settings.bandwidth),
        neighbors=settings.n_neighbors and int(settings.n_neighbors),
        device=device,
        seed=settings.random_state,
    )
    announce_shoots(kin)
    head, seed = KdeHead(density.renamed(data.ids), settings.conformity, 0.0), settings.random_state
    if held is None:
        head, rows, scores, units = _leave_one_out(head, kin, labels, policy, seed)
    else:
        warn_of_missing_groups(kin, held.groups)
        head = replace(head, log_floor=measure_floor(density, kin, seed))
        rows, scores, units = _held_out(head, kin, labels, held)
    calibration, notes = (
        Calibration.of(scores, units, labels, seed, kin.shoots),
        replace(notes, kin=describe(kin)),
    )
    return Model(head, calibration, policy, settings, schema, kin, rows, notes).checked()


def calibrate(model: Model, settings: KdeSettings, x: Any, y: Any, groups: Any = None) -> Model:
    """As `CautiousClassifier.calibrate`, with the `settings` that need no refit."""
    check_unchanged(model.settings, settings)
    held = _read_holdout(model.schema, model.notes.left_out_classes, x, y, groups)
    head, kin = parts_of(model)
    warn_of_missing_groups(kin, held.groups)
    labels = model.classes
    kept = _large_enough(labels, known_numbers(labels, held.labels), settings, model.policy)
    head = replace(head, conformity=settings.conformity)
    if not kept.all():
        kin = kin[np.repeat(kept, head.density.counts)].renumbered(np.flatnonzero(kept))
        head = replace(head, density=head.density.only(kept))
    rows, scores, units = _held_out(head, kin, labels[kept], held)
    calibration = Calibration.of(scores, units, labels[kept], settings.random_state, kin.shoots)
    left_out = (*model.notes.left_out_classes, *labels[~kept].tolist())
    model = replace(
        model, head=head, calibration=calibration, settings=settings, kin=kin, held=rows
    )
    return model.with_notes(left_out_classes=left_out, caveat=None).checked()


def parts_of(model: Model) -> tuple[KdeHead, Kin]:
    if not isinstance(model.head, KdeHead):
        raise CautiousError(
            "a wrapped classifier's classes are fixed when it is trained; fit it again, or use "
            "CautiousClassifier (calibrate without --probe), whose classes can change."
        )
    assert model.kin is not None
    return model.head, completed(model.kin, model.head.density)


def completed(kin: Kin, density: KernelDensity) -> Kin:
    """`kin`, with the copies among the density's rows if they were never looked for."""
    if kin.complete:
        return kin
    if kin.by_chance:
        return replace(kin, complete=True)
    x, rows = Decoded(density.space, density.rows), kin.rows
    found = Kin.of_encoded(x, density.space, density.rows, rows.classes, rows.groups, kin.settings)
    announce_shoots(found)
    return found


def fewest_scored(labels: np.ndarray, policy: Policy) -> np.ndarray:
    """(n_classes,) int64: how many rows of each class leave-one-out scores, if it has them."""
    alphas = class_alphas(policy.alpha, labels, policy.per_class).tolist()
    needed = np.array([5 * rows_needed(alpha) for alpha in alphas])
    return np.maximum(needed, max(_CLASS_ROWS, _POOL_ROWS // len(labels)))


def on_holdout(
    head: KdeHead, kin: Kin, rows: Rows, classes: np.ndarray, groups: np.ndarray
) -> tuple[CalibrationRows, RowScores, Units]:
    queries = kin.among(None, classes, groups, rows)
    held = CalibrationRows(queries.rows.traits, rows, leave_out(kin, queries))
    return held, head.honest_scores(None, classes, held), units_of(queries)


def _held_out(
    head: KdeHead, kin: Kin, labels: np.ndarray, data: Labelled
) -> tuple[CalibrationRows, RowScores, Units]:
    """Rows of other classes than `labels` are passed over."""
    classes = class_numbers(labels, data.labels)
    order = np.argsort(classes, kind="stable")[(classes < 0).sum() :]
    rows = head.density.space.encode(data.x, order)
    return on_holdout(head, kin, rows, classes[order], data.groups[order])


def _leave_one_out(
    head: KdeHead, kin: Kin, labels: np.ndarray, policy: Policy, seed: int
) -> tuple[KdeHead, CalibrationRows, RowScores, Units]:
    """Scores a seeded sample of each class. The head gets its ε from the same pass."""
    rates = [_POOL_ROWS / len(kin), FLOOR_ROWS / len(kin)]
    positions, (pooled, floor) = nested_sample(
        head.density.counts, rates, fewest_scored(labels, policy), seed
    )
    held = CalibrationRows.of_training(kin, positions)
    scores = head.honest_scores(None, held.classes, held)
    head = replace(head, log_floor=floor_of(scores.log_total[torch.from_numpy(floor)]))
    return head, held, head.rescored(scores), units_of(kin[positions], pooled)


def _read_holdout(
    schema: Schema, left_out: tuple[Any, ...], x: Any, y: Any, groups: Any = None
) -> Labelled:
    """Without the rows of classes that were left out."""
    check_untrained(x)
    data = Labelled.of(schema.check(x), y, groups).without_blanks(schema.kind)
    return data.where(class_numbers(np.array(left_out), data.labels) < 0) if left_out else data


def _large_enough(
    labels: np.ndarray, classes: np.ndarray, settings: KdeSettings, policy: Policy
) -> np.ndarray:
    """(n_classes,) bool: the classes that `min_class_size` keeps, given the calibration rows'.

    It fails before any long work if one of them is too small for α.
    """
    counts, fewest = np.bincount(classes, minlength=len(labels)), settings.min_class_size
    if not (kept := counts >= fewest).any():
        raise CautiousError(f"no class has {fewest} calibration rows; lower --min-class-size.")
    if not kept.all():
        names = listing(map(repr, labels[~kept].tolist()))
        warn(f"left out for having fewer than {fewest} calibration rows: {names}.")
    alphas = class_alphas(policy.alpha, labels[kept], policy.per_class)
    if policy.per_class:
        check_sizes(labels[kept], alphas, counts[kept])
    else:
        check_sizes(None, alphas[:1], counts[kept].sum(keepdims=True))
    return kept
