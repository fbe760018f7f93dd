"""A folder of images: `[split/]class/[group/...]image`, or loose images without labels."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from unicodedata import normalize

from cautious._base.errors import warn
from cautious.sources.source import LABEL, LEAF, SPLIT, SPLIT_NAMES, SUBFOLDERS, Location, Source

# HEIC is listed even without its decoder, so that such photos are reported, not missed.
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"),
    *(".avif", ".ppm", ".pgm", ".pbm", ".jp2", ".heic", ".heif"),
)
_CLUTTER = ("__MACOSX", "@eaDir", "$RECYCLE.BIN")


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name in _CLUTTER


def is_image_name(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def file_names(folder: Path | str, above: frozenset[str] = frozenset()) -> Iterator[str]:
    """Relative POSIX paths, sorted. Links are followed, except back into a folder `above`."""
    real = os.path.realpath(folder)
    if real in above:
        return
    with os.scandir(folder) as entries:
        found = sorted(
            (entry.name, *_kind(entry)) for entry in entries if not is_clutter(entry.name)
        )
    if above and not found:
        warn(f"the folder {folder} is empty, so it is no class.")
    for name, is_folder, broken in found:
        if broken and not is_image_name(name):  # An image is listed, and found unreadable.
            warn(f"{os.path.join(folder, name)} is a link that leads nowhere, and was passed over.")
            continue
        if is_folder:
            inside = file_names(os.path.join(folder, name), above | {real})
            yield from (f"{name}/{rest}" for rest in inside)
        else:
            yield name


def _kind(entry: os.DirEntry[str]) -> tuple[bool, bool]:
    """Whether it is a folder, and whether it is a broken link."""
    broken = entry.is_symlink() and not os.path.exists(entry)
    return not broken and entry.is_dir(), broken


def from_tree(root: Path, names: list[str], locations: list[Location], given: list[str]) -> Source:
    """Labels, splits and groups from the folders in `names`, where no label is `given`."""
    # macOS and Linux spell the same accented name in different ways.
    folders = {
        parent: [
            part
            for part in normalize("NFC", parent).split("/")
            if not part.lower().endswith(".tar")
        ]
        or [""]
        for parent in set(map(_parent, names))
    }
    has_splits, places = _has_splits(list(folders.values())), {}
    for parent, parts in folders.items():
        split = parts.pop(0) if has_splits else ""
        places[parent] = SPLIT_NAMES.get(split.lower(), split), tuple(parts) or ("",)
    paths = {parts for _, parts in places.values()}
    # Last folders of one name under different parents are different classes.
    twins, deep = Counter(parts[-1] for parts in paths), any(len(parts) > 1 for parts in paths)
    meanings = {
        parent: (
            split,
            parts[0],
            "".join(parts[1:2]),
            "/".join(parts if twins[parts[-1]] > 1 else parts[-1:]) * deep,
        )
        for parent, (split, parts) in places.items()
    }
    rows = [meanings[_parent(name)] for name in names]
    splits, labels, groups, leaves = ([row[column] for row in rows] for column in range(4))
    if any(given):  # WebDataset, whose shards carry their split in their names.
        labels = [own or label for own, label in zip(given, labels, strict=True)]
        splits = [
            split or split_in(name.partition(".tar/")[0])
            for name, split in zip(names, splits, strict=True)
        ]
    columns = {LABEL: labels, SPLIT: splits, SUBFOLDERS: groups, LEAF: leaves}
    return Source.of(str(root), names, locations, **columns)


def _has_splits(folders: list[list[str]]) -> bool:
    """Whether the first folders are splits. One `train` among several others is a class."""
    tops = {parts[0] for parts in folders} - {""}
    named = {top for top in tops if top.lower() in SPLIT_NAMES}
    deep = {parts[0] for parts in folders if len(parts) > 1}
    if not named & deep:
        return False
    classes = {parts[1] for parts in folders if len(parts) > 1}
    lone = len(tops) == 2 and deep == named and len(classes) > 1
    return named == tops or len(named) > 1 or lone


def split_in(path: str) -> str:
    """The split that a word of the file's name stands for, or ""."""
    words = re.split(r"[^a-z]+", os.path.basename(path).lower())
    return next((SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES), "")


def _parent(name: str) -> str:
    return name.rpartition("/")[0]
