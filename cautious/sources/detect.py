"""From what the user named to a `Source`."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from PIL.Image import Image

from cautious._base.errors import CautiousError
from cautious.sources import archive, celeba, imagenet, imdb_wiki, table
from cautious.sources.folder import file_names, from_tree, is_image_name
from cautious.sources.image_table import JSON_SUFFIXES, read_image_table
from cautious.sources.masks import photos_among
from cautious.sources.sidecars import with_tables
from cautious.sources.source import Layout, Location, Source, no_such_label

PathLike = str | os.PathLike[str]
Images = Source | PathLike | Image | Iterable[PathLike | Image]


def read_source(images: Images, layout: Layout | str | None = None) -> Source:
    """A text for `layout` names the column of a table that holds the labels."""
    if isinstance(images, Source):
        return images
    if not isinstance(images, str | os.PathLike):
        return _loose([images] if isinstance(images, Image) else list(images))
    path = Path(images).expanduser()
    source = _read_path(path, _as_layout(layout))
    if not len(source):
        raise CautiousError(
            f"there are no images in {path}; give a folder of JPEG, PNG, WebP or TIFF files, with "
            "one subfolder for each class."
        )
    return replace(source, origin=str(path.resolve()), folder=os.path.abspath(source.root))


def read_labelled(images: Images, layout: Layout | str | None) -> Source:
    """As `read_source`, but a label must apply, and nothing may be in doubt."""
    source, label = read_source(images, layout), _as_layout(layout).label
    if source.doubt:
        raise CautiousError(source.doubt)
    if (labelled := source if label is None else source.labelled_by(label)) is None:
        raise no_such_label(str(label), [source])
    return labelled


def _as_layout(layout: Layout | str | None) -> Layout:
    return layout if isinstance(layout, Layout) else Layout(layout)


def _read_path(path: Path, layout: Layout) -> Source:
    label = layout.label
    if not path.exists():
        raise CautiousError(f"there is nothing at {path}; check the path.")
    if root := celeba.find(path):
        return replace(celeba.read(root, label), label_name=label or celeba.DEFAULT_ATTRIBUTE)
    if files := imdb_wiki.find(path):
        return replace(imdb_wiki.read(path, files, label), label_name=celeba.DEFAULT_ATTRIBUTE)
    if path.is_dir() or archive.is_archive_name(path.name):
        return _read_tree(imagenet.image_root(path), layout)
    if path.suffix.lower() in table.SUFFIXES + JSON_SUFFIXES:
        return imagenet.annotate(read_image_table(path, layout))
    if is_image_name(path.name):
        return _loose([path])
    raise CautiousError(
        f"{path} is of no kind that cautious reads; give an image, a folder, a CSV table, an "
        "uncompressed .tar, a feature store or an .npz file."
    )


def _read_tree(path: Path, layout: Layout) -> Source:
    """Images in a folder or in tars. A tar whose images lie unpacked beside it is passed over."""
    root, found = (path, list(file_names(path))) if path.is_dir() else (path.parent, [path.name])
    names, doubt = photos_among(root, list(filter(is_image_name, found)), layout.masks)
    locations: list[Location] = [os.path.join(root, name) for name in names]
    tars = imagenet.still_packed([name for name in found if archive.is_archive_name(name)], names)
    labels = [""] * len(names)
    for tar in tars:
        for name, member, label in archive.members(root / tar):
            names.append(f"{tar}/{name}")
            locations.append(member)
            labels.append(label)
    tree = imagenet.label_tree(from_tree(root, names, locations, labels), path)
    known = tree.class_names or tars  # ImageNet's own tables have been read.
    return replace(tree if known else with_tables(tree, found, layout.label), doubt=doubt)


def _loose(images: list[PathLike | Image]) -> Source:
    if not images or not all(isinstance(image, str | os.PathLike | Image) for image in images):
        raise CautiousError("give a folder, a table, or a list of paths or PIL images.")
    locations = [image if isinstance(image, Image) else os.fspath(image) for image in images]
    names = [
        location if isinstance(location, str) else f"image-{number}"
        for number, location in enumerate(locations)
    ]
    return Source.of("", names, locations)
