"""ImageNet (ILSVRC 2012) in the layouts in which it is distributed.

Classes are identified by wnid, because their names repeat. An image's split follows from its file
name and not from its folder: subsets such as Imagenette mix the two, and what matters is whether a
pretrained backbone has seen it.
"""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from cautious._base.errors import CautiousError, warn
from cautious.sources.folder import split_in
from cautious.sources.imagenet_labels import class_names, validation_labels
from cautious.sources.source import LABEL, SPLIT, SUBFOLDERS, TEST, TRAIN, VAL, Source

_WNID = re.compile(r"n\d{8}")
_IMAGE = re.compile(r"(?:(n\d{8})_\d+|ILSVRC2012_(val|test)_(\d{8})(?:_n\d{8})?)(?:\.\w+)?")
_PLAIN_FOLDER = re.compile(
    r"|n\d{8}|.*\.tar|(train|val|test|images|ilsvrc|imagenet).*", re.IGNORECASE
)
_SHARD = re.compile(r"(^|/)imagenet([-_]?1k|2012)?[-_](train|val)[^/]*\.tar/", re.IGNORECASE)


def image_root(path: Path) -> Path:
    """In the Kaggle layout, the folder with the images and without a million annotations."""
    below = (path / inside for inside in ("ILSVRC/Data/CLS-LOC", "Data/CLS-LOC"))
    return next((folder for folder in below if folder.is_dir()), path)


def still_packed(archives: list[str], images: list[str]) -> list[str]:
    """The tars to read beside loose `images`: those of the ImageNet splits that these lack."""
    if not images or not archives:
        return archives
    unpacked = set(map(_split_of, images))
    splits = (TRAIN if _WNID.fullmatch(Path(name).stem) else split_in(name) for name in archives)
    if "" in unpacked:
        return []
    return [
        name for name, split in zip(archives, splits, strict=True) if split not in unpacked | {""}
    ]


def label_tree(source: Source, path: Path) -> Source:
    """With ImageNet's labels, if that is what the tree at `path` holds."""
    if len(source) and all(map(_SHARD.search, source.names)):
        return _named(source, _from_indices(source.column(LABEL), path))
    parts = [f"/{name}".rsplit("/", 2)[-2:] for name in source.names]
    folders = {folder for folder, _ in parts}
    # Other folder names are the user's own classes, whatever the files are called.
    if not all(map(_PLAIN_FOLDER.fullmatch, folders)) or not all(
        _IMAGE.fullmatch(file) for _, file in parts
    ):
        return annotate(source)
    labels, validation = [], None
    for folder, file in parts:
        wnid, split, number = _IMAGE.fullmatch(file).groups()  # type: ignore[union-attr]
        wnid = folder if _WNID.fullmatch(folder) else wnid
        if split == VAL and not wnid:
            validation = validation_labels(path) if validation is None else validation
            wnid = validation.get(int(number))
        labels.append(wnid or "")
    if validation == {}:
        warn(
            f"the validation images in {path} have no labels; put ILSVRC2012_devkit_t12.tar.gz or "
            "LOC_val_solution.csv beside them."
        )
    columns = {
        name: values
        for name, values in source.columns.items()
        if name not in (SPLIT, SUBFOLDERS, LABEL)
    }
    return annotate(
        replace(source, columns=columns | ({LABEL: np.array(labels)} if any(labels) else {}))
    )


def annotate(source: Source) -> Source:
    """Adds names for wnids, and the split of each image if all are ImageNet's."""
    if len(source) and all(map(_split_of, source.names)):
        splits = np.array([_split_of(name) for name in source.names])
        source = replace(source, columns=source.columns | {SPLIT: splits})
    return _named(source, source.columns[LABEL]) if LABEL in source.columns else source


def mostly_training_images(source: Source) -> bool:
    sample = source[:: max(1, len(source) // 1000)]
    in_shards = [bool(_SHARD.search(name)) for name in sample.names] & (
        sample.column(SPLIT) == TRAIN
    )
    return bool((in_shards | [_split_of(name) == TRAIN for name in sample.names]).mean() >= 0.5)


def _split_of(name: str) -> str:
    match = _IMAGE.fullmatch(name.rpartition("/")[2])
    return "" if match is None else {None: TRAIN, "val": VAL, "test": TEST}[match[2]]


def _named(source: Source, labels: np.ndarray) -> Source:
    wnids = [label for label in np.unique(labels).tolist() if _WNID.fullmatch(label)]
    known = class_names() if wnids else {}
    names = {wnid: known[wnid] for wnid in wnids if wnid in known}
    return replace(source, columns=source.columns | {LABEL: labels}, class_names=names)


def _from_indices(labels: np.ndarray, path: Path) -> np.ndarray:
    """A class's index is the rank of its wnid."""
    wnids = {str(index): wnid for index, wnid in enumerate(sorted(class_names()))} | {
        "": "",
        "-1": "",
    }
    try:
        return np.array([wnids[label] for label in labels.tolist()])
    except KeyError as error:
        raise CautiousError(
            f"a shard in {path} has the label {error}, which is no ImageNet class index; if it is "
            "another data set, rename the shards."
        ) from None
