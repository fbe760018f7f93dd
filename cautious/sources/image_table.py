"""What a table's columns are: the images, their labels and splits, and any others."""

import json
import os
import re
import shlex
from collections import Counter
from dataclasses import replace
from pathlib import Path
from unicodedata import normalize

from cautious._base.errors import CautiousError, cause, listing
from cautious._base.text import read_text
from cautious.sources.folder import NO_LABEL, file_names, is_image_name, split_in
from cautious.sources.masks import masks_among
from cautious.sources.matching import Files
from cautious.sources.provenance import by_person
from cautious.sources.source import (
    LABEL,
    SPLIT,
    SPLIT_NAMES,
    UNLISTED,
    Layout,
    Source,
    column_key,
    note_case_twins,
    objects,
    split_named,
    texts,
)
from cautious.sources.table import Table, read_table

JSON_SUFFIXES = (".json", ".jsonl")
_PATHS = ("path", "filepath", "imagepath", "filename", "file", "image", "imageid", "paths")
_IDS = ("filepaths", "filenames", "imagename", "img", "imgid", "id")
_LABELS = ("label", "labels", "class", "classname", "category", "target", "choice")
_BITS = frozenset(["0", "1", "0.0", "1.0"])
_SAMPLE = 20


def read_image_table(path: Path, layout: Layout) -> Source:
    """Paths start from the table's folder. Images that are not there are looked for below it."""
    source, root = listed_in(path, layout.label), os.fspath(layout.image_folder or path.parent)
    root = "" if root == "." else root
    if not os.path.isdir(root or "."):
        raise CautiousError(f"there is no folder at {root}; check --image-folder.")
    names, notes = source.names.tolist(), source.notes
    sample = names[:: 1 + len(names) // _SAMPLE]
    if not any(os.path.exists(os.path.join(root, name)) for name in sample):
        present = [name for name in file_names(root or ".", quiet=True) if is_image_name(name)]
        masks = masks_among(Path(root), present, layout.masks)[0]
        files = Files([name for name in present if name not in masks])
        found = matches(source, files, split_in(path.name))
        names = [own or name for own, name in zip(found, names, strict=True)]
        if folders := sorted({os.path.join(root, os.path.dirname(own)) for own in found if own}):
            notes += (f"Its images were found in {listing(folders, 3)}.",)
    start = os.path.join(root, "")
    locations = [name if name[0] == "/" or ":" in name else start + name for name in names]
    return replace(
        source, root=root, names=objects(names), locations=objects(locations), notes=notes
    )


def matches(source: Source, files: Files, split: str) -> list[str | None]:
    """The file of each of a table's rows. `split` is for rows that name none."""
    rows = zip(source.names.tolist(), source.column(SPLIT).tolist(), strict=True)
    return [files.named(name, own or split) for name, own in rows]


def listed_in(path: Path, label: str | None) -> Source:
    """The table's rows, with the cells that name the images as their `names`."""
    is_json = path.suffix.lower() in JSON_SUFFIXES
    table = _read_json(path) if is_json else read_table(path, _PATHS + _IDS)
    columns = table.columns
    cells = columns.pop(key := _image_column(path, columns))
    if not all(cells) or re.search("[\n\0]", "".join(cells)):
        at = next(at for at, cell in enumerate(cells) if not cell or re.search("[\n\0]", cell))
        raise CautiousError(
            f"{path}, line {table.lines[at]}, has no usable path; mend or delete the row."
        )
    name, tag = _label_column(path, columns, label)
    if name and "\n" in "".join(columns[name]):
        line = next(at for at, cell in zip(table.lines, columns[name], strict=True) if "\n" in cell)
        raise CautiousError(f"{path}, line {line}, has a label of several lines; check its quotes.")
    columns = {own: _tidied(values) for own, values in columns.items()}
    labels = columns.pop(name) if name else _from_one_hot(columns, table.titles)
    if split := _split_column(path, columns):
        meanings = {cell: split_named(cell) for cell in set(columns[split])}
        columns[SPLIT] = list(map(meanings.__getitem__, columns[split]))
    source = Source.of("", [cell.replace("\\", "/") for cell in cells], (), **columns)
    if labels is not None and by_person(source) is not None:  # It quotes what looks like a formula.
        labels = [re.sub("^'(?=[=+@-])", "", cell) for cell in labels]
    taken = {"images": key, "labels": name, "splits": split}
    said = [f"the {what} from the column {own!r}" for what, own in taken.items() if own]
    said += ["the labels from its columns of 0 and 1"] * (not name and labels is not None)
    source = replace(source, locations=None, notes=(f"In {path.name}, it takes {listing(said)}.",))
    if labels is None:
        return replace(source, obstacle=_no_label_column(path, source))
    note_case_twins(labels, "labels")
    if name:
        return source.with_labels(texts(labels), name, tag)
    if len(example := max(set(labels), key=lambda cell: (cell.count("|"), cell)).split("|")) > 1:
        obstacle = (
            f"{path} has several labels for an image, such as {listing(example)}, and a model "
            f"gives one. Make one model for each, as with --label {shlex.quote(example[0])}."
        )
        return replace(source, obstacle=obstacle)
    unlisted = {UNLISTED: texts(["" if cell else "yes" for cell in labels])} if "" in labels else {}
    return replace(source, columns=source.columns | {LABEL: texts(labels)} | unlisted)


def _tidied(cells: list[str]) -> list[str]:
    """Spaces and accents that look the same are the same."""
    tidy = {cell: " ".join(normalize("NFC", cell).split()) for cell in set(cells)}
    return list(map(tidy.__getitem__, cells))


def _image_column(path: Path, columns: dict[str, list[str]]) -> str:
    """One that holds images' names goes before one that only has the header for it."""
    named = [key for key in _PATHS + _IDS if key in columns]
    holding = [key for key, cells in columns.items() if any(map(is_image_name, cells[:_SAMPLE]))]
    if not (found := [key for key in named if key in holding] or holding or named):
        raise CautiousError(f"{path} has no column of image files; name that column path.")
    return found[0]


def _label_column(path: Path, columns: dict[str, list[str]], label: str | None) -> tuple[str, str]:
    """Its key or "", and any tag after an equals sign."""
    if label is not None:
        name, _, tag = (label, "", "") if column_key(label) in columns else label.partition("=")
        found = [key for key in [column_key(name)] if key in columns]
    else:
        found, tag = [key for key in _LABELS if key in columns], ""
        filled = [key for key, cells in columns.items() if any(cells)]
        if len(filled) == 1 and filled[0] in ("1", "2"):  # A list without a header.
            found = filled
    if (label and not found) or (len(found) > 1 and LABEL not in found):
        raise CautiousError(
            f"{path} has the columns {listing(columns)}; name the one with the labels with --label."
        )
    return found[0] if found else "", tag


def _from_one_hot(columns: dict[str, list[str]], titles: dict[str, str]) -> list[str] | None:
    """If there is a column of 0 and 1 for each class. Beside others, each row must have one 1."""
    filled = {key: cells for key, cells in columns.items() if key != SPLIT and any(cells)}
    binary = [key for key, cells in filled.items() if _BITS.issuperset(cells)]
    if len(binary) < 2 or not titles:
        return None
    names = ["" if key in NO_LABEL else titles[key] for key in binary]
    rows = zip(*(filled[key] for key in binary), strict=True)
    chosen = [
        [name for name, cell in zip(names, row, strict=True) if cell[0] == "1"] for row in rows
    ]
    if len(binary) < len(filled) and any(len(own) != 1 for own in chosen):
        return None
    return ["|".join(filter(None, own)) for own in chosen]


def _split_column(path: Path, columns: dict[str, list[str]]) -> str:
    """The key of the one that holds the names of splits, whatever it is called; or ""."""

    def holds_splits(cells: list[str]) -> bool:
        counts = Counter(cells)
        if len(counts) > _SAMPLE:
            return False
        known = {cell: count for cell, count in counts.items() if column_key(cell) in SPLIT_NAMES}
        others, splits = len(cells) - counts[""] - sum(known.values()), set(map(split_named, known))
        return bool(known) and (not others or (len(splits) > 1 and others < sum(known.values())))

    found = [SPLIT] if SPLIT in columns else [key for key in columns if holds_splits(columns[key])]
    if any(columns[key] != columns[found[0]] for key in found[1:]):
        raise CautiousError(
            f"{path} has splits in the columns {listing(found)}; rename the right one to split."
        )
    return found[0] if found else ""


def _no_label_column(path: Path, source: Source) -> str | None:
    others = [f"{key} ({cells[0]!s:.20})" for key, cells in source.columns.items() if key != SPLIT]
    if not others:
        return None
    for key, cells in source.columns.items():
        odd = [cell for cell in cells.tolist() if cell not in _BITS]
        if len(others) > 1 and 0 < 4 * len(odd) <= len(cells):
            return (
                f"the column {key!r} of {path} has {odd[0]!r} among its 0 and 1; mend that, or "
                "name the column of the labels with --label."
            )
    return (
        f"no column of {path} is named label, so its images have no label; name one of "
        f"{listing(others)} with --label."
    )


def _read_json(path: Path) -> Table:
    """A record on each line, as Hugging Face has it; or FiftyOne's classes and labels."""
    text = read_text(path)
    try:
        if path.suffix.lower() == ".jsonl":
            records = [json.loads(line) for line in text.split("\n") if line.strip()]
        else:
            names, labels = (content := json.loads(text)).get("classes"), content["labels"]
            records = [{"id": key, LABEL: _class_in(own, names)} for key, own in labels.items()]
        keys = dict.fromkeys(key for record in records for key in record)
        columns = {
            column_key(key): [
                "" if (cell := one.get(key)) is None else str(cell) for one in records
            ]
            for key in keys
        }
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise CautiousError(
            f"{path} is in no form that cautious reads ({cause(error)}); give a table with the "
            "columns path and label."
        ) from None
    return Table(list(range(1, len(records) + 1)), columns, {column_key(key): key for key in keys})


def _class_in(entry: object, names: list[str] | None) -> object:
    if isinstance(entry, list):
        found = [_class_in(one, names) for one in entry]
        return list(map(str, found)) if len(found) > 1 else next(iter(found), None)
    entry = entry[LABEL] if isinstance(entry, dict) else entry
    return names[entry] if names and isinstance(entry, int) else entry
