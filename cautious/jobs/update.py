"""Improving a saved model with a journal's labels, or with labelled data."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cautious._base.errors import CautiousError, listing, warn
from cautious._base.files import changing
from cautious._base.labels import about_twins, twins
from cautious.evaluation.outlook import Outlook, outlook
from cautious.features.feature_set import inputs_of
from cautious.jobs import division
from cautious.jobs.division import Recipe
from cautious.jobs.policy import load_model
from cautious.jobs.reading import Reader
from cautious.model import changes, file
from cautious.model.changes import Tally
from cautious.model.corpus import Given
from cautious.model.model import Model
from cautious.sources.provenance import drawn_at_random
from cautious.use.database import is_journal
from cautious.use.journal import Journal

_LATEST_AUDITS = 1000  # So many stand for the inputs as they are now.


@dataclass(frozen=True)
class Result:
    model: Model
    tally: Tally
    before: Outlook
    after: Outlook


def update(
    path: Path,
    data: Path,
    output: Path | None,
    reader: Reader,
    random_sample: bool = False,
    recipe: Recipe | None = None,
    strangers: bool = False,
    overwrite: bool = False,
) -> Result:
    """Without an `output`, the model is replaced, and only if it changes.

    With `strangers`, all of the data is of no class, whatever its labels.
    """
    recipe = recipe or Recipe()
    file.check_output(output or path, overwrite)
    with changing(output or path):
        old = load_model(path, reader.choice.device)
        if not is_journal(data):
            new, tally = _from_data(old, data, reader, random_sample, recipe, strangers)
        elif random_sample or strangers or recipe != Recipe() or reader.label:
            raise CautiousError(
                "a journal knows its labels, and which inputs were drawn at random; drop "
                "--random-sample, --strangers, --groups, --by and --label."
            )
        else:
            new, tally = _from_journal(old, data)
        if tally.changed or output:
            file.save(new, output or path, overwrite)
    before = outlook(old)
    return Result(new, tally, before, outlook(new) if tally.changed else before)


def _from_journal(model: Model, folder: Path) -> tuple[Model, Tally]:
    with closing(Journal(folder)) as journal:
        holding, withdrawn, foreign = journal.labels(model.schema.backbone)
    if foreign:
        warn(f"{foreign:,} labelled inputs went through another backbone, and cannot be used.")
    corpus, usable = model.learned[0], ~holding.superseded
    named = np.array([label for label in holding.labels if label is not None], dtype=str)
    if found := twins(corpus.names, named):  # One slip should not hold up all other labels.
        slipped = np.array([label in found for label in holding.labels])
        slips, usable = listing(np.array(holding.paths)[slipped]), usable & ~slipped
        warn(f"{about_twins(found)}, so {slips} must be labelled again to be used.")
    x, labels, sampled, paths, sites = (np.asarray(column)[usable] for column in holding[:5])
    if corpus.groups.any() and len(labels):
        sampled = np.zeros(len(labels), dtype=bool)
        warn(
            "the model's rows come in groups and a journal has none, so its inputs only train. The "
            "promise needs them to share no group with the rows that set the thresholds."
        )
    given = Given(
        x, labels, np.full(len(labels), ""), paths, sites if len(model.calibration.sites) else None
    )
    earlier = (np.array(column)[holding.superseded] for column in (holding.labels, holding.paths))
    gone = Given(
        None, [*withdrawn.labels, *next(earlier)], None, [*withdrawn.paths, *next(earlier)]
    )
    later = sampled[::-1].cumsum()[::-1] <= _LATEST_AUDITS
    return changes.update(model, given, sampled, gone, later)


def _from_data(
    model: Model, data: Path, reader: Reader, random_sample: bool, recipe: Recipe, strangers: bool
) -> tuple[Model, Tally]:
    reader.follow(model)
    (found,) = reader.find((data, None))
    found = found.select(division.fitting_rows(inputs_of(found)))
    reader.announce(found, hint=False)
    rows = reader.readable(found)
    if strangers and random_sample:
        raise CautiousError("strangers alone are no random sample of the inputs; drop one option.")
    arguments = division.arguments(rows, recipe, recipe := recipe.following(model), strangers)
    drawn = drawn_at_random(rows.source)
    model, tally = changes.update(model, arguments, random_sample if drawn is None else drawn)
    caveat = model.notes.caveat or (division.caveat(rows.source) if random_sample else None)
    names = rows.source.class_names | model.notes.class_names
    return model.with_notes(caveat=caveat, class_names=names, site_column=recipe.by), tally
