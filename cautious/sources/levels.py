"""Which folder of a deep tree is the class: the first, or the last."""

from dataclasses import replace

import numpy as np

from cautious._base.errors import check_choice, listing
from cautious.sources.source import LABEL, LEAF, SUBFOLDERS, Source

LEVELS = ("top", "leaf")
_TOP = "top folder"


def at_level(source: Source, level: str | None) -> Source:
    """With the labels of that level. Where no image lies deeper, the two are the same."""
    if level is None:
        return source
    check_choice("label level", level, LEVELS)
    columns = source.columns
    if level == "top" and _TOP in columns:
        return replace(source, columns=_without(columns, _TOP) | {LABEL: columns[_TOP]})
    if level == "leaf" and LEAF in columns and _TOP not in columns:
        return replace(source, columns=columns | {LABEL: columns[LEAF], _TOP: columns[LABEL]})
    return source


def level_of(source: Source) -> str | None:
    return "leaf" if _TOP in source.columns else None


def summary(source: Source, hint: bool) -> list[str]:
    """Sentences on the classes and splits. With `hint`, also on folders below the classes."""
    labels, counts = np.unique(source.column(LABEL)[source.labelled()], return_counts=True)
    if not len(labels):
        return []
    classes = listing(f"{label} ({count:,})" for label, count in zip(labels, counts, strict=True))
    splits = listing(filter(None, np.unique(source.splits())))
    found = f"Found {len(source):,} images in {len(labels):,} classes: {classes}."
    sentences = [found + (f" The splits are {splits}." if splits else "")]
    if hint and SUBFOLDERS in source.columns and LEAF in source.columns and not level_of(source):
        leaves = np.unique(source.columns[LEAF][source.labelled()])
        sentences.append(
            f"Some images lie in deeper folders. If the {len(leaves):,} last folders are the "
            f"classes ({listing(leaves, 3)}), pass --label-level leaf."
        )
    return sentences


def _without(columns: dict[str, np.ndarray], name: str) -> dict[str, np.ndarray]:
    return {key: values for key, values in columns.items() if key != name}
