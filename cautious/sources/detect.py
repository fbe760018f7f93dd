"""From what the user named to a `Source`."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from PIL.Image import Image

from cautious.errors import CautiousError
from cautious.sources import table
from cautious.sources.folder import is_image_name, read_folder
from cautious.sources.source import Source

PathLike = str | os.PathLike[str]
Images = Source | PathLike | Image | Iterable[PathLike | Image]


def read_source(images: Images, label: str | None = None) -> Source:
    """`label` names the column of a table that holds the labels."""
    if isinstance(images, Source):
        return images
    if not isinstance(images, str | os.PathLike):
        return _loose([images] if isinstance(images, Image) else list(images))
    path = Path(images).expanduser()
    source = _read_path(path, label)
    if not len(source):
        raise CautiousError(
            f"there are no images in {path}; give a folder of JPEG, PNG, WebP or TIFF files, with "
            "one subfolder for each class."
        )
    return replace(source, origin=str(path.resolve()))


def _read_path(path: Path, label: str | None) -> Source:
    if not path.exists():
        raise CautiousError(f"there is nothing at {path}; check the path.")
    if path.is_dir():
        return read_folder(path)
    if path.suffix.lower() in table.SUFFIXES:
        return table.read_image_table(path, label)
    if is_image_name(path.name):
        return _loose([path])
    raise CautiousError(
        f"{path} is of no kind that cautious reads; give an image, a folder, a CSV table, a "
        "feature store or an .npz file."
    )


def _loose(images: list[PathLike | Image]) -> Source:
    if not images or not all(isinstance(image, str | os.PathLike | Image) for image in images):
        raise CautiousError("give a folder, a table, or a list of paths or PIL images.")
    locations = [image if isinstance(image, Image) else os.fspath(image) for image in images]
    names = [
        location if isinstance(location, str) else f"image-{number}"
        for number, location in enumerate(locations)
    ]
    return Source.of("", names, locations)
