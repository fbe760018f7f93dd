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
from cautious.jobs.policy import load_model
from cautious.jobs.reading import Reader
from cautious.model import changes, file
from cautious.model.changes import Tally
from cautious.model.corpus import Given
from cautious.model.model import Model
from cautious.use.journal import Journal, is_journal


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
    groups: str | None = None,
    overwrite: bool = False,
) -> Result:
    """Without an `output`, the model is replaced, and only if it changes."""
    file.check_output(output or path, overwrite)
    with changing(output or path):
        old = load_model(path, reader.choice.device)
        if not is_journal(data):
            new, tally = _from_data(old, data, reader, random_sample, groups)
        elif random_sample or groups or reader.label:
            raise CautiousError(
                "a journal knows its labels, and which inputs were drawn at random; drop "
                "--random-sample, --groups and --label."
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
    (x, labels, audited, _), paths, corpus = holding, np.array(holding.paths), model.learned[0]
    if found := twins(corpus.names, labels):  # One slip should not hold up all other labels.
        slips = np.isin(labels, list(found))
        warn(f"{about_twins(found)}, so {listing(paths[slips])} must be labelled again to be used.")
        x, labels, audited, paths = (column[~slips] for column in (x, labels, audited, paths))
    if corpus.groups.any() and len(labels):
        audited = np.zeros(len(labels), dtype=bool)
        warn(
            "the model's rows come in groups and a journal has none, so its inputs only train. The "
            "promise needs them to share no group with the rows that set the thresholds."
        )
    gone = Given(withdrawn.features, withdrawn.labels, None, withdrawn.paths)
    return changes.update(model, Given(x, labels, np.full(len(labels), ""), paths), audited, gone)


def _from_data(
    model: Model, data: Path, reader: Reader, random_sample: bool, groups: str | None
) -> tuple[Model, Tally]:
    reader.follow(model)
    (found,) = reader.find((data, None))
    found = found.select(division.fitting_rows(inputs_of(found)))
    reader.announce(found, hint=False)
    rows = reader.readable(found)
    given = division.arguments if groups else division.holdout_arguments
    arguments = given(rows, groups or model.notes.group_column)
    model, tally = changes.update(model, arguments, random_sample)
    caveat = model.notes.caveat or (division.caveat(rows.source) if random_sample else None)
    names = rows.source.class_names | model.notes.class_names
    return model.with_notes(caveat=caveat, class_names=names), tally
