"""Which folder of a deep tree is the class: the first, the second or the last."""

from collections import Counter
from dataclasses import replace

import numpy as np

from cautious._base.errors import check_choice, listing
from cautious._base.text import counted
from cautious.sources.source import LABEL, LEAF, SUBFOLDERS, Source

LEVELS = ("top", "second", "leaf")
_TOP, _SECOND = "top folder", "second folder"  # Kept while another level gives the labels.


def at_level(source: Source, level: str | None) -> Source:
    """With the labels of that level. Where no image lies deeper, all levels are the same.

    With the second, the first folders are the subfolders, as for `site/class/image`.
    """
    if level is None:
        return source
    check_choice("label level", level, LEVELS)
    columns = source.columns
    if _SECOND in columns:
        columns = _without(columns, _SECOND) | {SUBFOLDERS: columns[_SECOND]}
    if _TOP in columns:
        columns = _without(columns, _TOP) | {LABEL: columns[_TOP]}
    if level == "leaf" and LEAF in columns:
        columns = columns | {LABEL: columns[LEAF], _TOP: columns[LABEL]}
    if level == "second" and LEAF in columns and SUBFOLDERS in columns:
        top, second = columns[LABEL], columns[SUBFOLDERS]
        columns = columns | {LABEL: second, SUBFOLDERS: top, _TOP: top, _SECOND: second}
    return replace(source, columns=columns)


def level_of(source: Source) -> str | None:
    return "second" if _SECOND in source.columns else "leaf" if _TOP in source.columns else None


def summary(source: Source, hint: bool) -> list[str]:
    """Sentences on the classes and splits. With `hint`, also on folders below the classes."""
    labels, counts = np.unique(source.column(LABEL)[source.labelled()], return_counts=True)
    if not len(labels):
        return list(source.notes)
    classes = listing(f"{label} ({count:,})" for label, count in zip(labels, counts, strict=True))
    splits = listing(filter(None, np.unique(source.splits())))
    found = (
        f"Found {counts.sum():,} images in {counted(len(labels), 'class', 'classes')}: {classes}."
    )
    sentences = [*source.notes, found + (f" The splits are {splits}." if splits else "")]
    if hint and SUBFOLDERS in source.columns and LEAF in source.columns and not level_of(source):
        sentences.append(_hint(source.select(source.labelled())))
    return sentences


def _hint(source: Source) -> str:
    pairs = set(zip(source.column(LABEL).tolist(), source.column(SUBFOLDERS).tolist(), strict=True))
    parents = Counter(second for _, second in pairs)
    if "" not in parents and 2 * sum(count > 1 for count in parents.values()) > len(parents):
        return (
            f"The same folders ({listing(sorted(parents), 3)}) lie in several of these. If they "
            "are the classes and the first folders are sites, pass --label-level second, and "
            "--by subfolders for a promise at each site."
        )
    leaves = np.unique(source.columns[LEAF])
    return (
        f"Some images lie in deeper folders. If the {len(leaves):,} last folders are the "
        f"classes ({listing(leaves, 3)}), pass --label-level leaf."
    )


def _without(columns: dict[str, np.ndarray], name: str) -> dict[str, np.ndarray]:
    return {key: values for key, values in columns.items() if key != name}
