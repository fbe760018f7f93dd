"""A table of image paths, with labels, splits and groups in other columns."""

import csv
import io
import os
import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from unicodedata import normalize

from cautious._base.errors import CautiousError, cause, listing
from cautious._base.text import read_text
from cautious.sources.provenance import by_person
from cautious.sources.source import (
    LABEL,
    SPLIT,
    Source,
    column_key,
    note_case_twins,
    split_named,
    texts,
)

SUFFIXES = (".csv", ".tsv", ".txt")
_PATHS = ("path", "filepath", "imagepath", "filename", "file", "image", "imageid", "paths")
_LABELS = ("label", "labels", "class", "classname", "category", "target")
_SEPARATORS = ",;\t|"
_TITLE_LINES = 30


@dataclass(frozen=True)
class Table:
    """Cells stay text, so `007` and `NA` are labels like any other."""

    lines: list[int]
    columns: dict[str, list[str]]  # By `column_key`.


def read_table(path: Path, key_columns: Collection[str]) -> Table:
    """The table under the first header that has one of `key_columns`. Empty rows are skipped."""
    text = io.StringIO(read_text(path), newline=None)
    try:
        above, separator = _find_header(path, list(islice(text, _TITLE_LINES)), key_columns)
        text.seek(0)
        lines = islice(text, above, None)
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        titles = [cell.strip() for cell in next(reader)]
        header = [column_key(title) for title in titles]
        rows = {}
        line = above + reader.line_num + 1
        for row in reader:
            row = [cell.strip() for cell in row]
            if any(row) and row != titles:  # Joined tables repeat their header.
                rows[line] = row
            line = above + reader.line_num + 1
    except csv.Error as error:
        raise CautiousError(f"{path} is not a table ({cause(error)}); check its quotes.") from None
    for line, row in rows.items():
        if any(row[len(header) :]):
            raise CautiousError(
                f"{path}, line {line}, has {len(row)} cells under {len(header)} headers; put "
                f"quotes around cells that hold a {separator!r}."
            )
    if repeated := {key for key in header if key and header.count(key) > 1}:
        raise CautiousError(
            f"{path} has two columns named {listing(sorted(repeated))}; rename one."
        )
    columns = {
        key: [row[place] if place < len(row) else "" for row in rows.values()]
        for place, key in enumerate(header)
        if key
    }
    return Table(list(rows), columns)


def read_image_table(path: Path, label: str | None = None) -> Source:
    """Paths are relative to the table's folder. `label` names the label column."""
    table = read_table(path, _PATHS)
    columns = table.columns
    cells = columns.pop(next(key for key in _PATHS if key in columns))
    for line, cell in zip(table.lines, cells, strict=True):
        if not cell or "\n" in cell or "\0" in cell:
            raise CautiousError(f"{path}, line {line}, has no usable path; mend or delete the row.")
    found = [key for key in ([column_key(label)] if label else _LABELS) if key in columns]
    if (label and not found) or (len(found) > 1 and LABEL not in found):
        raise CautiousError(
            f"{path} has the columns {listing(columns)}; name the one with the labels with --label."
        )
    if found:
        columns[LABEL] = columns.pop(found[0])
        for line, cell in zip(table.lines, columns[LABEL], strict=True):
            if "\n" in cell:
                raise CautiousError(
                    f"{path}, line {line}, has a label of several lines; check its quotes."
                )
    # Spaces and accents that look the same are the same.
    columns = {
        key: [" ".join(normalize("NFC", cell).split()) for cell in values]
        for key, values in columns.items()
    }
    note_case_twins(columns.get(LABEL, []), "labels")
    if SPLIT in columns:
        columns[SPLIT] = [split_named(cell) for cell in columns[SPLIT]]
    names = [cell.replace("\\", "/") for cell in cells]
    root = os.path.dirname(path)
    source = Source.of(root, names, [os.path.join(root, name) for name in names], **columns)
    if found and by_person(source) is not None:  # It quotes labels that look like formulas.
        source.columns[LABEL] = texts([re.sub("^'(?=[=+@-])", "", cell) for cell in columns[LABEL]])
    return replace(source, label_name=found[0] if found else "")


def _find_header(path: Path, lines: list[str], key_columns: Collection[str]) -> tuple[int, str]:
    """How many lines stand above the header, and the separator."""
    for fewest in (2, 1):  # A lone "Image" may be a title, so headers of several cells go first.
        for above, line in enumerate(lines):
            for separator in _SEPARATORS:
                cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
                keys = set(map(column_key, cells)) - {""}
                if len(keys) >= fewest and not keys.isdisjoint(key_columns):
                    return above, separator
    raise CautiousError(
        f"{path} has no header with a column named {listing(key_columns, 4)}; add a first row "
        "that names the columns."
    )
