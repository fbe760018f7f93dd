"""Making a model around a scikit-learn classifier, on rows that are no kin of its training rows."""

from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from pickle import PicklingError
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import check_is_fitted

from cautious._base.devices import CPU, scoring_device
from cautious._base.errors import CautiousError, listing, warn
from cautious._base.inputs import as_matrix, as_rows, check_width, count_rows, numbers_in, read_rows
from cautious._base.labels import class_numbers, known_numbers
from cautious.conformal.calibration import Calibration, RowScores
from cautious.density.data_kind import DataKind, decide_kind
from cautious.density.leave_out import LeaveOut
from cautious.features.spec import check_untrained
from cautious.heads.calibration_rows import CalibrationRows, measure_floor
from cautious.heads.density_fit import fit_density
from cautious.heads.probe import LinearProbe
from cautious.heads.wrapped import Classifier, Named, WrappedHead, probabilities_of
from cautious.kin.findings import describe
from cautious.kin.kin import Kin
from cautious.kin.links import leave_out
from cautious.kin.splits import set_aside
from cautious.model.columns import check_columns_fit, column_labels
from cautious.model.explain import Paths
from cautious.model.kde import completed
from cautious.model.model import Model, Notes
from cautious.model.schema import Labelled, Schema
from cautious.model.settings import Policy, WrapperSettings, check_unchanged
from cautious.model.training import Trainer, out_of_fold
from cautious.model.units import announce_shoots, units_of, warn_of_missing_groups

_NOTABLE_SHARE = 0.2  # Independent rows have some kin too, so fewer go without a word.


def fit(
    estimator: BaseEstimator,
    settings: WrapperSettings,
    policy: Policy,
    x: Any,
    y: Any,
    groups: Any = None,
    holdout: tuple[Any, ...] | None = None,
    paths: Any = None,
    fit_params: Mapping[str, Any] | None = None,
) -> Model:
    """As `ConformalClassifier.fit`."""
    if settings.cv and holdout is not None:
        raise CautiousError("cv takes the place of a holdout; drop one or the other.")
    schema, data, notes = _read(estimator, settings, x, y, groups, paths)
    labels, classes = np.unique(data.labels, return_inverse=True)
    kin = Kin.find(data.x, classes, data.groups, settings.kin, schema.kind)
    announce_shoots(kin)
    notes = replace(notes, kin=describe(kin))
    trainer = Trainer(estimator, schema.kind, fit_params or {}, count_rows(as_rows(x)))
    if settings.cv:
        check_untrained(x)
        held, queries, fitting = data, kin, np.ones(len(data), dtype=bool)
    elif holdout is None:
        aside = set_aside(kin, settings.holdout_fraction)
        if not aside.any():
            raise CautiousError(
                "no class has more than one sample, group or set of copies, so none can be held "
                "out; add rows."
            )
        held, queries, fitting = data.where(aside), kin[aside], ~aside
        check_untrained(held.x)
    else:
        held, queries = _read_holdout(estimator, schema, kin, labels, *holdout)
        fitting = np.ones(len(data), dtype=bool)
        if not isinstance(estimator, FrozenEstimator):
            fitting = _making_room(kin, queries)
        held, queries = _unrelated(held, queries, kin[fitting])
    data, kin = data.where(fitting), kin[fitting]
    fitted = trainer.fitted(data)
    head = WrappedHead(
        _own(fitted) if isinstance(fitted, FrozenEstimator) else fitted, settings.rule
    )
    order = _order_of(head.estimator, labels)
    head, kin = _gated(head, data, kin.renumbered(order), schema.kind, settings)
    queries, rows, scores = queries.renumbered(order), None, None
    if settings.cv:
        rows = _own_rows(kin, queries) if settings.gate else None
        scores = out_of_fold(head, trainer, data, queries, settings.cv, rows)
    return _calibrated(head, held, queries, policy, settings, schema, kin, notes, rows, scores)


def around_fitted(
    estimator: Classifier,
    settings: WrapperSettings,
    policy: Policy,
    x: Any,
    y: Any,
    groups: Any = None,
    paths: Any = None,
) -> Model:
    """For an estimator that has not seen these rows. A gate's density is made from them."""
    check_untrained(x)
    settings = replace(settings, cv=None)
    schema, data, notes = _read(estimator, settings, x, y, groups, paths)
    try:
        if isinstance(estimator, BaseEstimator) and hasattr(estimator, "fit"):
            check_is_fitted(estimator)
    except NotFittedError:
        raise NotFittedError("the estimator is not fitted; call fit, not calibrate.") from None
    estimator, unnamed = _own(estimator), not hasattr(estimator, "classes_")
    if unnamed:
        width = probabilities_of(estimator, read_rows(data.x, slice(0, 2))).shape[1]
        estimator = Named(estimator, column_labels(settings.classes, None, data.labels, width))
    head = WrappedHead(estimator, settings.rule)
    classes = known_numbers(np.asarray(head.estimator.classes_), data.labels)
    queries = Kin.find(data.x, classes, data.groups, settings.kin, schema.kind)
    head, kin = _gated(head, data, queries, schema.kind, settings)
    held = None
    if settings.gate:
        announce_shoots(kin)
        held = _own_rows(kin, queries)
    notes = replace(notes, kin=describe(queries))
    return _calibrated(
        head, data, queries, policy, settings, schema, kin if settings.gate else None, notes, held
    )


def calibrate(model: Model, settings: WrapperSettings, x: Any, y: Any, groups: Any = None) -> Model:
    """As `ConformalClassifier.calibrate`, keeping the model's estimator."""
    head, kin, settings = model.head, model.kin, replace(settings, cv=None)
    assert isinstance(head, WrappedHead)
    if kin is None or model.leaves_one_out:  # Nothing but the estimator was fitted.
        return around_fitted(head.estimator, settings, model.policy, x, y, groups)
    check_unchanged(model.settings, settings)
    _check(head.estimator, settings)
    kin = kin if head.density is None else completed(kin, head.density)
    held, queries = _unrelated(
        *_read_holdout(head.estimator, model.schema, kin, model.classes, x, y, groups), kin
    )
    head, notes = replace(head, rule=settings.rule), replace(model.notes, caveat=None)
    return _calibrated(head, held, queries, model.policy, settings, model.schema, kin, notes)


def _check(estimator: object, settings: WrapperSettings) -> None:
    if not hasattr(estimator, "predict_proba"):
        raise CautiousError(
            f"{type(estimator).__name__} has no predict_proba; wrap it in scikit-learn's "
            'CalibratedClassifierCV, or pass its scores with estimator="precomputed".'
        )
    if settings.gate and settings.conformity != "lac":
        raise CautiousError('gate=True needs conformity="lac"; change that, or drop the gate.')
    names_own = isinstance(estimator, BaseEstimator) or hasattr(estimator, "classes_")
    idle_classes = settings.classes is not None and names_own and not isinstance(estimator, Named)
    if idle_classes or settings.outputs != "auto":
        raise CautiousError(
            'classes and outputs describe "precomputed" columns; drop them, since an estimator '
            "names its own."
        )


def _read(
    estimator: object, settings: WrapperSettings, x: Any, y: Any, groups: Any, paths: Any
) -> tuple[Schema, Labelled, Notes]:
    """The kind of data is decided here, once, for the kin, a gate and a `LinearProbe` alike."""
    _check(estimator, settings)
    schema = Schema.of("ConformalClassifier", x, numeric=settings.gate)
    schema.check(x)
    data = Labelled.of(as_rows(x), y, groups)
    if paths is not None and not settings.gate:
        warn("paths are for explain, which needs gate=True, so they are not kept.")
    notes = Notes(Paths.of(paths if settings.gate else None, len(data)))
    if (matrix := as_matrix(x) if settings.gate else numbers_in(x)) is None:
        return schema, data, notes
    normalize = estimator.normalize if isinstance(estimator, LinearProbe) else "auto"
    kind = decide_kind(matrix, np.unique(data.labels, return_inverse=True)[1], normalize)
    schema = replace(schema, kind=kind)
    return schema, data.without_blanks(kind) if settings.gate else data, notes


def _read_holdout(
    estimator: object,
    schema: Schema,
    kin: Kin,
    labels: np.ndarray,
    x: Any,
    y: Any,
    groups: Any = None,
) -> tuple[Labelled, Kin]:
    check_untrained(x)
    schema.check(x)
    if kin.space is not None:
        check_width(schema.estimator, as_matrix(x), len(kin.space.centre))
    held = Labelled.of(as_rows(x), y, groups)
    held = held if schema.width is None else held.without_blanks(schema.kind)
    warn_of_missing_groups(kin, held.groups)
    compared, ours = held.x, schema.width is not None or isinstance(estimator, LinearProbe)
    if kin.space is not None and not ours and numbers_in(compared) is None:
        # Whether values may be missing is for the estimator to say.
        compared = np.nan_to_num(as_matrix(compared), posinf=0, neginf=0)
    return held, kin.among(compared, known_numbers(labels, held.labels), held.groups)


def _known(kin: Kin, queries: Kin) -> LeaveOut:
    """The training rows that give each holdout row away. Outside shoots, a mere look-alike does
    not: dropping those would strip an independent holdout of its most typical rows.
    """
    return leave_out(
        kin, queries if kin.shoots else replace(queries, kin_limits=queries.copy_limits)
    )


def _making_room(kin: Kin, queries: Kin) -> np.ndarray:
    """(n,) bool: the training rows to keep. If most of the holdout has kin among them, half of it
    keeps its place, and the training rows give way to that half.
    """
    without, keep = _known(kin, queries), np.ones(len(kin), dtype=bool)
    if without.any().mean() <= 0.5:
        return keep
    without = without[set_aside(queries, 0.5)]
    keep[without.pairs.indices] = False
    keep[(without.row_groups != 0) & np.isin(without.row_groups, without.groups)] = False
    # A class that would lose all of its rows keeps them, and loses its holdout in their place.
    keep |= (np.bincount(kin.rows.classes, keep) == 0)[kin.rows.classes]
    if not keep.all():
        warn(
            f"most of the holdout shares groups or near-copies with the training rows, so "
            f"{(~keep).sum():,} of those were left out; fit without a holdout to lose no rows."
        )
    return keep


def _unrelated(held: Labelled, queries: Kin, kin: Kin) -> tuple[Labelled, Kin]:
    """The holdout without the training rows' kin, which would flatter the estimator."""
    related = _known(kin, queries).any()
    problem = (
        f"{related.sum():,} of the holdout's {len(held):,} rows share a group with the estimator's "
        "training rows or are near-copies of them"
    )
    if related.all():
        raise CautiousError(f"{problem}; give other rows, or let fit make the split.")
    if related.mean() >= _NOTABLE_SHARE:
        warn(f"{problem}, and were left out.")
    return held.where(~related), queries[~related]


def _own(estimator: Classifier) -> Classifier:
    """A copy, which a later refit of the user's estimator cannot change behind the thresholds."""
    with suppress(TypeError, RuntimeError, PicklingError):  # Such as a session with a server.
        return deepcopy(estimator)
    return estimator


def _order_of(estimator: Classifier, labels: np.ndarray) -> np.ndarray:
    """For each of the estimator's classes, its place among the training rows' `labels`."""
    theirs = np.asarray(estimator.classes_)
    known_numbers(theirs, labels)
    if len(absent := theirs[class_numbers(labels, theirs) < 0]):
        raise CautiousError(f"there are no training rows of {listing(absent)}; add some.")
    return class_numbers(labels, theirs)


def _gated(
    head: WrappedHead, data: Labelled, kin: Kin, kind: DataKind | None, settings: WrapperSettings
) -> tuple[WrappedHead, Kin]:
    """With a density of `data` if the settings ask for one, and then `kin` in its order."""
    if not settings.gate or kind is None:
        return head, kin
    labels, seed = np.asarray(head.estimator.classes_), settings.random_state
    if len(absent := labels[np.bincount(kin.rows.classes, minlength=len(labels)) == 0]):
        raise CautiousError(f"the gate needs rows of every class; add some of {listing(absent)}.")
    device = scoring_device(settings.device)
    density, kin = fit_density(
        as_matrix(data.x), kin.rows.classes, kind, kin, device=device, seed=seed
    )
    floor = measure_floor(density, kin, seed)
    return replace(head, density=density.renamed(data.ids), log_floor=floor), kin


def _own_rows(kin: Kin, queries: Kin) -> CalibrationRows:
    """A gate's own rows, in the order of `queries`. `kin` has them in the density's."""
    places = np.argsort(queries.rows.classes, kind="stable").argsort()
    return CalibrationRows.of_training(kin, places)


def _calibrated(
    head: WrappedHead,
    data: Labelled,
    queries: Kin,
    policy: Policy,
    settings: WrapperSettings,
    schema: Schema,
    kin: Kin | None,
    notes: Notes,
    held: CalibrationRows | None = None,
    scores: RowScores | None = None,
) -> Model:
    """`queries` is the kin among the calibration rows `data`, and `kin` the training rows'."""
    if head.density is not None and held is None:
        rows = head.density.space.encode(as_matrix(data.x))
        held = CalibrationRows(queries.rows.traits, rows, None)
    labels = np.array(head.estimator.classes_)
    scores = scores or head.honest_scores(data.x, queries.rows.classes, held).to(CPU)
    if isinstance(head.estimator, Named):
        named = settings.classes is not None
        check_columns_fit(labels, scores.classes.numpy(), scores.best.numpy(), named)
    calibration = Calibration.of(
        scores, units_of(queries), labels, settings.random_state, queries.shoots
    )
    model = Model(head, calibration, policy, settings, schema, kin, held, notes)
    if len(stuck := labels[(model.thresholds() <= 0).numpy()]) and head.density is not None:
        warn(
            f"the estimator gives probability 0 to so many rows of {listing(stuck)} that "
            "these are in every set, and none is empty. Raise alpha, or use a smoother "
            "estimator; novel rows are still marked unknown."
        )
    return model
