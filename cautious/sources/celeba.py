"""CelebA (Liu et al. 2015), as downloaded, as torchvision keeps it, or from Kaggle."""

import os
from pathlib import Path

from cautious._base.errors import CautiousError, listing
from cautious._base.text import read_text
from cautious.sources.source import TEST, TRAIN, VAL, Source, column_key

DEFAULT_ATTRIBUTE = "Male"
_SPLITS = {"0": TRAIN, "1": VAL, "2": TEST}
_IMAGES = (
    "img_align_celeba/img_align_celeba",
    "img_align_celeba",
    "img_align_celeba_png",
    "img_celeba",
)


def find(folder: Path) -> Path | None:
    """CelebA's folder, if it is `folder` or its `celeba`."""
    return next(
        (root for root in (folder, folder / "celeba") if _list(root, "list_attr_celeba")), None
    )


def label_of(attribute: str, present: bool) -> str:
    return attribute if present else f"not {attribute}"


def read(root: Path, attribute: str | None = None) -> Source:
    """The listed images that are present, labelled by one attribute, with the official splits and
    a `person` column where their lists are there.
    """
    folder = next(
        (
            root / above / name
            for above in ("", "Img")
            for name in _IMAGES
            if (root / above / name).is_dir()
        ),
        None,
    )
    if folder is None:
        raise CautiousError(
            f"{root} has CelebA's lists but no img_align_celeba; unpack the images there."
        )
    files = {os.path.splitext(name)[0]: name for name in os.listdir(folder)}
    # The count on the first line is not to be trusted, and only Kaggle names the file column.
    header, *rows = [row for row in _rows(root, "list_attr_celeba") if len(row) > 1] or [[]]
    names = [name for name in header if column_key(name) != "imageid"]
    wanted = column_key(attribute or DEFAULT_ATTRIBUTE)
    place = next((at for at, name in enumerate(names) if column_key(name) == wanted), None)
    if place is None:
        raise CautiousError(
            f"CelebA has no attribute {attribute!r}; --label takes {listing(names, 40)}."
        )
    labels = {}
    for file, *values in rows:
        if len(values) != len(names) or values[place] not in ("1", "-1", "0"):
            raise CautiousError(
                f"the attributes of {file} in {root} are damaged; fetch the list again."
            )
        if (stem := os.path.splitext(file)[0]) in files:
            labels[stem] = label_of(names[place], values[place] == "1")
    splits, people = (
        {os.path.splitext(row[0])[0]: row[1] for row in _rows(root, name) if len(row) == 2}
        for name in ("list_eval_partition", "identity_CelebA")
    )
    return Source.of(
        str(folder),
        [files[stem] for stem in labels],
        [os.path.join(folder, files[stem]) for stem in labels],
        label=list(labels.values()),
        split=[_SPLITS.get(splits.get(stem, ""), "") for stem in labels],
        person=[people.get(stem, "") for stem in labels],
    )


def _list(root: Path, name: str) -> Path | None:
    places = (
        root / inside / f"{name}{suffix}"
        for inside in ("", "Anno", "Eval")
        for suffix in (".txt", ".csv")
    )
    return next((place for place in places if place.is_file()), None)


def _rows(root: Path, name: str) -> list[list[str]]:
    path = _list(root, name)
    separators = str.maketrans(',;"', "   ")
    return (
        []
        if path is None
        else [line.split() for line in read_text(path).translate(separators).splitlines()]
    )
