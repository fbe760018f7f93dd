"""Labels from the tables that lie in a folder of images."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from cautious._base.errors import CautiousError, listing, warn
from cautious.sources.folder import is_container, split_in
from cautious.sources.image_table import JSON_SUFFIXES, listed_in, matches
from cautious.sources.matching import Files
from cautious.sources.provenance import by_person
from cautious.sources.source import LABEL, LEAF, SPLIT, SUBFOLDERS, UNLISTED, Source, texts

_SUFFIXES = (".csv", ".tsv", *JSON_SUFFIXES)
_DEPTH, _MOST = 2, 20  # Tables lie near the top. Where there are more, each is about one image.

Listed = tuple[Source, np.ndarray]  # A table's rows that name an image, and those images' places.


def with_tables(tree: Source, files: list[str], label: str | None) -> Source:
    """Folders give the labels if they name two classes or more, and no `label` asks for a column.

    files: all that lie in the tree.
    """
    names = [
        name
        for name in files
        if name.lower().endswith(_SUFFIXES)
        and name.count("/") <= _DEPTH
        and "submission" not in name.lower()  # Kaggle's example has made-up labels.
    ]
    if not names or len(names) > _MOST or not len(tree):
        return tree
    classes = set(tree.column(LABEL).tolist()) - {""}
    tables, obstacles = _read(tree, names, label)
    if len(classes) > 1 and not (label and tables):
        for name, (table, places) in tables.items():
            pairs = set(zip(table.column(LABEL), tree.column(LABEL)[places], strict=True))
            if len(pairs) > min(len(set(side)) for side in zip(*pairs, strict=True)):
                warn(
                    f"the folders give the labels, and {name} has others; give that file for those."
                )
        return tree
    rest = {
        key: cells for key, cells in tree.columns.items() if key not in (LABEL, LEAF, SUBFOLDERS)
    }
    if tables:
        return _joined(replace(tree, columns=rest), tables)
    if obstacles and all(map(is_container, classes)):
        return replace(tree, columns=rest, obstacle=obstacles[0])
    return tree


def _read(tree: Source, names: list[str], label: str | None) -> tuple[dict[str, Listed], list[str]]:
    """The tables that label some of the tree's images, and why others do not."""
    tables, obstacles, everything = {}, [], tree.names.tolist()
    places, indexes = {name: place for place, name in enumerate(everything)}, {}
    for name in names:
        # A table in a folder of images is about those.
        own = name[: name.rfind("/") + 1]
        own *= any(image.startswith(own) for image in everything)
        try:
            table = listed_in(Path(tree.root, name), label)
            if own not in indexes:
                indexes[own] = Files([image for image in everything if image.startswith(own)])
            found = matches(table, indexes[own], _split_of(name))
        except CautiousError as error:
            obstacles.append(str(error))
            continue
        at = np.array([places.get(image or "", -1) for image in found], dtype=np.int64)
        # A table from `label` says who gave each label, and only as a table is that heeded.
        if by_person(table) is not None:
            obstacles.append(f"{name} has the labels; give that file in place of the folder.")
        elif table.obstacle and (at >= 0).any():
            obstacles.insert(0, table.obstacle)
        elif table.labelled()[at >= 0].any():
            tables[name] = table[at >= 0], at[at >= 0]
            if len(missing := table.names[at < 0]):
                warn(
                    f"{name} names {len(missing):,} images that are absent: {listing(missing, 3)}."
                )
        elif table.labelled().any():
            obstacles.append(f"{name} has labels, but names none of these images; check its paths.")
    return tables, obstacles


def _joined(tree: Source, tables: dict[str, Listed]) -> Source:
    columns = {key: cells.astype(object) for key, cells in tree.columns.items()}
    origins, listed = np.full(len(tree), "", dtype=object), np.zeros(len(tree), dtype=bool)
    for name, (table, places) in tables.items():
        earlier = columns.get(LABEL, origins)[places]
        given = {SPLIT: np.full(len(table), _split_of(name))} | table.columns
        for key, cells in given.items():
            column = columns.setdefault(key, np.full(len(tree), "", dtype=object))
            column[places] = np.where(cells == "", column[places], cells)
        labels = table.column(LABEL)
        clash = (labels != "") & (
            ((earlier != "") & (earlier != labels)) | (columns[LABEL][places] != labels)
        )
        if clash.any():
            where = " and ".join(dict.fromkeys(filter(None, [origins[places[clash][0]], name])))
            obstacle = (
                f"{tree.names[places[clash][0]]} has several labels in {where}, and a model gives "
                "one; give the right table itself, with one row for each image."
            )
            return replace(tree, obstacle=obstacle)
        origins[places], listed[places] = name, True
    columns[UNLISTED] = np.where(listed, columns.get(UNLISTED, ""), "yes")
    first = next(iter(tables.values()))[0]
    return replace(
        tree,
        columns={key: texts(cells.tolist()) for key, cells in columns.items() if any(cells)},
        label_name=first.label_name,
        notes=tuple(
            table.notes[0].replace(Path(name).name, name, 1) for name, (table, _) in tables.items()
        ),
    )


def _split_of(name: str) -> str:
    """By a table's name, or else by its folders'."""
    return next(filter(None, map(split_in, name.split("/")[::-1])), "")
