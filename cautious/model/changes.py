"""A model with one class more or fewer, from that class's rows alone.

Under an exact density no other class's evidence moves, so only totals and ranks need mending.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from cautious._base.arrays import spread_out, take
from cautious._base.devices import CPU
from cautious._base.errors import CautiousError
from cautious._base.inputs import count_rows
from cautious._base.labels import as_labels, class_numbers
from cautious.conformal.calibration import RowScores, Units
from cautious.conformal.levels import by_label
from cautious.density.data_kind import usual_lengths
from cautious.density.leave_out import LeaveOut
from cautious.density.rows import Rows, Space
from cautious.features.spec import check_untrained
from cautious.heads.calibration_rows import CalibrationRows, nested_sample
from cautious.heads.density_head import DensityHead
from cautious.heads.fused import FusedHead
from cautious.kin.kin import Kin
from cautious.kin.links import leave_out
from cautious.kin.sketches import Traits
from cautious.model.explain import Paths
from cautious.model.kde import fewest_scored, fit_head, on_holdout, parts_of
from cautious.model.model import Model
from cautious.model.schema import Labelled
from cautious.model.units import announce_shoots, units_of

_SLACK = 1e-3  # In nats, for scores that were made on another device.


def add_class(
    model: Model,
    label: Any,
    x: Any,
    groups: Any = None,
    *,
    holdout: Any = None,
    holdout_groups: Any = None,
    alpha: float | None = None,
    paths: Any = None,
) -> Model:
    """As `CautiousClassifier.add_class`."""
    model, head, kin, held = _ready(model)
    _check_addition(model, kin, held, groups, holdout, holdout_groups)
    check_untrained(x if holdout is None else holdout)
    labels, number = _with_label(model.classes, label)
    if alpha is not None:
        model = model.with_policy(
            alpha=by_label(model.policy.alpha, model.classes) | {label: alpha}
        )
    old, data = head.density, _of_one_class(model, x, groups)
    all_paths = model.notes.paths.extended(int(old.ids.max()) + 1, Paths.of(paths, count_rows(x)))
    space = widened(old.space, data)
    rows, at = space.encode(data.x), int(old.starts[number])
    new = kin.of_new_class(rows, data.groups)
    if not kin.shoots:
        announce_shoots(new)

    # The new class's calibration rows, and their kin.
    positions = pooled = None
    source: Any
    if holdout is None:
        rate = model.calibration.units.pooled.sum().item() / len(old.rows)
        fewest, seed = fewest_scored(labels, model.policy)[[number]], model.settings.random_state
        positions, (pooled,) = nested_sample(np.array([len(rows)]), [rate], fewest, seed)
        asked, source = new[positions], positions + at
    else:
        more = _of_one_class(model, holdout, holdout_groups)
        source = space.encode(more.x)
        asked = new.among(None, np.full(len(more), len(old.counts)), more.groups, source)
    without = _inserted(
        held.left_out,
        leave_out(new, new.holding(held.traits)),
        leave_out(kin, asked),
        leave_out(new, asked, positions),
        at,
    )

    # The new class comes last in `new`, and takes its place here.
    order = np.insert(np.arange(len(old.counts)), number, len(old.counts))
    kin = (
        replace(new, space=space)
        .holding(kin.rows.traits.inserting(at, new.rows.traits))
        .renumbered(order)
    )
    traits = (
        new.holding(Traits.concat([held.traits, asked.rows.traits])).renumbered(order).rows.traits
    )
    if isinstance(held.source, Rows):
        sources: Rows | np.ndarray = Rows.concat([held.source, source])
    else:
        sources = np.concatenate([held.source + len(rows) * (held.source >= at), source])
    both = CalibrationRows(traits, sources, replace(without, classes=traits.classes.numpy()))
    head = head.with_class(replace(old, space=space).with_class(number, rows, data.ids), number)
    earlier, added = both[: len(held)], both[len(held) :]
    if old.truncation:  # Classes compete for a row's neighbours.
        scores = head.held_scores(both)
    else:
        scores = _gaining(model.calibration.rows, earlier, head, number)
        scores = RowScores.concat([scores, head.held_scores(added)])
    units = Units.concat([model.calibration.units, units_of(asked, pooled)])
    left_out = tuple(other for other in model.notes.left_out_classes if other != label)
    model = model.with_notes(paths=all_paths, left_out_classes=left_out)
    return _changed(model, head, kin, both, scores, units, labels)


def remove_class(model: Model, label: Any) -> Model:
    """As `CautiousClassifier.remove_class`."""
    model, head, kin, held = _ready(model)
    number, old = model.class_number(label), head.density
    if number is None or len(model.classes) == 1:
        raise CautiousError(f"{label!r} is the model's only class; add another first.")
    kept, staying = np.arange(len(model.classes)) != number, held.classes != number
    before = held[staying]
    rows, order = np.repeat(kept, old.counts), np.flatnonzero(kept)
    traits = kin.holding(before.traits).renumbered(order).rows.traits
    source = before.source if isinstance(before.source, Rows) else rows.cumsum()[before.source] - 1
    without = replace(before.left_out.of_rows(np.flatnonzero(rows)), classes=traits.classes.numpy())
    held, kin = CalibrationRows(traits, source, without), kin[rows].renumbered(order)
    if (smaller := head.only(kept)) is None or old.truncation:
        smaller = smaller or fit_head(old.only(kept), kin, model.settings)
        scores = smaller.held_scores(held)
    else:
        scores, stale = _losing(model.calibration.rows[staying], before, head, number)
        if stale.any():
            scores = scores.updated(stale, smaller.held_scores(held[stale.numpy(force=True)]))
    left_out = (*model.notes.left_out_classes, *model.classes[~kept].tolist())
    model, units = model.with_notes(left_out_classes=left_out), model.calibration.units[staying]
    return _changed(model, smaller, kin, held, scores, units, model.classes[kept])


def _ready(model: Model) -> tuple[Model, DensityHead, Kin, CalibrationRows]:
    """The model and its parts. If its kin was never looked for, it is calibrated anew with it."""
    head, kin = parts_of(model)
    held = model.held
    assert held is not None
    if kin is model.kin:
        return model, head, kin, held
    if isinstance(held.source, Rows):
        groups = held.traits.groups.numpy()
        held, scores, units = on_holdout(head, kin, held.source, held.classes, groups)
    else:
        units = units_of(kin[held.source], model.calibration.units.pooled.numpy())
        held = CalibrationRows.of_training(kin, held.source)
        scores = head.held_scores(held)
    calibration = replace(model.calibration, rows=scores, units=units)
    return replace(model, calibration=calibration, kin=kin, held=held), head, kin, held


def _changed(
    model: Model,
    head: DensityHead,
    kin: Kin,
    held: CalibrationRows,
    scores: RowScores,
    units: Units,
    labels: np.ndarray,
) -> Model:
    """The scores are worked out here, from the rows' evidence and totals."""
    if isinstance(head, FusedHead) and held.holdout is None:
        head, scores = head.regated(scores, units, kin.holding(held.traits))
    else:
        scores = head.rescored(scores)
    grouped = kin.shoots or bool(units.groups.any())
    calibration = replace(
        model.calibration, rows=scores, units=units, labels=labels, grouped=grouped
    )
    return replace(model, head=head, calibration=calibration, kin=kin, held=held).checked()


def _check_addition(
    model: Model, kin: Kin, held: CalibrationRows, groups: Any, holdout: Any, holdout_groups: Any
) -> None:
    if (holdout is None) != model.leaves_one_out:
        raise CautiousError(
            "the model was calibrated on a holdout, so the new class needs holdout rows "
            "too; give them with --holdout (holdout=)."
            if holdout is None
            else "the model was calibrated by leave-one-out, which takes no holdout; add "
            "the class without one, then calibrate on a holdout of all classes."
        )
    if holdout is None and holdout_groups is not None:
        raise CautiousError("there are holdout_groups and no holdout; give both or neither.")
    if (groups is None and kin.rows.groups.any()) or (
        holdout is not None and holdout_groups is None and held.traits.groups.any()
    ):
        raise CautiousError(
            "the model's rows come in groups, so the new class must name its own; give them with "
            '--groups (groups= and holdout_groups=), with "" for a row that is in none.'
        )


def _with_label(labels: np.ndarray, label: Any) -> tuple[np.ndarray, int]:
    """The sorted labels with a new one, and its place."""
    new = as_labels([label], 1)
    if class_numbers(labels, new)[0] >= 0:
        raise CautiousError(f"the model already has a class {label!r}; remove it first.")
    if (new.dtype.kind in "OU") != (labels.dtype.kind in "OU"):
        raise CautiousError(
            f"the label {label!r} is not of the same kind as the model's, such as "
            f"{labels.tolist()[0]!r}; give a label of that kind."
        )
    labels = np.sort(np.concatenate([labels, new]))
    return labels, int(np.searchsorted(labels, new[0]))


def _of_one_class(model: Model, x: Any, groups: Any) -> Labelled:
    x = model.schema.check(x)
    return Labelled.of(x, np.zeros(len(x), dtype=int), groups).without_blanks(model.schema.kind)


def widened(space: Space, data: Labelled) -> Space:
    """With the new rows' lengths among the usual ones."""
    if space.lengths is None:
        return space
    shortest, longest = usual_lengths(take(data.x, spread_out(len(data), 4096), CPU))
    return replace(space, lengths=(min(shortest, space.lengths[0]), max(longest, space.lengths[1])))


def _inserted(
    old: LeaveOut, old_to_new: LeaveOut, new_to_old: LeaveOut, new: LeaveOut, at: int
) -> LeaveOut:
    """For the old queries and then the new, with the new rows in front of old row `at`."""
    pairs = sparse.block_array(
        [
            [old.pairs[:, :at], old_to_new.pairs, old.pairs[:, at:]],
            [new_to_old.pairs[:, :at], new.pairs, new_to_old.pairs[:, at:]],
        ],
        format="csr",
    )
    return LeaveOut(
        np.concatenate([old.classes, new.classes]),
        np.concatenate([old.groups, new.groups]),
        np.insert(old.row_groups, at, new.row_groups),
        pairs,
    )


def _gaining(old: RowScores, held: CalibrationRows, head: DensityHead, number: int) -> RowScores:
    """All but the scores. `held` and `head` already have the new class `number`."""
    new, totals = head.one_class(held, number)
    return old.replace(
        classes=held.traits.classes.to(old.classes.device),
        best=torch.where(new > old.top, number, old.best + (old.best >= number)),
        top=old.top.maximum(new),
        second=old.second.maximum(old.top.minimum(new)),
        totals=head.added(old.totals, totals),
    )


def _losing(
    old: RowScores, held: CalibrationRows, head: DensityHead, number: int
) -> tuple[RowScores, Tensor]:
    """All but the scores, and (n,) bool: the rows to which the class `number` mattered so much that
    they must be scored again. `held` and `head` still have it.
    """
    gone, totals = head.one_class(held, number)
    totals, stale = head.subtracted(old.totals, totals)
    rows = old.replace(
        classes=old.classes - (old.classes > number).long(),
        best=old.best - (old.best > number).long(),
        totals=totals,
    )
    return rows, stale | (gone >= old.second - _SLACK)
