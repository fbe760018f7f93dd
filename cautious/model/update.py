"""A model that has learned from more rows, of the classes that it has or of new ones.

People label the hard cases, and thresholds from those would be wrong for all others. So new rows
only train, unless they are a random sample of the inputs.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from xxhash import xxh3_64

from cautious._base.arrays import by_class
from cautious._base.errors import CautiousError
from cautious._base.inputs import count_rows, row_hashes
from cautious._base.labels import as_labels, class_numbers, known_numbers, labels_like
from cautious._base.progress import blocks
from cautious.conformal.calibration import Calibration
from cautious.conformal.levels import by_label
from cautious.density.rows import Decoded, Rows, Space
from cautious.features.spec import check_untrained
from cautious.heads.density_fit import density_around
from cautious.kin.findings import describe
from cautious.kin.kin import Kin
from cautious.kin.seen import occur_in
from cautious.model.changes import widened
from cautious.model.explain import Paths
from cautious.model.kde import fit_head, on_holdout, on_training_rows, parts_of
from cautious.model.model import Model
from cautious.model.schema import Labelled
from cautious.model.settings import KdeSettings
from cautious.model.units import announce_shoots


@dataclass(frozen=True)
class Tally:
    trained: int = 0
    calibrated: int = 0
    known: int = 0  # Rows that the model had already.
    withdrawn: int = 0

    @property
    def changed(self) -> bool:
        return bool(self.trained or self.calibrated or self.withdrawn)


@dataclass(frozen=True)
class _Part:
    """Some of a model's rows. Each field is (n,)."""

    rows: Rows
    labels: np.ndarray
    groups: np.ndarray
    ids: np.ndarray
    calibrates: np.ndarray
    pooled: np.ndarray

    def __getitem__(self, index: np.ndarray) -> "_Part":
        return _Part(*(value[index] for value in vars(self).values()))

    def __add__(self, other: "_Part") -> "_Part":
        _, *pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return _Part(Rows.concat([self.rows, other.rows]), *map(np.concatenate, pairs))

    def among(self, other: "_Part", embeddings: bool) -> np.ndarray:
        """(n,) bool: the rows that `other` has too, under the same label."""
        found, names = np.zeros(len(self.labels), dtype=bool), np.unique(other.labels)
        ours = by_class(class_numbers(names, self.labels) + 1, len(names) + 1)[1:]
        for index, theirs in zip(
            ours, by_class(np.searchsorted(names, other.labels)), strict=False
        ):
            known = other.rows[theirs] if len(index) else other.rows
            for block in blocks(len(index), 8192):
                equal = occur_in(self.rows[index[block]], known, embeddings)
                found[index[block]] = equal.numpy(force=True)
        return found


def update(
    model: Model,
    x: Any,
    y: Any,
    groups: Any = None,
    random_sample: Any = False,
    paths: Any = None,
    withdrawn: tuple[Any, Any] | None = None,
) -> tuple[Model, Tally]:
    """As `CautiousClassifier.update`. `withdrawn` are rows with labels that no longer hold."""
    head, kin = parts_of(model)
    old, space = head.density, head.density.space
    training, holdout = _parts(model, kin)
    first, new, known, notes = (
        int(old.ids.max()) + 1,
        training[np.empty(0, dtype=int)],
        0,
        model.notes,
    )
    if count_rows(x):
        data = _read(model, x, y, groups)
        sampled = np.asarray(random_sample, dtype=bool)
        if sampled.shape not in ((), (count_rows(x),)):
            raise CautiousError("give random_sample as one true or false, or as one for each row.")
        if sampled.any():
            check_untrained(x)
        space, sampled = widened(space, data), np.broadcast_to(sampled, count_rows(x))[data.ids]
        new = _part(space, data, first, sampled)
        notes = replace(notes, paths=notes.paths.extended(first, Paths.of(paths, count_rows(x))))
    gone = 0
    if withdrawn is not None and count_rows(withdrawn[0]):
        wrong = _part(space, _read(model, *withdrawn), 0, False)
        wrong = wrong[~wrong.among(new, space.normalize)]
        gone = len(training.labels) + len(holdout.labels)
        training, holdout = (
            part[~part.among(wrong, space.normalize)] for part in (training, holdout)
        )
        gone -= len(training.labels) + len(holdout.labels)
    if kin.by_chance and len(new.labels):  # Equal rows are new here, so only a whole batch repeats.
        digest = xxh3_64(row_hashes(data.x[:]).tobytes() + repr(new.labels.tolist()).encode())
        seen = np.full(len(new.labels), digest.hexdigest() in notes.updates)
        notes = replace(notes, updates=(*notes.updates, digest.hexdigest()))
    else:
        seen = new.among(training, space.normalize) | new.among(holdout, space.normalize)
    new, known = new[~seen], int(seen.sum())
    # Beside a holdout a random sample joins it, as far as its classes have rows to learn from.
    aside = new.calibrates & (not model.leaves_one_out)
    aside &= np.isin(new.labels, np.concatenate([training.labels, new.labels[~aside]]))
    new = replace(new, calibrates=new.calibrates & (aside | model.leaves_one_out))
    tally = Tally(int((~aside).sum()), int(new.calibrates.sum()), known, gone)
    if not tally.changed:
        return model, tally
    model = replace(model, notes=notes)
    return _rebuilt(model, kin, space, training + new[~aside], holdout + new[aside]), tally


def _read(model: Model, x: Any, y: Any, groups: Any = None) -> Labelled:
    x = model.schema.check(x)
    labels = labels_like(model.classes, as_labels(y, len(x)))
    return Labelled.of(x, labels, groups).without_blanks(model.schema.kind)


def _part(space: Space, data: Labelled, first: int, sampled: Any) -> _Part:
    sampled = np.broadcast_to(sampled, len(data))
    return _Part(space.encode(data.x), data.labels, data.groups, first + data.ids, sampled, sampled)


def _parts(model: Model, kin: Kin) -> tuple[_Part, _Part]:
    """The training rows, and the holdout, which may be empty."""
    density, held, pooled = model.density, model.held, model.calibration.units.pooled.numpy()
    assert held is not None
    flags = np.zeros((2, len(density.rows)), dtype=bool)
    if isinstance(held.source, np.ndarray):
        flags[0, held.source], flags[1, held.source] = True, pooled
    labels = model.classes[density.classes]
    training = _Part(density.rows, labels, kin.rows.groups, density.ids.numpy(), *flags)
    if held.holdout is None:
        return training, training[np.empty(0, dtype=int)]
    labels, groups = model.classes[held.classes], held.traits.groups.numpy()
    return training, _Part(held.holdout, labels, groups, 0 * groups, pooled, pooled)


def _rebuilt(model: Model, kin: Kin, space: Space, training: _Part, holdout: _Part) -> Model:
    """A fit on rows that are encoded already, of which the same ones calibrate as before."""
    settings, policy = model.settings, model.policy
    assert isinstance(settings, KdeSettings)
    labels, classes = np.unique(training.labels, return_inverse=True)
    order = np.argsort(classes, kind="stable")
    training, classes = training[order], classes[order]
    if kin.by_chance:
        found = replace(
            Kin.of_equal_rows(None, classes, training.groups, settings.kin), space=space
        )
    else:
        looked_for = replace(settings.kin, shoots=kin.shoots or settings.shoots)
        x = Decoded(space, training.rows)
        found = Kin.of_encoded(x, space, training.rows, classes, training.groups, looked_for)
        announce_shoots(found)
        found = replace(found, settings=settings.kin)
    ids = torch.from_numpy(training.ids)
    density = density_around(
        space, training.rows, ids, found, *settings.density, settings.random_state
    )
    if model.leaves_one_out:
        positions = np.flatnonzero(training.calibrates)
        pooled = training.pooled[positions]
        head, held, scores, units = on_training_rows(
            density, found, settings, positions, pooled, pooled
        )
    else:
        head, holdout = fit_head(density, found, settings), holdout[np.isin(holdout.labels, labels)]
        numbers = known_numbers(labels, holdout.labels)
        held, scores, units = on_holdout(head, found, holdout.rows, numbers, holdout.groups)
    if isinstance(policy.alpha, dict):  # A new class gets the loosest level that any has.
        loosest = by_label(
            max(policy.alpha.values()), labels[class_numbers(model.classes, labels) < 0]
        )
        policy = replace(policy, alpha=policy.alpha | loosest)
    calibration = Calibration.of(scores, units, labels, settings.random_state, found.shoots)
    left_out = tuple(name for name in model.notes.left_out_classes if name not in labels.tolist())
    model = replace(model, head=head, calibration=calibration, policy=policy, kin=found, held=held)
    return model.with_notes(kin=describe(found), left_out_classes=left_out).checked()
