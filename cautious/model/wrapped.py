"""Making a model around a classifier or its outputs, on rows that it has not learned from."""

from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from functools import partial
from pickle import PicklingError
from typing import Any, cast

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import check_is_fitted

from cautious._base.devices import CPU
from cautious._base.errors import CautiousError, listing, warn
from cautious._base.inputs import as_columns, as_matrix, as_rows, check_width, numbers_in, read_rows
from cautious._base.labels import class_numbers, known_numbers
from cautious.density.data_kind import decide_kind
from cautious.features.spec import check_untrained
from cautious.heads.contrast import ContrastHead
from cautious.heads.head import Head
from cautious.heads.precomputed import PrecomputedHead
from cautious.heads.probe import LinearProbe
from cautious.heads.wrapped import Classifier, Named, WrappedHead, probabilities_of
from cautious.kin.findings import describe
from cautious.kin.holdouts import making_room, unrelated
from cautious.kin.kin import Kin
from cautious.kin.splits import set_aside
from cautious.model.blueprint import Blueprint, Notes
from cautious.model.build import calibrated, density_of, head_of
from cautious.model.columns import check_columns_fit, column_labels
from cautious.model.corpus import Corpus, Given, check_sites
from cautious.model.explain import Paths
from cautious.model.model import Model
from cautious.model.patches import check_possible
from cautious.model.schema import Schema
from cautious.model.settings import Policy, Settings, check_unchanged
from cautious.model.training import Trainer
from cautious.model.vetting import announced, unless_clusters


def fit(
    estimator: BaseEstimator,
    settings: Settings,
    policy: Policy,
    given: Given,
    holdout: Given | None = None,
    fit_params: Mapping[str, Any] | None = None,
) -> Model:
    """As `ConformalClassifier.fit`."""
    if settings.cv and holdout is not None:
        raise CautiousError("cv takes the place of a holdout; drop one or the other.")
    plan, rows = _read(estimator, settings, policy, given)
    trainer = Trainer(estimator, plan.schema.kind, fit_params or {}, len(rows.stack))
    frozen = isinstance(estimator, FrozenEstimator)

    def make(plan: Blueprint) -> Model:
        queries = kin = _kin(plan, rows, rows.names)
        plan, fitting = plan.with_notes(kin=describe(kin)), rows.trains
        if holdout is not None:
            held, queries = _read_holdout(plan, estimator, kin, rows.names, holdout)
            fitting = fitting if frozen else making_room(kin, queries)
            check_sites(rows.sites, holdout)
            held, queries = _unrelated(kin[fitting], queries, held, rows.names)
            corpus = rows[fitting] + held
        elif settings.cv:
            corpus = rows.marked(calibrates=True, pooled=True)
        elif (aside := set_aside(kin, settings.holdout_fraction)).any():
            corpus = rows.marked(trains=~aside, calibrates=aside, pooled=aside)
            fitting, queries = ~aside, kin[aside]
        else:
            raise CautiousError(
                "no class has more than one sample, group or set of copies, so none can be held "
                "out; add rows."
            )
        check_untrained(corpus[corpus.calibrates].x)
        fitted = trainer.fitted(rows[fitting])
        known_numbers(labels := np.array(fitted.classes_), rows.names)
        if len(absent := labels[(order := class_numbers(rows.names, labels)) < 0]):
            raise CautiousError(f"there are no training rows of {listing(absent)}; add some.")
        kin, queries = kin[fitting].renumbered(order), queries.renumbered(order)
        head, kin = _head(plan, _own(fitted) if frozen else fitted, rows[fitting], kin)
        score = settings.cv and partial(trainer.out_of_fold, head, rows, queries, settings.cv)
        return _calibrated(plan, head, labels, corpus, kin, queries, score)

    return announced(unless_clusters(make, plan), rows)


def around_fitted(estimator: Classifier, settings: Settings, policy: Policy, given: Given) -> Model:
    """For an estimator that has not seen these rows. A gate's density is made from them."""
    check_untrained(given.x)
    plan, rows = _read(estimator, replace(settings, cv=None), policy, given, strangers=True)
    try:
        if isinstance(estimator, BaseEstimator) and hasattr(estimator, "fit"):
            check_is_fitted(estimator)
    except NotFittedError:
        raise NotFittedError("the estimator is not fitted; call fit, not calibrate.") from None
    if not hasattr(estimator := _own(estimator), "classes_"):
        width = probabilities_of(estimator, read_rows(rows.x, slice(0, 2))).shape[1]
        estimator = Named(estimator, column_labels(settings.classes, None, rows.names, width))
    labels = np.array(estimator.classes_)
    known = (rows := rows.sampled_for(labels)).classes(labels) >= 0
    rows = rows.marked(trains=known & settings.gate, calibrates=True, pooled=True)

    def make(plan: Blueprint) -> Model:
        plan = plan.with_notes(kin=describe(queries := _kin(plan, rows[known], labels)))
        head, kin = _head(plan, estimator, rows[known], queries)
        return _calibrated(plan, head, labels, rows, kin if settings.gate else None, queries)

    return announced(unless_clusters(make, plan), rows)


def around_outputs(settings: Settings, policy: Policy, given: Given) -> Model:
    """Only named groups are kin here: the outputs of different inputs are often equal."""
    check_untrained(given.x)
    schema = Schema.of(settings.estimator, x := as_columns(given.x))
    rows = Corpus.of(given._replace(x=schema.check(x)), strangers=True).as_holdout()
    head = PrecomputedHead.fit(rows.x, settings.rule, settings.outputs)
    labels = column_labels(settings.classes, getattr(x, "columns", None), rows.names, head.width)
    known = (rows := rows.sampled_for(labels))[rows.classes(labels) >= 0]
    queries = Kin.of_equal_rows(None, known.classes(labels), known.groups, settings.kin)
    plan = Blueprint(replace(settings, cv=None), policy, schema, Notes())
    return _calibrated(plan, head, labels, rows, None, queries).checked()


def calibrate(model: Model, settings: Settings, holdout: Given) -> Model:
    """As `ConformalClassifier.calibrate`, keeping the model's estimator."""
    head, kin = cast(WrappedHead, model.head), model.kin
    check_sites(model.calibration.sites, holdout)
    if head.wrapped is None:
        return around_outputs(settings, model.policy, holdout)
    if kin is None or model.leaves_one_out:  # Nothing but the estimator was fitted.
        return around_fitted(head.estimator, settings, model.policy, holdout)
    check_unchanged(model.settings, settings)
    _check(head.estimator, settings)
    plan = replace(model, settings=replace(settings, cv=None)).with_notes(caveat=None)
    held, queries = _read_holdout(plan, head.wrapped, kin, model.classes, holdout)
    held, queries = _unrelated(kin, queries, held, model.classes)
    head = replace(head, rule=settings.rule)
    rows = held if model.corpus is None else model.corpus.without_calibration() + held
    return announced(_calibrated(plan, head, model.classes, rows, kin, queries), rows, kin)


def _check(estimator: object, settings: Settings) -> None:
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
    estimator: object, settings: Settings, policy: Policy, given: Given, strangers: bool = False
) -> tuple[Blueprint, Corpus]:
    """The kind of data is decided here, once, for the kin, a gate and a `LinearProbe` alike."""
    _check(estimator, settings)
    schema = Schema.of(settings.estimator, x := given.x, numeric=settings.gate)
    if schema.grid:
        check_possible(settings)
    schema.check(x)
    if given.paths is not None and not settings.gate:
        warn("paths are for explain, which needs gate=True, so they are not kept.")
    rows = Corpus.of(given._replace(x=as_rows(x)), strangers)
    if (matrix := as_matrix(x) if settings.gate else numbers_in(x)) is not None:
        normalize = estimator.normalize if isinstance(estimator, LinearProbe) else "auto"
        schema = replace(
            schema,
            kind=decide_kind(matrix, np.unique(rows.codes, return_inverse=True)[1], normalize),
        )
    notes = Notes(Paths.of(given.paths if settings.gate else None))
    rows = rows.without_blanks(schema.kind if settings.gate else None)
    return Blueprint(settings, policy, schema, notes), rows


def _read_holdout(
    plan: Blueprint, estimator: object, kin: Kin, labels: np.ndarray, holdout: Given
) -> tuple[Corpus, Kin]:
    """The kin is among those of its rows that are no strangers."""
    held = Corpus.holdout(plan, holdout, labels, kin.rows.groups)
    known = held[held.classes(labels) >= 0]
    compared, ours = known.x, plan.settings.gate or isinstance(estimator, LinearProbe)
    if kin.space is not None:
        check_width(plan.schema.estimator, as_matrix(compared), len(kin.space.centre))
        if not ours and numbers_in(compared) is None:  # The estimator may take missing values.
            compared = np.nan_to_num(as_matrix(compared), posinf=0, neginf=0)
    return held, kin.among(compared, known.classes(labels), known.groups)


def _unrelated(kin: Kin, queries: Kin, held: Corpus, labels: np.ndarray) -> tuple[Corpus, Kin]:
    kept = (strangers := held.classes(labels) < 0).copy()
    kept[~strangers] = unrelated(kin, queries)
    return held[kept], queries[kept[~strangers]]


def _kin(plan: Blueprint, rows: Corpus, labels: np.ndarray) -> Kin:
    sought = rows.sought(plan.settings.kin, kind := plan.schema.kind)
    return Kin.find(rows.x, rows.classes(labels), rows.groups, sought, kind)


def _own(estimator: Classifier) -> Classifier:
    """A copy, which a later refit of the user's estimator cannot change behind the thresholds."""
    with suppress(TypeError, RuntimeError, PicklingError):  # Such as a session with a server.
        return deepcopy(estimator)
    return estimator


def _head(plan: Blueprint, fitted: Classifier, train: Corpus, kin: Kin) -> tuple[WrappedHead, Kin]:
    """With a density of `train` if the settings ask for a gate, and then `kin` among its rows."""
    if not plan.settings.gate:
        return WrappedHead(fitted, plan.settings.rule), kin
    labels, order = np.asarray(fitted.classes_), np.argsort(kin.rows.classes, kind="stable")
    if len(absent := labels[np.bincount(kin.rows.classes, minlength=len(labels)) == 0]):
        raise CautiousError(f"the gate needs rows of every class; add some of {listing(absent)}.")
    density, kin = density_of(plan, train[order], kin.rows.classes[order], kin[order])
    floor = cast(ContrastHead, head_of(plan, train, density, kin)).log_floor
    return WrappedHead(fitted, plan.settings.rule, density, floor), kin


def _calibrated(
    plan: Blueprint,
    head: Head,
    labels: np.ndarray,
    corpus: Corpus,
    kin: Kin | None,
    queries: Kin,
    score: Any = None,
) -> Model:
    """As `calibrated`, with the rows as they were given, and a check of unnamed columns."""
    score = score or partial(
        head.held_scores, x=corpus[corpus.calibrates & (corpus.classes(labels) >= 0)].x
    )
    model = calibrated(plan, head, labels, corpus, kin, queries, lambda held: score(held).to(CPU))
    if not hasattr(head.wrapped, "classes_"):
        rows = model.calibration.rows
        named = plan.settings.classes is not None or bool(
            head.wrapped is None and plan.schema.columns
        )
        check_columns_fit(labels, rows.classes.numpy(), rows.best.numpy(), named)
    return model
