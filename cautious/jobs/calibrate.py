"""From labelled data to a saved model, or from a saved model and a holdout to a new one."""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from cautious._base.errors import CautiousError, listing
from cautious._base.files import changing
from cautious.estimators.base import SetClassifier
from cautious.estimators.classifier import CautiousClassifier
from cautious.estimators.wrapper import ConformalClassifier
from cautious.evaluation.metrics import Figures, evaluation
from cautious.evaluation.outlook import Outlook, outlook
from cautious.features.feature_set import FeatureSet, inputs_of
from cautious.heads.probe import LinearProbe
from cautious.jobs import division
from cautious.jobs.division import Division, Recipe
from cautious.jobs.policy import PolicyChanges, load_model
from cautious.jobs.reading import Reader
from cautious.model import changes, file, wrapped
from cautious.model.model import Model
from cautious.model.settings import Policy, Settings, check_unchanged
from cautious.sources.levels import level_of


@dataclass(frozen=True)
class Request:
    settings: dict[str, Any]  # Those that were given, by the estimators' names.
    recipe: Recipe
    changes: PolicyChanges
    probe: bool = False  # A gated `LinearProbe` in place of the KDE's scores.


def calibrate(
    data: Path,
    output: Path,
    holdout: Path | None,
    request: Request,
    reader: Reader,
    overwrite: bool = False,
) -> tuple[Model, Outlook, Figures | None]:
    """Saves the model. Returns it, what to expect of it, and its figures on any test fraction."""
    file.check_output(output, overwrite)
    recipe, test, held = request.recipe, None, None
    if recipe.leave_one_out and (request.probe or holdout or recipe.holdout_fraction is not None):
        raise CautiousError(
            "--leave-one-out sets no rows aside, while --probe, --holdout and --holdout-fraction "
            "need some; drop one or the other."
        )
    if file.is_model(data):
        with changing(output):
            model = load_model(data, reader.choice.device, request.changes)
            model, held = _recalibrated(model, holdout, request, reader)
            file.save(model, output, overwrite)
    else:
        settings = _settings(request, reader.choice.device)
        parts = _read(data, holdout, recipe, settings, reader)
        policy = request.changes.applied(Policy(), np.unique(parts.train.source.labels()))
        model, test = fit(settings, policy, parts, recipe.groups), parts.test
        with changing(output) if output.exists() else nullcontext():
            file.save(model, output, overwrite)
    figures = None
    if test is not None:
        figures = evaluation(model, test.features, test.labels, include_seen=True).figures
    return model, outlook(model, held), figures


def fit(settings: Settings, policy: Policy, parts: Division, groups: str | None) -> Model:
    """A KDE, or for a wrapper's settings a `LinearProbe`."""
    held = None if parts.holdout is None else division.holdout_arguments(parts.holdout, groups)
    make = partial(wrapped.fit, LinearProbe()) if settings.wraps else changes.fit
    model = make(settings, policy, division.arguments(parts.train, groups), held)
    return annotated(model, parts, groups)


def annotated(model: Model, parts: Division, groups: str | None) -> Model:
    """With what its data says about itself."""
    source = parts.train.source
    return model.with_notes(
        class_names=source.class_names,
        caveat=parts.caveat or model.notes.caveat,
        group_column=groups,
        label_level=level_of(source),
    )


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
    fitting = division.fitting_rows(source)
    reader.announce(found.select(fitting), hint=recipe.groups is None)
    rows = reader.readable(found.select(fitting))
    if isinstance(found, FeatureSet):
        reader.match(rows.backbone)
    aside = reader.readable(held[0]) if held else None
    return division.divide(rows, aside, recipe, settings, division.has_test(source))


def _recalibrated(
    model: Model, holdout: Path | None, request: Request, reader: Reader
) -> tuple[Model, Any]:
    """The new model, and for a wrapped classifier the features that set its thresholds."""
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
    groups, held = (
        recipe.groups or model.notes.group_column,
        reader.read(holdout, division.holdout_rows),
    )
    held = division.share_of(held, recipe.holdout_fraction, groups, settings)
    given = (division.arguments if recipe.groups else division.holdout_arguments)(held, groups)
    model = (wrapped if settings.wraps else changes).calibrate(model, settings, given)
    caveat, column = division.caveat(held.source), model.notes.group_column or groups
    model = model.with_notes(caveat=caveat or model.notes.caveat, group_column=column)
    return model, held.features if settings.wraps else None
