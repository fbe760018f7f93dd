"""A folder of images: `[split/]class/[group/...]image`, or loose images without labels."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from unicodedata import normalize

from cautious._base.errors import warn
from cautious.sources.source import (
    LABEL,
    LEAF,
    SPLIT,
    SPLIT_NAMES,
    SUBFOLDERS,
    UNLISTED,
    Location,
    Source,
    column_key,
)

# HEIC is listed even without its decoder, so that such photos are reported, not missed.
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"),
    *(".avif", ".ppm", ".pgm", ".pbm", ".jp2", ".heic", ".heif"),
)
_CLUTTER = ("__MACOSX", "@eaDir", "$RECYCLE.BIN")
_CONTAINERS = ("data", "dataset", "image", "images", "img", "imgs", "photos", "pictures")
NO_LABEL = ("nolabel", "unlabeled", "unlabelled")  # As `column_key` gives them.


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name in _CLUTTER


def is_image_name(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def is_container(name: str) -> bool:
    """Whether a folder's name says only that it holds images, or which split they are."""
    return all(word in _CONTAINERS or word in SPLIT_NAMES for word in _words(name) or ["?"])


def file_names(
    folder: Path | str, above: frozenset[str] = frozenset(), quiet: bool = False
) -> Iterator[str]:
    """Relative POSIX paths, sorted. Links are followed, except back into a folder `above`."""
    real = os.path.realpath(folder)
    if real in above or (quiet and not os.access(folder, os.R_OK | os.X_OK)):
        return
    with os.scandir(folder) as entries:
        found = sorted(
            (entry.name, *_kind(entry)) for entry in entries if not is_clutter(entry.name)
        )
    if above and not found and not quiet:
        warn(f"the folder {folder} is empty, so it is no class.")
    for name, is_folder, broken in found:
        if broken and not is_image_name(name):  # An image is listed, and found unreadable.
            if not quiet:
                warn(f"{Path(folder, name)} is a link that leads nowhere, and was passed over.")
            continue
        if is_folder:
            inside = file_names(os.path.join(folder, name), above | {real}, quiet)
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
    while _is_wrapper(list(folders.values())):
        folders = {parent: parts[1:] for parent, parts in folders.items()}
    named, places, unlisted = _splits(list(folders.values())), {}, set()
    for parent, parts in folders.items():
        split = parts.pop(0) if named else ""
        if split in named and parts[:1] == [split] and named[split] != split:
            parts.pop(0)  # An archive was unpacked into a folder of its own name.
        if parts and column_key(parts[0]) in NO_LABEL:
            unlisted.add(parent)
            parts.clear()
        places[parent] = named.get(split, split), tuple(parts) or ("",)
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
    columns[UNLISTED] = ["yes" * (_parent(name) in unlisted) for name in names] if unlisted else []
    return Source.of(str(root), names, locations, **columns)


def _is_wrapper(folders: list[list[str]]) -> bool:
    """Whether one folder holds all the others, and is no class."""
    if len({parts[0] for parts in folders}) != 1 or min(map(len, folders)) < 2:
        return False
    below = _splits([parts[1:] for parts in folders])
    return len(set(below.values())) > 1 or (
        is_container(folders[0][0]) and not split_in(folders[0][0])
    )


def _splits(folders: list[list[str]]) -> dict[str, str]:
    """The split that a first folder stands for, if those are splits. One `train` among several
    others is a class. Names such as `seg_train` count if another differs only in the split.
    """
    tops = {parts[0] for parts in folders} - {""}
    rests = {
        top: tuple(w for w in _words(top) if w not in SPLIT_NAMES) for top in tops if split_in(top)
    }
    splits_with = Counter(
        rest for rest, _ in {(rest, split_in(top)) for top, rest in rests.items()}
    )
    named = {
        top: split_in(top)
        for top, rest in rests.items()
        if top.lower() in SPLIT_NAMES or splits_with[rest] > 1
    }
    deep = {parts[0] for parts in folders if len(parts) > 1}
    if not named.keys() & deep:
        return named if len(named) > 1 and 2 * len(named) > len(tops) else {}
    classes = {parts[1] for parts in folders if len(parts) > 1}
    lone = len(tops) == 2 and deep == named.keys() and len(classes) > 1
    return named if named.keys() == tops or len(named) > 1 or lone else {}


def split_in(path: str) -> str:
    """The split that a word of the file's name stands for, or ""."""
    return next(
        (SPLIT_NAMES[word] for word in _words(os.path.basename(path)) if word in SPLIT_NAMES), ""
    )


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())


def _parent(name: str) -> str:
    return name.rpartition("/")[0]
