"""Telling masks, which mark a part of a photo, from the photos beside them."""

import re
from collections import defaultdict
from collections.abc import Callable
from fnmatch import fnmatchcase
from pathlib import Path

from PIL import Image

from cautious._base.errors import warn
from cautious._base.text import counted

_ENDING = re.compile(r"[-_ .](masks?|gt|seg|segmentation|label)$", re.IGNORECASE)
_FOLDER = re.compile(r"(^|/)(masks?|ground[-_ ]?truth)/", re.IGNORECASE)
_FORMATS = ("PNG", "BMP", "TIFF", "GIF", "PPM", "WEBP")  # JPEG blurs a mask's values.
_FEW_VALUES, _TRIED = 32, 16


def photos_among(root: Path, names: list[str], pattern: str | None) -> tuple[list[str], str | None]:
    """The `names` that are no masks, and the question to ask if that is unclear."""
    masks, doubt = masks_among(root, names, pattern)
    if not masks and pattern is not None and pattern.lower() != "none":
        warn(f"no file is named like {pattern!r}, so --masks changed nothing.")
    if masks and pattern is None:
        warn(
            f"{counted(len(masks), 'mask was', 'masks were')} passed over, such as {min(masks)}; "
            "pass --masks none if these are photos."
        )
    return [name for name in names if name not in masks], doubt


def masks_among(root: Path, names: list[str], pattern: str | None) -> tuple[set[str], str | None]:
    """As `photos_among`, without a word."""
    if pattern is None:
        return _found(names, lambda name: _has_few_values(root / name))
    return {name for name in names if fnmatchcase(f"/{name}".lower(), f"*/{pattern}".lower())}, None


def _found(names: list[str], plain: Callable[[str], bool]) -> tuple[set[str], str | None]:
    """A mask is named for a photo or lies in a folder of masks, and is `plain`."""
    families: dict[str, list[str]] = defaultdict(list)
    apart: dict[str, list[str]] = defaultdict(list)
    for name in names:
        if folder := _FOLDER.search(name):
            apart[name[: folder.end()]].append(name)
        families[_ENDING.sub("", name.rpartition(".")[0])].append(name)
    twins = [family for family in families.values() if len(family) > 1]
    masks = set()
    # Most data has none, and its files need not all be opened.
    if any(plain(name) for family in twins[:_TRIED] for name in family):
        for family in twins:
            found = [name for name in family if plain(name)]
            if len(found) == len(family):  # Drawings have few values too.
                found = [name for name in found if _ENDING.search(name.rpartition(".")[0])]
            masks.update(found)
    for inside in apart.values():
        tried = inside[:: 1 + len(inside) // _TRIED]
        if len(inside) < len(names) and 2 * sum(map(plain, tried)) > len(tried):
            masks.update(inside)
    unclear = [family for family in twins if masks.isdisjoint(family)]
    if not unclear or 2 * len(unclear) <= len(families) - sum(map(len, apart.values())):
        return masks, None
    photo, other = sorted(unclear[0], key=lambda name: (len(name), name))[:2]
    ending = other[len(photo.rpartition(".")[0]) :]
    return masks, (
        f"most images have a twin, as {photo} has {other}, which may be a mask or a photo; pass "
        f"--masks '*{ending}' to leave those out, or --masks none to keep them."
    )


def _has_few_values(path: Path) -> bool:
    try:
        if not path.is_file():  # Opening a pipe would wait for ever.
            return False
        with Image.open(path, formats=_FORMATS) as image:
            wide = image.mode.startswith("I;")
            return (image.convert("I") if wide else image).getcolors(_FEW_VALUES) is not None
    except Exception:  # Extraction gives the reason.
        return False
