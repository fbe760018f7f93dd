"""From labelled data to a saved model, or from a saved model and a holdout to a new one."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from cautious._base.errors import CautiousError, listing
from cautious._base.files import changing
from cautious.conformal.ranks import rows_needed
from cautious.estimators.base import SetClassifier
from cautious.estimators.classifier import CautiousClassifier
from cautious.estimators.wrapper import ConformalClassifier
from cautious.evaluation.metrics import Figures, evaluation
from cautious.evaluation.outlook import Outlook, outlook
from cautious.features.feature_set import FeatureSet, inputs_of, with_inputs
from cautious.heads.probe import LinearProbe
from cautious.jobs import division
from cautious.jobs.division import Division, Recipe
from cautious.jobs.new_site import left_out_in_turn
from cautious.jobs.policy import PolicyChanges, load_model
from cautious.jobs.reading import Reader
from cautious.model import changes, file, wrapped
from cautious.model.corpus import Given
from cautious.model.model import Model
from cautious.model.patches import check_possible, obstacle
from cautious.model.settings import Policy, Settings, check_unchanged
from cautious.sources.levels import level_of
from cautious.sources.provenance import drawn_at_random
from cautious.sources.source import LABEL, Source

_FALSE_ALARMS = 0.05
_MOST_UNASKED = 10_000  # Images whose patches are held by default, which is 4.4 GB.
_GOOD = "good"  # The class of images that have no label, where patches are asked for.


@dataclass(frozen=True)
class Request:
    settings: dict[str, Any]  # Those that were given, by the estimators' names.
    recipe: Recipe
    changes: PolicyChanges
    probe: bool = False  # A gated `LinearProbe` in place of the KDE's scores.


@dataclass(frozen=True)
class Result:
    model: Model
    outlook: Outlook
    figures: Figures | None  # On a test fraction.
    left_out: dict[str, Figures] | None  # What each site got from a model without it.


def calibrate(
    data: Path,
    output: Path,
    holdout: Path | None,
    request: Request,
    reader: Reader,
    overwrite: bool = False,
) -> Result:
    """Saves the model."""
    file.check_output(output, overwrite)
    recipe, test, held = request.recipe, None, Given(None)
    if recipe.leave_one_out and (request.probe or holdout or recipe.holdout_fraction is not None):
        raise CautiousError(
            "--leave-one-out sets no rows aside, while --probe, --holdout and --holdout-fraction "
            "need some; drop one or the other."
        )
    if file.is_model(data):
        with changing(output):
            model = load_model(data, reader.choice.device, request.changes)
            rows = _read_holdout(model, holdout, request, reader)
            make: Callable[[Division], Model] = partial(_recalibrated, model, request)
            model = make(parts := Division(rows, None, None))
            held = (
                division.arguments(rows, recipe, recipe.following(model))
                if model.settings.wraps
                else held
            )
            file.save(model, output, overwrite)
    else:
        settings = _settings(request, reader.choice.device)
        parts = _read(data, holdout, recipe, settings, reader)
        named = parts.train.source.select(parts.train.source.labelled())
        policy = request.changes.applied(Policy(), np.unique(named.labels()))
        make = partial(fit, settings, policy, recipe=recipe)
        model, test = _with_usual_alarms(make(parts), request.changes), parts.test
        with changing(output) if output.exists() else nullcontext():
            file.save(model, output, overwrite)
    figures = None
    if test is not None:
        by = division.sites_of(test.source, None, model)
        figures = evaluation(model, test.features, test.labels, include_seen=True, by=by).figures
    left_out = left_out_in_turn(make, parts, recipe.by) if recipe.by else None
    return Result(model, outlook(model, held.x, held.sites), figures, left_out)


def fit(settings: Settings, policy: Policy, parts: Division, recipe: Recipe) -> Model:
    """A KDE, or for a wrapper's settings a `LinearProbe`."""
    held = None if parts.holdout is None else division.arguments(parts.holdout, Recipe(), recipe)
    drawn = drawn_at_random(parts.train.source)
    make = (
        partial(wrapped.fit, LinearProbe())
        if settings.wraps
        else partial(changes.fit, sampled=drawn)
    )
    model = make(settings, policy, division.arguments(parts.train, recipe), held)
    return annotated(model, parts, recipe)


def annotated(model: Model, parts: Division, recipe: Recipe) -> Model:
    """With what its data says about itself."""
    source = parts.train.source
    return model.with_notes(
        class_names=source.class_names,
        caveat=parts.caveat or model.notes.caveat,
        group_column=recipe.groups,
        site_column=recipe.by,
        label_level=level_of(source),
        label_column=source.label_name or None,
    )


def _with_usual_alarms(model: Model, asked: PolicyChanges) -> Model:
    """One class gets its own default α, if it has the rows for that."""
    if len(model.classes) > 1 or asked.alpha or asked.class_alpha or asked.novelty_level:
        return model
    enough = model.calibration.fewest_units(model.strata()) >= rows_needed(_FALSE_ALARMS)
    return replace(model, policy=replace(model.policy, alpha=_FALSE_ALARMS)) if enough else model


def _settings(request: Request, device: str) -> Settings:
    if not request.probe:
        return Settings(**request.settings, device=device)
    _check_known(ConformalClassifier, request.settings, "--probe")
    given: dict[str, Any] = {"conformity": "lac"} | request.settings
    return Settings(**given, wraps=True, gate=True, device=device)


def _check_known(kind: type[SetClassifier], given: dict[str, Any], what: str) -> None:
    if foreign := given.keys() - kind._get_param_names():
        raise CautiousError(f"{what} takes no {listing(sorted(foreign))}; drop one or the other.")


def _read(
    data: Path, holdout: Path | None, recipe: Recipe, settings: Settings, reader: Reader
) -> Division:
    more = [] if holdout is None else [(holdout, division.holdout_rows)]
    found, *held = reader.find((data, None), *more)
    source = inputs_of(found)
    spec = found.backbone if isinstance(found, FeatureSet) else reader.choice
    if spec and spec.patches and not (source.labelled().any() or source.obstacle):
        source = replace(source, columns=source.columns | {LABEL: np.full(len(source), _GOOD)})
        found = with_inputs(found, source)
    fitting = division.fitting_rows(source)
    names = np.unique(source.column(LABEL)[fitting & source.labelled()])
    if reader.choice.patches:
        check_possible(settings, len(names))
    elif reader.choice.patches is None and len(names) == 1 and not obstacle(settings):
        # A holdout's finished features cannot follow.
        images = all(isinstance(one, Source) for one in (found, *held))
        if images and fitting.sum() <= _MOST_UNASKED:
            reader.choice = replace(reader.choice, patches="auto")
    reader.announce(found.select(fitting), hint=not (recipe.groups or recipe.by))
    division.column(source, recipe.by, None, "sites")  # Before the long wait for features.
    for one in map(inputs_of, (found, *held)):
        if one.doubt or not one.labelled().any():
            one.labels()  # It says what is wrong.
    rows = reader.readable(found.select(fitting))
    if isinstance(found, FeatureSet):
        reader.match(rows.backbone)
    aside = reader.readable(held[0]) if held else None
    return division.divide(rows, aside, recipe, settings, division.has_test(source))


def _read_holdout(
    model: Model, holdout: Path | None, request: Request, reader: Reader
) -> FeatureSet:
    """For a saved model."""
    recipe = request.recipe
    if holdout is None:
        raise CautiousError("to recalibrate a saved model, give labelled data with --holdout.")
    if request.probe or recipe.test_fraction is not None:
        raise CautiousError(
            "--probe and --test-fraction cannot change in a saved model; calibrate from the "
            "training data instead."
        )
    kind = ConformalClassifier if model.settings.wraps else CautiousClassifier
    _check_known(kind, request.settings, "this model")
    settings = replace(model.settings, **request.settings)
    check_unchanged(model.settings, settings)
    reader.follow(model)
    held = reader.read(holdout, division.holdout_rows)
    return division.share_of(held, recipe.holdout_fraction, recipe.following(model), settings)


def _recalibrated(model: Model, request: Request, parts: Division) -> Model:
    """On the `parts`' first."""
    settings, recipe = replace(model.settings, **request.settings), request.recipe.following(model)
    given = division.arguments(parts.train, request.recipe, recipe)
    model = (wrapped if settings.wraps else changes).calibrate(model, settings, given)
    return model.with_notes(
        caveat=parts.caveat or model.notes.caveat,
        group_column=model.notes.group_column or recipe.groups,
        site_column=recipe.by,
    )
