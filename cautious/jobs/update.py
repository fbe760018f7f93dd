"""Improving a saved model with a journal's labels, or with labelled data."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from cautious._base.errors import CautiousError, warn
from cautious._base.files import changing
from cautious.features.feature_set import inputs_of
from cautious.jobs import division
from cautious.jobs.policy import load_model
from cautious.jobs.reading import Reader
from cautious.model import file
from cautious.model import update as updating
from cautious.model.model import Model
from cautious.model.outlook import Outlook, outlook
from cautious.model.update import Tally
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
    x, labels, audited, paths = holding
    return updating.update(model, x, labels, None, audited, paths, withdrawn[:2])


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
    model, tally = updating.update(model, *arguments, random_sample, rows.source.files())
    caveat = model.notes.caveat or (division.caveat(rows.source) if random_sample else None)
    names = rows.source.class_names | model.notes.class_names
    return model.with_notes(caveat=caveat, class_names=names), tally
