"""Making a model whose head learns from a density, and setting its thresholds."""

from dataclasses import replace
from typing import Any

import numpy as np

from cautious._base.devices import scoring_device
from cautious._base.errors import CautiousError, listing, warn
from cautious._base.labels import class_numbers, known_numbers
from cautious.conformal.calibration import Calibration, RowScores, Units
from cautious.conformal.levels import check_sizes, class_alphas, fewest_rows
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
from cautious.heads.density_head import DensityHead
from cautious.heads.fused_fit import fit_fused
from cautious.heads.kde import KdeHead
from cautious.kin.findings import describe
from cautious.kin.kin import Kin
from cautious.kin.links import leave_out
from cautious.model.explain import Paths
from cautious.model.model import Model, Notes
from cautious.model.schema import Labelled, Schema
from cautious.model.settings import KdeSettings, Policy, Settings, check_unchanged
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
    kept = _large_enough(labels, data, held, settings, policy)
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
        bandwidth=settings.density[0],
        neighbors=settings.density[1],
        device=device,
        seed=settings.random_state,
    )
    announce_shoots(kin)
    density, seed = density.renamed(data.ids), settings.random_state
    if held is None:
        head, rows, scores, units = _leave_one_out(density, kin, labels, settings, policy)
    else:
        warn_of_missing_groups(kin, held.groups)
        head = fit_head(density, kin, settings)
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
    kept = _large_enough(labels, held, held, settings, model.policy)
    if not kept.all():
        kin = kin[np.repeat(kept, head.density.counts)].renumbered(np.flatnonzero(kept))
        head = head.only(kept) or fit_head(head.density.only(kept), kin, model.settings)
    if isinstance(head, KdeHead) and settings.conformity != "fused":
        head = replace(head, conformity=settings.conformity)
    elif settings.conformity != model.settings.conformity:
        head = fit_head(head.density, kin, settings)
    rows, scores, units = _held_out(head, kin, labels[kept], held)
    calibration = Calibration.of(scores, units, labels[kept], settings.random_state, kin.shoots)
    left_out = (*model.notes.left_out_classes, *labels[~kept].tolist())
    model = replace(
        model, head=head, calibration=calibration, settings=settings, kin=kin, held=rows
    )
    return model.with_notes(left_out_classes=left_out, caveat=None).checked()


def fit_head(density: KernelDensity, kin: Kin, settings: Settings) -> DensityHead:
    """From the training rows alone, so that a holdout's guarantee is exact."""
    if settings.conformity == "fused":
        return fit_fused(density, kin, settings.random_state)
    return KdeHead(density, settings.conformity, measure_floor(density, kin, settings.random_state))


def parts_of(model: Model) -> tuple[DensityHead, Kin]:
    if not isinstance(model.head, DensityHead):
        raise CautiousError(
            "what a wrapped classifier knows is fixed when it is trained; fit it again, or use "
            "CautiousClassifier (calibrate without --probe), which can learn more."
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
    needed = 5 * fewest_rows(class_alphas(policy.alpha, labels, policy.per_class))
    return np.maximum(needed, max(_CLASS_ROWS, _POOL_ROWS // len(labels)))


def on_holdout(
    head: DensityHead, kin: Kin, rows: Rows, classes: np.ndarray, groups: np.ndarray
) -> tuple[CalibrationRows, RowScores, Units]:
    queries = kin.among(None, classes, groups, rows)
    held = CalibrationRows(queries.rows.traits, rows, leave_out(kin, queries))
    return held, head.held_scores(held), units_of(queries)


def _held_out(
    head: DensityHead, kin: Kin, labels: np.ndarray, data: Labelled
) -> tuple[CalibrationRows, RowScores, Units]:
    """Rows of other classes than `labels` are passed over."""
    classes = class_numbers(labels, data.labels)
    order = np.argsort(classes, kind="stable")[(classes < 0).sum() :]
    rows = head.density.space.encode(data.x, order)
    return on_holdout(head, kin, rows, classes[order], data.groups[order])


def _leave_one_out(
    density: KernelDensity, kin: Kin, labels: np.ndarray, settings: KdeSettings, policy: Policy
) -> tuple[DensityHead, CalibrationRows, RowScores, Units]:
    """Scores a seeded sample of each class."""
    rates, seed = [_POOL_ROWS / len(kin), FLOOR_ROWS / len(kin)], settings.random_state
    positions, (pooled, floor) = nested_sample(
        density.counts, rates, fewest_scored(labels, policy), seed
    )
    return on_training_rows(density, kin, settings, positions, pooled, floor)


def on_training_rows(
    density: KernelDensity,
    kin: Kin,
    settings: KdeSettings,
    positions: np.ndarray,
    pooled: np.ndarray,
    floor: np.ndarray,
) -> tuple[DensityHead, CalibrationRows, RowScores, Units]:
    """A head, calibrated on the rows at `positions`. In the same pass it gets its gate from those
    that are `pooled`, or its ε from those in `floor`; both are (n,) bool.
    """
    held, seed = CalibrationRows.of_training(kin, positions), settings.random_state
    units = units_of(kin[positions], pooled, held.without)
    if settings.conformity == "fused":
        fused = fit_fused(density, kin, seed)
        fused, scores = fused.regated(fused.held_scores(held), units, kin[positions])
        return fused, held, scores, units
    head = KdeHead(density, settings.conformity, 0.0)
    scores = head.held_scores(held)
    head = replace(head, log_floor=floor_of(scores[floor].familiarity))
    return head, held, head.rescored(scores), units


def _read_holdout(
    schema: Schema, left_out: tuple[Any, ...], x: Any, y: Any, groups: Any = None
) -> Labelled:
    """Without the rows of classes that were left out."""
    check_untrained(x)
    data = Labelled.of(schema.check(x), y, groups).without_blanks(schema.kind)
    return data.where(class_numbers(np.array(left_out), data.labels) < 0) if left_out else data


def _large_enough(
    labels: np.ndarray,
    data: Labelled,
    holdout: Labelled | None,
    settings: KdeSettings,
    policy: Policy,
) -> np.ndarray:
    """(n_classes,) bool: the classes that `min_class_size` keeps, by their calibration rows.

    It fails before any long work if even all of them together are too few for α.
    """
    classes = known_numbers(labels, (data if holdout is None else holdout).labels)
    counts, fewest = np.bincount(classes, minlength=len(labels)), settings.min_class_size
    rows = f"{fewest} rows" + ("" if holdout is None else " in the holdout or val split")
    if not (kept := counts >= fewest).any():
        raise CautiousError(
            f"no class has {rows}, since the largest has {counts.max():,}; lower --min-class-size, "
            "or drop it to let small classes share a threshold."
        )
    if not kept.all():
        names = listing(map(repr, labels[~kept].tolist()))
        warn(f"left out for having fewer than {rows}: {names}.")
    alphas = class_alphas(policy.alpha, labels[kept], policy.per_class)
    check_sizes(None, alphas.max(keepdims=True), counts[kept].sum(keepdims=True))
    return kept
