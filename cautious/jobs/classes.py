"""Adding a class to a saved model, or removing one."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from cautious._base.errors import CautiousError, listing
from cautious._base.files import changing
from cautious.features.feature_set import inputs_of, with_inputs
from cautious.jobs import division
from cautious.jobs.division import Recipe
from cautious.jobs.policy import load_model
from cautious.jobs.reading import Found, Reader
from cautious.model import changes, file
from cautious.model.model import Model
from cautious.sources.source import LABEL, SPLIT, SPLIT_NAMES, SUBFOLDERS


def add_class(
    path: Path,
    name: str,
    data: Path,
    reader: Reader,
    *,
    output: Path | None = None,
    holdout: Path | None = None,
    alpha: float | None = None,
    groups: str | None = None,
    by: str | None = None,
    overwrite: bool = False,
) -> tuple[Model, int]:
    """The saved model, and how many rows it learned the class from.

    The rows are grouped as the model's were, and their splits mean what they do in `calibrate`.
    """
    file.check_output(output or path, overwrite)
    with changing(output or path):
        model = load_model(path, reader.choice.device)
        model, count = _with_class(model, name, data, reader, holdout, alpha, Recipe(groups, by=by))
        file.save(model, output or path, overwrite)
    return model, count


def _with_class(
    model: Model,
    name: str,
    data: Path,
    reader: Reader,
    holdout: Path | None,
    alpha: float | None,
    asked: Recipe,
) -> tuple[Model, int]:
    reader.follow(model)
    recipe = replace(asked.following(model), leave_one_out=model.leaves_one_out)
    groups = recipe.groups
    found, *held = reader.find(*((place, None) for place in (data, holdout) if place))
    has_test = division.has_test(inputs_of(found := _of_class(found, name, groups)))
    rows = reader.readable(found.select(division.fitting_rows(inputs_of(found))))
    aside = None
    if held:
        more = _of_class(held[0], name, groups)
        aside = reader.readable(more.select(division.holdout_rows(inputs_of(more))))
    needed = replace(recipe, by=asked.by)
    parts = division.divide(rows, aside, needed, model.settings, has_test)
    given = division.arguments(parts.train, needed, recipe)
    holdout_rows = (
        None if parts.holdout is None else division.arguments(parts.holdout, Recipe(), recipe)
    )
    model = changes.add_class(model, _typed(name, model.classes), given, holdout_rows, alpha)
    model = model.with_notes(
        class_names=rows.source.class_names | model.notes.class_names,
        caveat=model.notes.caveat or parts.caveat,
        group_column=model.notes.group_column or groups,
    )
    return model, len(given.x)


def remove_class(
    path: Path, name: str, output: Path | None = None, device: str = "auto", overwrite: bool = False
) -> Model:
    file.check_output(output or path, overwrite)
    with changing(output or path):
        model = changes.remove_class(load_model(path, device), name)
        file.save(model, output or path, overwrite)
    return model


def _of_class(found: Found, label: str, groups: str | None) -> Found:
    """The inputs labelled `label`; or all, in a folder of that name or of one class."""
    source = inputs_of(found)
    labels = source.column(LABEL).astype(str)
    own_folder = Path(source.folder or source.root).name == label
    if (labels == label).any():
        found = found.select(labels == label)
    elif len(others := np.unique(labels)) > 1 and not own_folder:
        raise CautiousError(
            f"the data holds several classes ({listing(filter(None, others), 3)}) and none is "
            f"{label!r}; correct the label, or put the new class's images in a folder of that name."
        )
    source = inputs_of(found)
    columns = source.columns | {LABEL: np.full(len(source), label)}
    if own_folder and not (labels == label).any():  # What was read as labels is the level below.
        is_split = all(name.lower() in SPLIT_NAMES for name in np.unique(labels))
        columns[SPLIT if is_split else SUBFOLDERS] = labels
    if groups == SUBFOLDERS:  # As in a fit, an image outside any subfolder is in no group.
        columns.setdefault(SUBFOLDERS, np.full(len(source), ""))
    return with_inputs(found, replace(source, columns=columns))


def _typed(name: str, classes: np.ndarray) -> int | str:
    """A number, if the model's labels are numbers."""
    with suppress(ValueError):
        return int(name) if classes.dtype.kind in "iuf" else name
    return name
