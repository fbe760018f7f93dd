"""A folder of images: `[split/]class/[group/...]image`, or loose images without labels."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from unicodedata import normalize

from cautious.sources.source import SPLIT_NAMES, Location, Source

# HEIC is listed although Pillow cannot decode it, so that such photos are reported, not missed.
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
        found = sorted((entry.name, entry.is_dir()) for entry in entries)
    for name, is_folder in found:
        if is_clutter(name):
            continue
        if is_folder:
            inside = file_names(os.path.join(folder, name), above | {real})
            yield from (f"{name}/{rest}" for rest in inside)
        else:
            yield name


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
    nested = [parts for parts in folders.values() if parts != [""]]
    has_splits = any(len(parts) > 1 for parts in nested) and all(
        parts[0].lower() in SPLIT_NAMES for parts in nested
    )
    meanings = {}
    for parent, parts in folders.items():
        split = SPLIT_NAMES.get(parts.pop(0).lower(), "") if has_splits else ""
        meanings[parent] = (split, parts[0] if parts else "", parts[1] if len(parts) > 1 else "")
    rows = [meanings[_parent(name)] for name in names]
    splits, labels, groups = ([row[column] for row in rows] for column in range(3))
    if any(given):  # WebDataset, whose shards carry their split in their names.
        labels = [own or label for own, label in zip(given, labels, strict=True)]
        splits = [
            split or split_in(name.partition(".tar/")[0])
            for name, split in zip(names, splits, strict=True)
        ]
    return Source.of(str(root), names, locations, label=labels, split=splits, subfolders=groups)


def split_in(path: str) -> str:
    """The split that a word of the file's name stands for, or ""."""
    words = re.split(r"[^a-z]+", os.path.basename(path).lower())
    return next((SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES), "")


def _parent(name: str) -> str:
    return name.rpartition("/")[0]
