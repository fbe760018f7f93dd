"""What labelling a folder reads, and the table that it writes."""

import os
from pathlib import Path

import numpy as np
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from cautious._base.arrays import spread_out
from cautious._base.errors import CautiousError, warn
from cautious._base.files import check_replaceable
from cautious.features import store
from cautious.features.feature_set import FeatureSet, inputs_of
from cautious.jobs import table_file
from cautious.jobs.reading import Found, Reader
from cautious.model.model import Model
from cautious.sources.provenance import MODEL, PERSON
from cautious.use.database import is_journal
from cautious.use.journal import Journal
from cautious.use.labelling import Folder, Known, Plan

COLUMNS = ("path", "label", "source", "random")


def journal_of(output: Path, overwrite: bool) -> Path:
    """Where the work on this table is kept. Only a table that came from there is replaced."""
    if output.suffix.lower() != ".csv":
        raise CautiousError(f"{output} is to be a table; end its name in .csv.")
    folder = output.with_suffix(".journal")
    check_replaceable(output, "unfinished labels", lambda _: is_journal(folder), overwrite)
    return folder


def read(
    found: Found, journal: Journal, reader: Reader, start: Model | None, rate: float
) -> tuple[FeatureSet, Folder]:
    """Images go through a store in the journal's folder, so that the work can resume."""
    if not (job := journal.state("label")) and journal.read("SELECT 1 FROM inputs LIMIT 1"):
        raise CautiousError(f"{journal.folder} is a server's journal; choose another -o.")
    if isinstance(found, FeatureSet):
        rows = np.asarray(found.features[spread_out(len(found), 64)])
        origin = xxh3_64_hexdigest(rows.tobytes())
    else:
        origin = found.origin or ""
    if job.get("origin", origin) != origin:
        raise CautiousError(
            f"{journal.folder} holds the labels of other data; give that, or choose another -o."
        )
    journal.keep("label", {"origin": origin})
    if inputs_of(found).labelled().any():
        warn("the data's own labels or folders are not used; every photo is labelled anew.")
    if not isinstance(found, FeatureSet):
        place = journal.folder / "features"
        if store.is_finished(place) and start is None and not reader.choice.name:
            reader.match(store.open_store(place).backbone)
        elif start is None or start.schema.backbone is None:
            reader.choice = store.following(place, reader.choice)
        reader.advise(found)
        store.write_store(place, found, reader.encoder, overwrite=True)
        found = store.open_store(place)
    data = reader.readable(found)
    if len(set(data.source.names)) < len(data):
        raise CautiousError("some inputs have the same path; list each once.")
    if data.backbone and data.backbone.patches:
        raise CautiousError("label does not judge patches; give images, or features without them.")
    if start is not None:
        start.schema.check(data.features)
    draws = [xxh3_64_intdigest(ascii((journal.name, name)).encode()) for name in data.source.names]
    order, files = np.argsort(np.array(draws, dtype=np.uint64)), data.source.files()
    paths = np.array(files or data.source.names, dtype=object)
    return data, Folder(data.features, paths, order, rate, reader.choice.device, start)


def write(output: Path, data: FeatureSet, plan: Plan, known: Known) -> None:
    """Paths start from the table's folder, as every table's do."""
    source, sample = data.source, set(plan.sample.tolist())
    paths = list(source.names)
    if source.folder:
        relative = (os.path.relpath(file, output.resolve().parent) for file in source.files() or ())
        paths = [path if path[0].isalnum() or path[0] == "." else f"./{path}" for path in relative]
    with table_file.writer(output, COLUMNS) as line:
        for row, path in enumerate(paths):
            label, by = (known[row], PERSON) if row in known else (plan.guesses[row], MODEL)
            line(
                dict(
                    zip(
                        COLUMNS,
                        (path, "" if label is None else label, by, row in sample),
                        strict=True,
                    )
                )
            )
